package steplog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/tiphys-io/tiphys/internal/cli/download"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/nodename"
	"github.com/tiphys-io/tiphys/workflow/reason"
)

// A Log is the output of one step: in its pod, or in saved copies once the pod has gone.
type Log struct {
	// Containers are those that can be asked for.
	Containers []string
	// Default is the container that runs the step, or else the init container that keeps it from starting.
	Default string

	wf   *workflow.Workflow
	node *workflow.Node
	// own is the container that runs the step.
	own   string
	pods  corev1client.PodInterface
	pod   *corev1.Pod
	saved *Saved
}

// Find returns the log of a node. A member of a container set is a node too.
func Find(ctx context.Context, pods corev1client.PodInterface, saved download.Cluster, wf *workflow.Workflow, node *workflow.Node,
) (*Log, error) {
	l := &Log{wf: wf, node: node, own: workflow.MainContainer, pods: pods}
	if set := wf.Status.Nodes[node.BoundaryID]; node.Type == workflow.NodeContainer && set != nil {
		if container, ok := nodename.MemberOf(set.Name, node.Name); ok {
			l.node, l.own = set, container
		}
	}
	if !RunsPod(l.node) {
		return nil, ErrNoPod
	}
	pod, err := pods.Get(ctx, workflow.PodName(&wf.ObjectMeta, l.node), metav1.GetOptions{})
	switch {
	case err == nil && InCurrentRun(pod, wf):
		l.usePod(pod)
	case err != nil && !apierrors.IsNotFound(err):
		return nil, err
	case !l.node.Phase.Settled():
		return nil, WhyNoPod(wf, l.node)
	default:
		l.useSaved(FindSaved(ctx, saved, wf, l.node))
	}
	return l, nil
}

func (l *Log) usePod(pod *corev1.Pod) {
	l.pod = pod
	for _, container := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
		if container.Name != workflow.CourierContainer {
			l.Containers = append(l.Containers, container.Name)
		}
	}
	l.Default = l.own
	if !hasStarted(pod, l.own) {
		l.Default = cmp.Or(blockingInit(pod), l.own)
	}
}

func (l *Log) useSaved(saved *Saved) {
	l.saved, l.Default = saved, l.own
	l.Containers, _ = saved.Containers() // Read reports the error.
	failed, _ := reason.ExitedContainer(l.node.Message)
	if slices.Contains(l.Containers, failed) && !slices.Contains(l.Containers, l.own) {
		l.Default = failed
	}
}

func hasStarted(pod *corev1.Pod, container string) bool {
	return slices.ContainsFunc(StartedContainers(pod), func(s corev1.ContainerStatus) bool { return s.Name == container })
}

// blockingInit returns the init container that has failed, or one of the user's that is still at work, or "".
func blockingInit(pod *corev1.Pod) string {
	for _, status := range pod.Status.InitContainerStatuses {
		isSidecar := slices.ContainsFunc(pod.Spec.InitContainers, func(c corev1.Container) bool {
			return c.Name == status.Name && c.RestartPolicy != nil
		})
		failed := status.State.Terminated != nil && status.State.Terminated.ExitCode != 0
		if !isSidecar && (failed || status.State.Running != nil && !workflow.IsHelperContainer(status.Name)) {
			return status.Name
		}
	}
	return ""
}

// Read passes each line of a container's log to line. If it has followed an init container by
// default, it ends with ErrNotStarted, since the step's own output is yet to come.
func (l *Log) Read(ctx context.Context, opts corev1.PodLogOptions, line func(string)) error {
	standsIn := opts.Container == "" && l.Default != l.own
	opts.Container = cmp.Or(opts.Container, l.Default)
	if l.pod == nil {
		if _, err := l.saved.Read(ctx, opts, line); !errors.Is(err, ErrGone) {
			return err
		}
		return WhyNoPod(l.wf, l.node)
	}
	if l.pod.Status.Phase == corev1.PodFailed && slices.Contains(l.Containers, opts.Container) && !hasStarted(l.pod, opts.Container) {
		if init := blockingInit(l.pod); init != "" {
			return fmt.Errorf("%w, since the init container %s failed", ErrNeverStarted, init)
		}
		return ErrNeverStarted
	}
	if err := ReadPod(ctx, l.pods, l.pod, opts, line); err != nil || !opts.Follow || l.node.Phase.Settled() {
		return err
	}
	if standsIn {
		return ErrNotStarted
	}
	return l.checkEnded(ctx, opts.Container)
}

// checkEnded tells the end of a log from that of its stream, which a kubelet or a proxy may close at any time.
func (l *Log) checkEnded(ctx context.Context, container string) error {
	pod, err := l.pods.Get(ctx, l.pod.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	} else if err != nil {
		return err
	}
	runs := func(s corev1.ContainerStatus) bool { return s.Name == container && s.State.Running != nil }
	if slices.ContainsFunc(StartedContainers(pod), runs) {
		return ErrInterrupted
	}
	return nil
}
