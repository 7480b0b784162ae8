package cli

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/internal/cli/progress"
	"github.com/tiphys-io/tiphys/internal/cli/steplog"
	"github.com/tiphys-io/tiphys/internal/cli/steps"
	"github.com/tiphys-io/tiphys/workflow"
)

// asksFor reports whether the output of a node's pod is asked for, or that of one of its containers.
func (r *logReader) asksFor(node *workflow.Node) bool {
	choice := r.choice.Load()
	return choice.includes(node.Name) || choice.sets[node.ID]
}

// printSaved prints the saved logs of a step whose pod has gone.
func (r *logReader) printSaved(ctx context.Context, node *workflow.Node) {
	wf := r.choice.Load().wf
	if !node.Phase.Settled() || !r.asksFor(node) || ctx.Err() != nil {
		return
	}
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{
		Name: workflow.PodName(&wf.ObjectMeta, node), Annotations: map[string]string{workflow.AnnotationNodeName: node.Name},
	}}
	saved := steplog.FindSaved(ctx, r.batch.downloads(), wf, node)
	containers, err := saved.Containers()
	r.mu.Lock()
	r.sought[pod.Name] = len(containers) > 0
	if err != nil {
		r.failures = append(r.failures, fmt.Errorf("%s: %w", progress.ContainerName(wf, pod, workflow.MainContainer), err))
	}
	r.mu.Unlock()
	earlier := r.first.Status.Nodes[node.ID]
	for _, container := range containers {
		if r.containers[container] = true; !r.chosen(pod, container) {
			continue
		}
		r.printFrom(ctx, pod, container, earlier != nil, func(opts corev1.PodLogOptions, line func(string)) error {
			truncated, err := saved.Read(ctx, opts, line)
			if truncated && opts.TailLines == nil {
				r.batch.note("note: the history has only the end of the output of " + progress.ContainerName(wf, pod, container))
			}
			return err
		})
	}
}

// printMissed prints the saved logs of the steps whose pods have come and gone while the command ran.
func (r *logReader) printMissed(ctx context.Context, atStart map[string]*corev1.Pod) {
	wf := r.choice.Load().wf
	r.mu.Lock()
	missed := steps.Ordered(wf, func(n *workflow.Node) bool {
		pod := workflow.PodName(&wf.ObjectMeta, n)
		_, sought := r.sought[pod]
		return steplog.RunsPod(n) && !r.seen[pod] && !sought && (r.follow || atStart[n.Name] != nil)
	})
	r.mu.Unlock()
	for _, node := range missed {
		r.printSaved(ctx, node)
	}
}
