// Package steplog reads what steps have printed. The lines are the step's own
// bytes, and not fit for a terminal or a page as they are.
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
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/tiphys-io/tiphys/workflow"
)

// maxLine is where a line is broken, to bound memory.
const maxLine = 1 << 20

// The reasons why a step has no log to read.
var (
	ErrNoPod      = errors.New("the step ran no pod, so it has no log")
	ErrNotStarted = errors.New("the container has not started")
	ErrGone       = errors.New("the log went with its pod")
)

// Options choose a part of a log.
type Options struct {
	// Container defaults to the one that runs the step.
	Container          string
	Follow, Timestamps bool
	// Tail, if set, is how many of the last lines to begin with.
	Tail *int64
	// Since, if set, leaves out older lines.
	Since *metav1.Time
}

// Read passes each line of a node's log to line. A member of a container set is a node too.
func Read(ctx context.Context, pods corev1client.PodInterface, wf *workflow.Workflow, node *workflow.Node, opts Options, line func(string)) error {
	if set := wf.Status.Nodes[node.BoundaryID]; node.Type == workflow.NodeContainer && set != nil && len(node.Name) > len(set.Name) {
		node, opts.Container = set, cmp.Or(opts.Container, node.Name[len(set.Name)+1:])
	}
	if !Expected(node) {
		return ErrNoPod
	}
	pod, err := pods.Get(ctx, workflow.PodName(&wf.ObjectMeta, node), metav1.GetOptions{})
	switch {
	case err == nil && Runs(pod, wf):
		return ReadPod(ctx, pods, pod, opts, line)
	case err == nil || apierrors.IsNotFound(err):
		return Absence(wf, node)
	}
	return err
}

// Expected reports whether a node has, had or will have a pod.
func Expected(node *workflow.Node) bool {
	return node.Type.HasPod() && (node.Memoization == nil || !node.Memoization.Hit)
}

// Runs reports whether a pod is that of one of the workflow's steps, and not one that a retry has discarded.
func Runs(pod *corev1.Pod, wf *workflow.Workflow) bool {
	name := pod.Annotations[workflow.AnnotationNodeName]
	if name == "" || workflow.OwnerUID(pod) != wf.UID {
		return false
	}
	node, _ := wf.Status.Nodes.Find(wf.Name, name)
	switch phase := wf.Status.Phase; {
	case node != nil && node.Phase.Settled():
		return true
	case phase == "" || phase == workflow.Pending: // Its stamp, if it has one, is still that of the last run.
		return pod.Annotations[workflow.AnnotationRun] != wf.Annotations[workflow.AnnotationRun]
	}
	return workflow.SameRun(&wf.ObjectMeta, pod)
}

// Absence says why the pod of a node is not there.
func Absence(wf *workflow.Workflow, node *workflow.Node) error {
	if node.Phase == workflow.Pending || node.HostNodeName == "" {
		return ErrNotStarted
	}
	cause := "which was deleted"
	if gc := wf.EffectiveSpec().PodGC; gc != nil && gc.Strategy != "" {
		cause = fmt.Sprintf("which pod GC removed (podGC.strategy is %s)", gc.Strategy)
	}
	if node.Outputs != nil && slices.ContainsFunc(node.Outputs.Artifacts, func(a workflow.Artifact) bool { return a.Name == "main-logs" }) {
		return fmt.Errorf("%w, %s; a copy is in the step's artifact main-logs", ErrGone, cause)
	}
	return fmt.Errorf("%w, %s; archiveLogs: true would keep a copy", ErrGone, cause)
}

// Statuses returns those of a pod's containers whose logs are for people, in the order in which they start.
func Statuses(pod *corev1.Pod) []corev1.ContainerStatus {
	all := slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
	return slices.DeleteFunc(all, func(s corev1.ContainerStatus) bool { return s.Name == workflow.CourierContainer })
}

// ReadPod is Read for a pod that is at hand.
func ReadPod(ctx context.Context, pods corev1client.PodInterface, pod *corev1.Pod, opts Options, line func(string)) error {
	name := cmp.Or(opts.Container, pod.Annotations["kubectl.kubernetes.io/default-container"], workflow.MainContainer)
	request := &corev1.PodLogOptions{Container: name, Follow: opts.Follow, Timestamps: opts.Timestamps, TailLines: opts.Tail, SinceTime: opts.Since}
	if !slices.ContainsFunc(slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers), func(c corev1.Container) bool { return c.Name == name }) {
		return fmt.Errorf("pod %s has no container %q", pod.Name, name)
	}
	return stream(ctx, pods, pod.Name, request, line)
}

func stream(ctx context.Context, pods corev1client.PodInterface, pod string, request *corev1.PodLogOptions, line func(string)) error {
	log, err := pods.GetLogs(pod, request).Stream(ctx)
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
		return bufio.ScanLines(data, atEOF || len(data) >= maxLine)
	})
	for lines.Scan() {
		line(lines.Text())
	}
	return lines.Err()
}
