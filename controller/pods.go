package controller

import (
	"context"
	"fmt"
	"syscall"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/internal/lazymap"
	"github.com/tiphys-io/tiphys/internal/podexec"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine"
)

func (p *pass) storedNode(pod *corev1.Pod) *workflow.Node {
	return p.version.Workflow.Status.Nodes[pod.Annotations[workflow.AnnotationNodeID]]
}

// replaced reports whether the stored status has given up a pod that never started.
func (p *pass) replaced(pod *corev1.Pod) bool { return engine.Replaced(p.storedNode(pod), pod) }

// notePods remembers that the cached pods exist, so that none is created again if it vanishes.
// The exception is a pod that could not be scheduled, since that has run nothing.
func (p *pass) notePods() {
	m, wf := p.memory, p.version.Workflow
	if wf.Status.Phase != workflow.Running && !wf.Status.Phase.Finished() {
		m.forgetRun()
		return
	}
	for name, pod := range p.input.Pods {
		if !workflow.SameRun(&wf.ObjectMeta, pod) {
			continue
		}
		if engine.Unschedulable(pod) || p.replaced(pod) {
			delete(m.facts.Created, name)
		} else {
			lazymap.Set(&m.facts.Created, name, true)
		}
		delete(m.unseen, name)
	}
	if len(m.unseen) == 0 {
		m.unseen = nil
	}
}

// releasePods queues the pods that the stored status has no more use for.
func (p *pass) releasePods(pods []*corev1.Pod) {
	for _, pod := range pods {
		if p.replaced(pod) {
			delete(p.memory.facts.Created, pod.Name)
			p.cleanup.Remove(pod)
		} else {
			p.cleanup.Release(pod)
		}
	}
}

// stopPods queues the pods whose nodes are stored as stopping.
func (p *pass) stopPods(pods []*corev1.Pod) {
	for _, pod := range pods {
		if engine.Stopping(p.storedNode(pod)) {
			p.cleanup.Stop(pod)
		}
	}
}

// killCommand returns the function through which pod cleanup runs kill commands.
func killCommand(client *podexec.Client) func(context.Context, *corev1.Pod, string, []string) error {
	return func(ctx context.Context, pod *corev1.Pod, container string, command []string) error {
		result, err := client.Run(ctx, pod.Namespace, pod.Name, container, command, "")
		// A command that ends its container is often killed along with it.
		if err == nil && result.ExitCode != 0 && result.ExitCode != 128+int(syscall.SIGKILL) {
			return fmt.Errorf("exit code %d: %s", result.ExitCode, result.Stderr)
		}
		return err
	}
}
