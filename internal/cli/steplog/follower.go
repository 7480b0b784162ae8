package steplog

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/workflow"
)

// A Follower has the log of each container of a workflow's pods printed, once, as the containers start.
type Follower struct {
	// Retain chooses pods to keep with a finalizer, so that their logs can be read. It may be nil.
	// Nothing removes that finalizer, so it is only for a throwaway cluster.
	Retain func(*corev1.Pod) bool

	pods     corev1client.PodInterface
	selector string
	wanted   func(pod *corev1.Pod, container string) bool
	print    func(ctx context.Context, pod *corev1.Pod, container string)

	mu    sync.Mutex
	logs  map[containerID]*followed
	ended map[string][]chan struct{} // by pod name, once the pod has finished
}

// followed is the log of one container.
type followed struct {
	printed chan struct{} // closed at the end of the log
	// life ends with the container. The cause is ErrGone if the pod was deleted first.
	life context.Context
	end  context.CancelCauseFunc
}

type containerID struct {
	pod  types.UID
	name string
}

// NewFollower returns one that calls printLog, which must copy a log to its end, for each container that is wanted.
func NewFollower(pods corev1client.PodInterface, wf *workflow.Workflow,
	wanted func(pod *corev1.Pod, container string) bool, printLog func(ctx context.Context, pod *corev1.Pod, container string),
) *Follower {
	return &Follower{
		pods: pods, selector: workflow.LabelWorkflow + "=" + wf.Name, wanted: wanted, print: printLog,
		logs:  map[containerID]*followed{},
		ended: map[string][]chan struct{}{},
	}
}

// Run follows containers as they start, until ctx ends.
func (f *Follower) Run(ctx context.Context) {
	onPod := func(obj any) { f.follow(ctx, obj.(*corev1.Pod)) }
	onNewPod := func(obj any) {
		f.retain(ctx, obj.(*corev1.Pod))
		onPod(obj)
	}
	onDelete := func(obj any) {
		if last, missed := obj.(cache.DeletedFinalStateUnknown); missed {
			obj = last.Obj
		}
		f.deleted(obj.(*corev1.Pod))
	}
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ObjectType: &corev1.Pod{},
		Handler:    cache.ResourceEventHandlerFuncs{AddFunc: onNewPod, UpdateFunc: func(_, obj any) { onPod(obj) }, DeleteFunc: onDelete},
		ListerWatcher: &cache.ListWatch{
			ListWithContextFunc: func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
				opts.LabelSelector = f.selector
				return f.pods.List(ctx, opts)
			},
			WatchFuncWithContext: func(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
				opts.LabelSelector = f.selector
				return f.pods.Watch(ctx, opts)
			},
		},
	})
	informer.RunWithContext(ctx)
}

// ListPods returns the pods that have the workflow's label.
func (f *Follower) ListPods(ctx context.Context) (*corev1.PodList, error) {
	return f.pods.List(ctx, metav1.ListOptions{LabelSelector: f.selector})
}

// Add starts to print a pod's containers, and returns once the logs of those that have finished are printed.
func (f *Follower) Add(ctx context.Context, pod *corev1.Pod) { awaitAll(f.follow(ctx, pod)) }

func (f *Follower) retain(ctx context.Context, pod *corev1.Pod) {
	if f.Retain != nil && f.Retain(pod) {
		const patch = `{"metadata": {"finalizers": ["tiphys.io/output"]}}`
		// Without it, the log is still read unless the removal wins the race.
		_, _ = f.pods.Patch(ctx, pod.Name, types.StrategicMergePatchType, []byte(patch), metav1.PatchOptions{})
	}
}

// CatchUp returns once the output of a pod's finished containers is printed. It only
// keeps lines in order: what it misses, Finish prints.
func (f *Follower) CatchUp(ctx context.Context, podName string) {
	f.mu.Lock()
	logs, known := f.ended[podName]
	f.mu.Unlock()
	if !known { // The controller saw the pod finish before our informer did.
		if pod, err := f.pods.Get(ctx, podName, metav1.GetOptions{}); err == nil {
			logs = f.follow(ctx, pod)
		}
	}
	awaitAll(logs)
}

// gracePeriod is how long the output of a container that outlives its workflow is still followed.
const gracePeriod = 3 * time.Second

// Finish prints all that is left. A container that still runs, as a stopped one may, is given a moment.
func (f *Follower) Finish(ctx context.Context) error {
	pods, err := f.ListPods(ctx)
	if err != nil {
		return fmt.Errorf("read the steps' output: %w", err)
	}
	for i := range pods.Items {
		f.Add(ctx, &pods.Items[i])
	}
	f.mu.Lock()
	var logs []chan struct{}
	for _, log := range f.logs { // Those of deleted pods are among them.
		logs = append(logs, log.printed)
	}
	f.mu.Unlock()
	if f.Retain != nil { // A throwaway cluster has stopped every container by now.
		awaitAll(logs)
	}
	limit, cancel := context.WithTimeout(ctx, gracePeriod)
	defer cancel()
	for _, log := range logs {
		select {
		case <-log:
		case <-limit.Done():
		}
	}
	return nil
}

func awaitAll(events []chan struct{}) {
	for _, event := range events {
		<-event
	}
}

// follow starts to print each container that has started, and returns a channel for each that
// has finished, which is closed at the end of its log.
func (f *Follower) follow(ctx context.Context, pod *corev1.Pod) (finished []chan struct{}) {
	f.mu.Lock()
	defer f.mu.Unlock()
	podFinished := pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
	for _, status := range StartedContainers(pod) {
		if !f.wanted(pod, status.Name) {
			continue
		}
		id := containerID{pod.UID, status.Name}
		log := f.logs[id]
		if log == nil {
			life, end := context.WithCancelCause(context.Background())
			log = &followed{printed: make(chan struct{}), life: life, end: end}
			f.logs[id] = log
			earlier := slices.Clone(finished)
			go func() {
				defer close(log.printed)
				awaitAll(earlier)
				f.print(ctx, pod, status.Name)
			}()
		}
		if status.State.Terminated != nil || podFinished { // a lost node leaves its containers running
			log.end(nil)
		}
		if status.State.Terminated != nil {
			finished = append(finished, log.printed)
		}
	}
	if podFinished {
		f.ended[pod.Name] = finished
	}
	return finished
}

func (f *Follower) deleted(pod *corev1.Pod) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		if log := f.logs[containerID{pod.UID, container.Name}]; log != nil {
			log.end(ErrGone)
		}
	}
}

func (f *Follower) lifeOf(id containerID) context.Context {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.logs[id].life
}
