package cli

import (
	"bufio"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/internal/report"
	"github.com/tiphys-io/tiphys/workflow"
)

// maxLine is where a line of output is broken, to bound memory.
const maxLine = 1 << 20

// stepOutput prints the log of each container of a workflow's pods, once and from its start.
type stepOutput struct {
	pods         corev1client.PodInterface
	workflowName string
	selector     string
	console      *display.Console
	// collected is set if pod GC may apply, which a referenced template can ask for too.
	collected bool

	mu      sync.Mutex
	printed map[containerID]chan struct{} // closed at the end of the log
	ended   map[string][]chan struct{}    // by pod name, once the pod has finished
}

type containerID struct {
	pod  types.UID
	name string
}

func newStepOutput(pods corev1client.PodInterface, wf *workflow.Workflow, console *display.Console) *stepOutput {
	return &stepOutput{
		pods:         pods,
		workflowName: wf.Name,
		selector:     workflow.LabelWorkflowUID + "=" + string(wf.UID),
		console:      console,
		collected:    wf.Spec.PodGC != nil || wf.Spec.WorkflowTemplateRef != nil,
		printed:      map[containerID]chan struct{}{},
		ended:        map[string][]chan struct{}{},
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
	if o.collected || pod.Labels[workflow.LabelDetached] == workflow.DetachedForCleanup {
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

// finish prints all that is left. No container may be running.
func (o *stepOutput) finish(ctx context.Context) error {
	pods, err := o.pods.List(ctx, metav1.ListOptions{LabelSelector: o.selector})
	if err != nil {
		return fmt.Errorf("read the steps' output: %w", err)
	}
	for i := range pods.Items {
		o.follow(ctx, &pods.Items[i])
	}
	o.mu.Lock()
	logs := slices.Collect(maps.Values(o.printed)) // Those of deleted pods are among them.
	o.mu.Unlock()
	awaitAll(logs)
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
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if status.State.Running == nil && status.State.Terminated == nil {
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

func (o *stepOutput) print(ctx context.Context, pod *corev1.Pod, container string) {
	name := display.StepName(o.workflowName, pod.Annotations[workflow.AnnotationNodeName])
	if container != workflow.MainContainer {
		name += "/" + display.Clean(container)
	}
	err := o.copyLog(ctx, pod.Name, container, "  "+o.console.Step(name+" |")+" ")
	// A container that never ran has no log, and a deleted pod's is gone.
	if err != nil && ctx.Err() == nil && !apierrors.IsBadRequest(err) && !apierrors.IsNotFound(err) {
		o.console.Print(fmt.Sprintf("%s %s: some output is missing: %s", o.console.Mark(workflow.Error), name, display.Clean(err.Error())))
	}
}

func (o *stepOutput) copyLog(ctx context.Context, pod, container, prefix string) error {
	log, err := o.pods.GetLogs(pod, &corev1.PodLogOptions{Container: container, Follow: true}).Stream(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	lines := bufio.NewScanner(log)
	lines.Buffer(nil, maxLine)
	lines.Split(func(data []byte, atEOF bool) (int, []byte, error) {
		return bufio.ScanLines(data, atEOF || len(data) >= maxLine)
	})
	for lines.Scan() {
		if line := lines.Text(); !report.IsFrame(line) {
			o.console.Print(prefix + display.Clean(line))
		}
	}
	return lines.Err()
}
