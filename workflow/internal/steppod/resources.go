package steppod

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// Our containers set no requests or limits unless they have to. Any request could be below a LimitRange's minimum,
// and any memory limit too low for some repository's clone.
var (
	// These are for a namespace whose ResourceQuota requires them. The requests are low, as they last as long as the pod.
	initForQuota  = corev1.ResourceRequirements{Requests: cpuAndMemory("10m", "16Mi"), Limits: cpuAndMemory("500m", "128Mi")}
	agentForQuota = corev1.ResourceRequirements{Requests: cpuAndMemory("10m", "32Mi"), Limits: cpuAndMemory("1", "512Mi")}
	// The courier only copies one file to its log.
	courierForQuota = corev1.ResourceRequirements{Requests: cpuAndMemory("10m", "16Mi"), Limits: cpuAndMemory("100m", "64Mi")}
	// agentGuaranteed is both request and limit beside a Guaranteed main.
	agentGuaranteed = cpuAndMemory("500m", "256Mi")
)

func cpuAndMemory(cpu, memory string) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu), corev1.ResourceMemory: resource.MustParse(memory)}
}

// mainResources returns main's CPU and memory, which any LimitRange that admits the step admits too.
func (b *builder) mainResources() corev1.ResourceRequirements {
	main := b.main().Resources
	names := []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory}
	return corev1.ResourceRequirements{Requests: pick(main.Requests, names), Limits: pick(main.Limits, names)}
}

// guaranteed returns main's limits if its requests equal its limits. One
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

// forQuota returns nothing unless the namespace's ResourceQuota requires requests and limits.
func (b *builder) forQuota(usual corev1.ResourceRequirements) corev1.ResourceRequirements {
	switch {
	case !b.Admission.DemandsAmounts:
		return corev1.ResourceRequirements{}
	case b.Admission.BoundsAmounts && b.main() != nil:
		return b.mainResources()
	}
	return usual
}

func (b *builder) initResources() corev1.ResourceRequirements {
	if same := b.guaranteed(); same != nil { // this costs nothing: the two never run together
		return corev1.ResourceRequirements{Requests: same, Limits: same}
	}
	return b.forQuota(initForQuota)
}

// helperResources are for the agent and the courier. Beside a Guaranteed main, fixed is both request and limit.
func (b *builder) helperResources(usual corev1.ResourceRequirements, fixed corev1.ResourceList) corev1.ResourceRequirements {
	if b.guaranteed() != nil && !b.Admission.BoundsAmounts {
		return corev1.ResourceRequirements{Requests: fixed, Limits: fixed}
	}
	return b.forQuota(usual)
}

// cloneResources are for a loader with a git input, whose need of memory grows with the repository.
// If it must have a limit, that is at least main's.
func (b *builder) cloneResources() corev1.ResourceRequirements {
	resources := b.forQuota(agentForQuota)
	if main := b.mainResources(); hasResources(&resources) && main.Limits.Memory().Cmp(*resources.Limits.Memory()) > 0 {
		return main
	}
	return resources
}
