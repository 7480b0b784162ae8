package facts

import (
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/workflow/internal/steppod"
)

// Admission is what has been learned of the cluster's admission control. The containers
// that Tiphys adds to a pod are fitted to it, so that they are never why a step is refused.
type Admission struct {
	// Injected names the pods to which the cluster would add a long-lived container.
	Injected map[string]bool

	refusesRoot, demandsAmounts, boundsAmounts, refusesHooks bool
}

// These match the words of Kubernetes' admission plugins, and of OpenShift, Kyverno and Gatekeeper.
var (
	aboutRoot       = regexp.MustCompile(`(?i)runAs(User|NonRoot)|\broot\b|capabilit|security context constraint`)
	aboutLimitRange = regexp.MustCompile(`usage per (Container|Pod)|limit to request ratio`)
	aboutHooks      = regexp.MustCompile(`(?i)post-?start|lifecycle`)
)

// Learn takes note of why a pod was refused. It reports whether the pod, which was built when less was
// known, should be built again. Each cause is learned once, so a pod that is refused for its own sake still fails.
func (a *Admission) Learn(known Admission, pod *corev1.Pod, refusal string) bool {
	own := steppod.OwnContainers(pod)
	if len(own) == 0 {
		return false
	}
	isRoot := func(c corev1.Container) bool {
		return c.SecurityContext != nil && c.SecurityContext.RunAsUser != nil && *c.SecurityContext.RunAsUser == 0
	}
	hasHook := func(c corev1.Container) bool { return c.Lifecycle != nil }
	switch {
	case !known.demandsAmounts && strings.Contains(refusal, "must specify"):
		a.demandsAmounts = true
	case !known.boundsAmounts && aboutLimitRange.MatchString(refusal):
		a.boundsAmounts = true
	case !known.refusesRoot && aboutRoot.MatchString(refusal) && slices.ContainsFunc(own, isRoot):
		a.refusesRoot = true
	case !known.refusesHooks && aboutHooks.MatchString(refusal) && slices.ContainsFunc(own, hasHook):
		a.refusesHooks = true
	default:
		return false
	}
	return true
}

// For returns what the builder of a pod has to know.
func (a *Admission) For(pod string) steppod.Admission {
	return steppod.Admission{
		Injects: a.Injected[pod], RefusesRoot: a.refusesRoot, RefusesHooks: a.refusesHooks,
		DemandsAmounts: a.demandsAmounts, BoundsAmounts: a.boundsAmounts,
	}
}
