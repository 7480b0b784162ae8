package node

import (
	"context"
	"errors"
	"fmt"
	"io"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/internal/localcluster/sandbox"
)

// CheckRunning returns a kubelet's error unless the container runs, whatever the pod's status says.
func (n *Node) CheckRunning(pod *corev1.Pod, container string) error {
	if n.process(pod, container) == nil {
		return notRunning(container)
	}
	return nil
}

// Exec runs a command in a container and returns its exit code. Any stream may be nil.
func (n *Node) Exec(
	ctx context.Context, pod *corev1.Pod, opts *corev1.PodExecOptions, stdin io.Reader, stdout, stderr io.Writer,
) (int, error) {
	process := n.process(pod, opts.Container)
	if process == nil {
		return 0, notRunning(opts.Container)
	}
	code, err := process.Exec(ctx, opts.Command, stdin, stdout, stderr)
	if errors.Is(err, sandbox.ErrEnded) {
		return 0, notRunning(opts.Container)
	}
	return code, err
}

func notRunning(container string) error { return fmt.Errorf("container not found (%q)", container) }

// process returns nil unless the container runs.
func (n *Node) process(pod *corev1.Pod, container string) *sandbox.Process {
	n.mu.Lock()
	w := n.workers[pod.UID]
	n.mu.Unlock()
	if w == nil {
		return nil
	}
	value, _ := w.processes.Load(container)
	process, _ := value.(*sandbox.Process)
	return process
}
