package podcontrol

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/internal/base/lazymap"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
)

// withoutExposedSidecars leaves out the pods that would share their processes with an injected sidecar.
// The next reconcile builds those again, to run under the executor.
func (s *Session) withoutExposedSidecars(ctx context.Context, pods []*corev1.Pod) []*corev1.Pod {
	if s.Injection == nil {
		return pods
	}
	admission := &s.Facts.Admission
	safe := make([]*corev1.Pod, 0, len(pods))
	for _, pod := range pods {
		// A pod that shares them although its sidecar is known was told to by its author.
		if !ptr.Deref(pod.Spec.ShareProcessNamespace, false) || admission.Injected[pod.Name] {
			safe = append(safe, pod)
			continue
		}
		injects, err := s.Injection.Injects(ctx, s.Core, pod, s.clock.Now())
		if err != nil {
			// The create itself will meet the same refusal, and report it. The other pods can wait for that.
			s.RetryAt(s.Input.Now)
			return append(safe, pod)
		}
		if injects {
			lazymap.Set(&admission.Injected, pod.Name, true)
			s.RetryAt(s.Input.Now)
			continue
		}
		safe = append(safe, pod)
	}
	return safe
}

// learnFromRefusal reports whether a pod may have been refused because of our own containers.
// If so, the next reconcile builds it another way.
func (s *Session) learnFromRefusal(pod *corev1.Pod, refusal *facts.CreateError) bool {
	if !refusal.Permanent || !s.Facts.Admission.Learn(s.Input.Facts.Admission, pod, refusal.Message) {
		return false
	}
	s.Log().WithField("pod", pod.Name).Debugf("Building the pod again: %s", refusal.Message)
	s.RetryAt(s.Input.Now)
	return true
}
