package steppod

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

// setSettings chooses each pod-level field and only then expands it, so a tag
// in a field that was overridden does no harm. A template's field replaces the
// workflow's whole, except that host aliases add up.
func (b *builder) setSettings() {
	t, wf := b.Template, &b.Workflow.Spec
	boundary := cmp.Or(b.Boundary, &workflow.Template{})
	spec, err := tmpl.ExpandAll(&corev1.PodSpec{
		NodeSelector: firstNonEmpty(t.NodeSelector, boundary.NodeSelector, wf.NodeSelector),
		Affinity:     cmp.Or(t.Affinity, boundary.Affinity, wf.Affinity),
		Tolerations:  firstNonEmpty(t.Tolerations, boundary.Tolerations, wf.Tolerations),

		ServiceAccountName:           cmp.Or(t.ServiceAccountName, wf.ServiceAccountName),
		AutomountServiceAccountToken: cmp.Or(t.AutomountServiceAccountToken, wf.AutomountServiceAccountToken),
		SchedulerName:                cmp.Or(t.SchedulerName, wf.SchedulerName),
		PriorityClassName:            cmp.Or(t.PriorityClassName, wf.PodPriorityClassName),
		SecurityContext:              cmp.Or(t.SecurityContext, wf.SecurityContext),
		Resources:                    cmp.Or(t.PodResources, wf.PodResources),
		ResourceClaims:               firstNonEmpty(t.ResourceClaims, wf.ResourceClaims),
		HostAliases:                  slices.Concat(wf.HostAliases, t.HostAliases),

		ImagePullSecrets: wf.ImagePullSecrets,
		HostNetwork:      ptr.Deref(wf.HostNetwork, false),
		DNSPolicy:        ptr.Deref(wf.DNSPolicy, ""),
		DNSConfig:        wf.DNSConfig,
	}, b.Scope)
	if err != nil {
		b.check(err)
		return
	}
	b.pod.Spec = *spec
}

func firstNonEmpty[T map[string]string | []corev1.Toleration | []corev1.PodResourceClaim](candidates ...T) T {
	for _, candidate := range candidates {
		if len(candidate) > 0 {
			return candidate
		}
	}
	return nil
}

func (b *builder) setDeadline() {
	if b.Template.ActiveDeadlineSeconds == nil {
		return
	}
	text := b.expandText("activeDeadlineSeconds", b.Template.ActiveDeadlineSeconds.String())
	seconds, err := strconv.ParseInt(strings.TrimSpace(text), 10, 32)
	if err != nil || seconds < 1 {
		b.failf("activeDeadlineSeconds: %.64q is not a whole number from 1 to %d", text, math.MaxInt32)
	}
	b.pod.Spec.ActiveDeadlineSeconds = &seconds
}

// avoiding returns a copy of affinity that rules hosts out. Terms are
// alternatives, so each of them must.
func avoiding(affinity *corev1.Affinity, hosts []string) *corev1.Affinity {
	affinity = cmp.Or(affinity.DeepCopy(), &corev1.Affinity{})
	affinity.NodeAffinity = cmp.Or(affinity.NodeAffinity, &corev1.NodeAffinity{})
	required := cmp.Or(affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution, &corev1.NodeSelector{})
	affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution = required
	if len(required.NodeSelectorTerms) == 0 {
		required.NodeSelectorTerms = make([]corev1.NodeSelectorTerm, 1)
	}
	for i := range required.NodeSelectorTerms {
		term := &required.NodeSelectorTerms[i]
		term.MatchExpressions = append(term.MatchExpressions, corev1.NodeSelectorRequirement{
			Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpNotIn, Values: hosts,
		})
	}
	return affinity
}
