package steppod

import (
	"maps"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// Our containers name no amounts unless they have to. Any request could be below a LimitRange's minimum,
// and any memory limit too low for some repository's clone.
var (
	// These are for a namespace whose quota demands amounts. The requests are low because a pod holds them for its whole life.
	initForQuota  = corev1.ResourceRequirements{Requests: amounts("10m", "16Mi"), Limits: amounts("500m", "128Mi")}
	agentForQuota = corev1.ResourceRequirements{Requests: amounts("10m", "32Mi"), Limits: amounts("1", "512Mi")}
	// agentGuaranteed is both request and limit beside a Guaranteed main.
	agentGuaranteed = amounts("500m", "256Mi")
)

func amounts(cpu, memory string) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu), corev1.ResourceMemory: resource.MustParse(memory)}
}

// mainAmounts returns main's CPU and memory, which any LimitRange that admits the step admits too.
func (b *builder) mainAmounts() corev1.ResourceRequirements {
	pick := func(list corev1.ResourceList) corev1.ResourceList {
		picked := maps.Clone(list)
		maps.DeleteFunc(picked, func(name corev1.ResourceName, _ resource.Quantity) bool {
			return name != corev1.ResourceCPU && name != corev1.ResourceMemory
		})
		return picked
	}
	main := b.main().Resources
	return corev1.ResourceRequirements{Requests: pick(main.Requests), Limits: pick(main.Limits)}
}

// guaranteed returns main's amounts if its requests equal its limits. One
// container whose requests are lower would cost the pod its Guaranteed class.
func (b *builder) guaranteed() corev1.ResourceList {
	main, same := b.main().Resources, corev1.ResourceList{}
	for name := range agentGuaranteed {
		limit, limited := main.Limits[name]
		if request, requested := main.Requests[name]; !limited || requested && !request.Equal(limit) {
			return nil
		}
		same[name] = limit
	}
	return same
}

// demanded returns nothing unless the namespace's quota demands amounts.
func (b *builder) demanded(usual corev1.ResourceRequirements) corev1.ResourceRequirements {
	switch {
	case !b.Admission.DemandsAmounts:
		return corev1.ResourceRequirements{}
	case b.Admission.BoundsAmounts && b.main() != nil:
		return b.mainAmounts()
	}
	return usual
}

func (b *builder) initResources() corev1.ResourceRequirements {
	if same := b.guaranteed(); same != nil { // main's amounts are free: the two never run together
		return corev1.ResourceRequirements{Requests: same, Limits: same}
	}
	return b.demanded(initForQuota)
}

func (b *builder) agentResources() corev1.ResourceRequirements {
	if b.guaranteed() != nil && !b.Admission.BoundsAmounts {
		return corev1.ResourceRequirements{Requests: agentGuaranteed, Limits: agentGuaranteed}
	}
	return b.demanded(agentForQuota)
}

// cloneResources are for a loader with a git input, whose need of memory grows with the repository.
// If it must have a limit, that is at least main's.
func (b *builder) cloneResources() corev1.ResourceRequirements {
	resources := b.demanded(agentForQuota)
	if main := b.mainAmounts(); hasAmounts(&resources) && main.Limits.Memory().Cmp(*resources.Limits.Memory()) > 0 {
		return main
	}
	return resources
}
