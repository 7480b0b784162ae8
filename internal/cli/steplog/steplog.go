// Package steplog reads what steps have printed. The lines are the step's own
// bytes, so the caller must escape them for a terminal or a page.
package steplog

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/tiphys-io/tiphys/internal/cli/download"
	"github.com/tiphys-io/tiphys/workflow"
)

// maxLine is where a line is broken, to bound memory.
const maxLine = 1 << 20

// The reasons why a step has no log to read.
var (
	ErrNoPod      = errors.New("the step ran no pod of its own, so it has no log")
	ErrNotStarted = errors.New("the container has not started")
	// ErrNeverStarted is an ErrNotStarted that will not change.
	ErrNeverStarted = fmt.Errorf("%w and never will", ErrNotStarted)
	ErrGone         = errors.New("the log went with its pod")
)

// ErrInterrupted says that a log which was followed has ended while its container is still said to run.
var ErrInterrupted = errors.New("the log was interrupted")

// Read passes each line of a node's log to line. It is Find, and then Log.Read.
func Read(ctx context.Context, pods corev1client.PodInterface, saved download.Cluster, wf *workflow.Workflow, node *workflow.Node,
	opts corev1.PodLogOptions, line func(string),
) error {
	log, err := Find(ctx, pods, saved, wf, node)
	if err != nil {
		return err
	}
	return log.Read(ctx, opts, line)
}

// RunsPod reports whether a node has, had or may yet have a pod of its own.
func RunsPod(node *workflow.Node) bool {
	return node.Type.HasPod() && !node.InAgent() && (node.Memoization == nil || !node.Memoization.Hit)
}

// InCurrentRun reports whether a pod runs one of the workflow's steps, and was not discarded by a retry.
func InCurrentRun(pod *corev1.Pod, wf *workflow.Workflow) bool {
	name := pod.Annotations[workflow.AnnotationNodeName]
	if name == "" || workflow.OwnerUID(pod) != wf.UID {
		return false
	}
	node, _ := wf.Status.Nodes.Find(wf.Name, name)
	switch phase := wf.Status.Phase; {
	case node != nil && node.Phase.Settled():
		return true
	case phase == "" || phase == workflow.Pending: // The workflow's run annotation is still the previous run's.
		return pod.Annotations[workflow.AnnotationRun] != wf.Annotations[workflow.AnnotationRun]
	}
	return workflow.SameRun(&wf.ObjectMeta, pod)
}

// WhyNoPod explains why a node's pod does not exist.
func WhyNoPod(wf *workflow.Workflow, node *workflow.Node) error {
	if node.Phase == workflow.Pending || node.HostNodeName == "" {
		return ErrNotStarted
	}
	cause := "which was deleted"
	if gc := wf.EffectiveSpec().PodGC; gc != nil && gc.Strategy != "" {
		cause = fmt.Sprintf("which pod GC removed (podGC.strategy is %s)", gc.Strategy)
	}
	isLog := func(a workflow.Artifact) bool { return a.Name == "main-logs" }
	if node.Outputs != nil && slices.ContainsFunc(node.Outputs.Artifacts, isLog) {
		return fmt.Errorf("%w, %s; a copy is in the step's artifact main-logs", ErrGone, cause)
	}
	return fmt.Errorf("%w, %s; archiveLogs: true would keep a copy", ErrGone, cause)
}

// StartedContainers returns the containers of a pod that have a log, in the order in which they start.
// It leaves out the courier, whose log is for the controller.
func StartedContainers(pod *corev1.Pod) []corev1.ContainerStatus {
	all := slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
	return slices.DeleteFunc(all, func(s corev1.ContainerStatus) bool {
		return s.Name == workflow.CourierContainer || s.State.Running == nil && s.State.Terminated == nil
	})
}

// ReadPod is Read for a pod that has been read already.
func ReadPod(ctx context.Context, pods corev1client.PodInterface, pod *corev1.Pod,
	opts corev1.PodLogOptions, line func(string),
) error {
	opts.Container = cmp.Or(opts.Container, pod.Annotations["kubectl.kubernetes.io/default-container"], workflow.MainContainer)
	containers := slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers)
	if !slices.ContainsFunc(containers, func(c corev1.Container) bool { return c.Name == opts.Container }) {
		return fmt.Errorf("pod %s has no container %q", pod.Name, opts.Container)
	}
	log, err := pods.GetLogs(pod.Name, &opts).Stream(ctx)
	switch {
	case apierrors.IsBadRequest(err):
		return fmt.Errorf("%w: %w", ErrNotStarted, err)
	case apierrors.IsNotFound(err):
		return fmt.Errorf("%w, which was deleted", ErrGone)
	case err != nil:
		return err
	}
	defer func() { _ = log.Close() }()
	return scan(log, line)
}

func scan(log io.Reader, line func(string)) error {
	lines := bufio.NewScanner(log)
	lines.Buffer(nil, maxLine)
	lines.Split(func(data []byte, atEOF bool) (int, []byte, error) {
		return bufio.ScanLines(data, atEOF && lines.Err() == nil || len(data) >= maxLine) // half a line is left for the next stream
	})
	for lines.Scan() {
		line(lines.Text())
	}
	return lines.Err()
}
