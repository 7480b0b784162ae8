package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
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

	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/internal/steplog"
	"github.com/tiphys-io/tiphys/workflow"
)

// stepOutput prints the log of each container of a workflow's pods, once and from its start.
type stepOutput struct {
	pods     corev1client.PodInterface
	selector string
	// wanted chooses among the containers, and print copies the log of one to its end.
	wanted func(pod *corev1.Pod, container string) bool
	print  func(ctx context.Context, pod *corev1.Pod, container string)
	// retained chooses the pods that must outlast the controller's wish to remove them. It may be nil.
	retained func(*corev1.Pod) bool

	mu      sync.Mutex
	printed map[containerID]chan struct{} // closed at the end of the log
	ended   map[string][]chan struct{}    // by pod name, once the pod has finished
}

type containerID struct {
	pod  types.UID
	name string
}

// newOutput wants every container of the steps that have yet to end in wf. The caller sets print.
func newOutput(pods corev1client.PodInterface, wf *workflow.Workflow) *stepOutput {
	return &stepOutput{
		pods:     pods,
		selector: workflow.LabelWorkflow + "=" + wf.Name,
		wanted: func(pod *corev1.Pod, _ string) bool {
			node, _ := wf.Status.Nodes.Find(wf.Name, pod.Annotations[workflow.AnnotationNodeName])
			return steplog.InCurrentRun(pod, wf) && (node == nil || !node.Phase.Settled())
		},
		printed: map[containerID]chan struct{}{},
		ended:   map[string][]chan struct{}{},
	}
}

// run follows containers as they start, until ctx ends.
func (o *stepOutput) run(ctx context.Context) {
	onPod := func(obj any) { o.follow(ctx, obj.(*corev1.Pod)) }
	onNewPod := func(obj any) {
		o.retain(ctx, obj.(*corev1.Pod))
		onPod(obj)
	}
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ObjectType: &corev1.Pod{},
		Handler:    cache.ResourceEventHandlerFuncs{AddFunc: onNewPod, UpdateFunc: func(_, obj any) { onPod(obj) }},
		ListerWatcher: &cache.ListWatch{
			ListWithContextFunc: func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
				opts.LabelSelector = o.selector
				return o.pods.List(ctx, opts)
			},
			WatchFuncWithContext: func(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
				opts.LabelSelector = o.selector
				return o.pods.Watch(ctx, opts)
			},
		},
	})
	informer.RunWithContext(ctx)
}

// retain keeps a pod, and so its log, that the controller would remove as soon as it has
// ended: a cleanup's, or one under pod GC. The finalizer goes with the cluster.
func (o *stepOutput) retain(ctx context.Context, pod *corev1.Pod) {
	if o.retained != nil && o.retained(pod) {
		const patch = `{"metadata": {"finalizers": ["tiphys.io/output"]}}`
		// Without it, the log is still read unless the removal wins the race.
		_, _ = o.pods.Patch(ctx, pod.Name, types.StrategicMergePatchType, []byte(patch), metav1.PatchOptions{})
	}
}

// catchUp returns once the output of a pod's finished containers is printed. It only
// keeps lines in order: what it misses, finish prints.
func (o *stepOutput) catchUp(ctx context.Context, podName string) {
	o.mu.Lock()
	logs, known := o.ended[podName]
	o.mu.Unlock()
	if !known { // The controller heard of the end before we did.
		if pod, err := o.pods.Get(ctx, podName, metav1.GetOptions{}); err == nil {
			logs = o.follow(ctx, pod)
		}
	}
	awaitAll(logs)
}

// lingering is how long the output of a container that outlives its workflow is still followed.
const lingering = 3 * time.Second

// finish prints all that is left. A container that still runs, as a stopped one may, is given a moment.
func (o *stepOutput) finish(ctx context.Context) error {
	pods, err := o.pods.List(ctx, metav1.ListOptions{LabelSelector: o.selector})
	if err != nil {
		return fmt.Errorf("read the steps' output: %w", err)
	}
	for i := range pods.Items {
		awaitAll(o.follow(ctx, &pods.Items[i]))
	}
	o.mu.Lock()
	logs := slices.Collect(maps.Values(o.printed)) // Those of deleted pods are among them.
	o.mu.Unlock()
	if o.retained != nil { // A throwaway cluster has ended them all.
		awaitAll(logs)
	}
	limit, cancel := context.WithTimeout(ctx, lingering)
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

// follow starts to print each container that has started, and returns the ends of the
// logs of those that have finished.
func (o *stepOutput) follow(ctx context.Context, pod *corev1.Pod) (finished []chan struct{}) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, status := range steplog.Statuses(pod) {
		if !hasStarted(&status) || !o.wanted(pod, status.Name) {
			continue
		}
		id := containerID{pod.UID, status.Name}
		if o.printed[id] == nil {
			done, earlier := make(chan struct{}), slices.Clone(finished)
			o.printed[id] = done
			go func() {
				defer close(done)
				awaitAll(earlier)
				o.print(ctx, pod, status.Name)
			}()
		}
		if status.State.Terminated != nil {
			finished = append(finished, o.printed[id])
		}
	}
	if phase := pod.Status.Phase; phase == corev1.PodSucceeded || phase == corev1.PodFailed {
		o.ended[pod.Name] = finished
	}
	return finished
}

// printAmongProgress sets print to indent each line behind its step's name.
func (o *stepOutput) printAmongProgress(wf *workflow.Workflow, console *display.Console) {
	o.print = func(ctx context.Context, pod *corev1.Pod, container string) {
		name := containerName(wf, pod, container)
		prefix := "  " + console.Step(name+" |") + " "
		err := steplog.ReadPod(ctx, o.pods, pod, steplog.Options{Container: container, Follow: true}, func(line string) {
			console.Print(prefix + display.Clean(line))
		})
		if err != nil && ctx.Err() == nil && !errors.Is(err, steplog.ErrNotStarted) && !errors.Is(err, steplog.ErrGone) {
			console.Print(fmt.Sprintf("%s %s: some output is missing: %s", console.Mark(workflow.Error), name, display.Clean(err.Error())))
		}
	}
}

// containerName names a container by its step. The result is clean.
func containerName(wf *workflow.Workflow, pod *corev1.Pod, container string) string {
	name := display.StepName(wf.Name, pod.Annotations[workflow.AnnotationNodeName])
	if container != workflow.MainContainer {
		name += "/" + display.Clean(container)
	}
	return name
}

func hasStarted(status *corev1.ContainerStatus) bool {
	return status.State.Running != nil || status.State.Terminated != nil
}
