package controller

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/internal/lazymap"
	"github.com/tiphys-io/tiphys/workflow/engine"
)

// withoutExposedSidecars leaves out the pods that would share their processes with an injected sidecar.
// The next pass builds those again, to run under the executor.
func (p *pass) withoutExposedSidecars(ctx context.Context, pods []*corev1.Pod) []*corev1.Pod {
	if p.options.Injection == nil {
		return pods
	}
	admission := &p.memory.facts.Admission
	safe := make([]*corev1.Pod, 0, len(pods))
	for _, pod := range pods {
		// A pod that shares them although its sidecar is known was told to by its author.
		if !ptr.Deref(pod.Spec.ShareProcessNamespace, false) || admission.Injected[pod.Name] {
			safe = append(safe, pod)
			continue
		}
		injects, err := p.options.Injection.Injects(ctx, p.core, pod, p.clock.Now())
		if err != nil {
			// The create itself will meet the same refusal, and report it. The other pods can wait for that.
			p.retryAt(p.input.Now)
			return append(safe, pod)
		}
		if injects {
			lazymap.Set(&admission.Injected, pod.Name, true)
			p.retryAt(p.input.Now)
			continue
		}
		safe = append(safe, pod)
	}
	return safe
}

// refit reports whether a pod may have been refused for the sake of our own containers. If so, the next pass builds it otherwise.
func (p *pass) refit(pod *corev1.Pod, refusal *engine.CreateError) bool {
	if !refusal.Permanent || !p.memory.facts.Admission.Learn(p.input.Facts.Admission, pod, refusal.Message) {
		return false
	}
	p.log().WithField("pod", pod.Name).Debugf("Building the pod again: %s", refusal.Message)
	p.retryAt(p.input.Now)
	return true
}
