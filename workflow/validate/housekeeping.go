package validate

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

// checkHousekeeping checks what the controller creates beside a workflow's pods, and what it deletes after them.
func (c *checker) checkHousekeeping() {
	spec := c.spec
	if gc := spec.PodGC; gc != nil {
		c.checkChoice("spec.podGC", "strategy", gc.Strategy, workflow.PodGCOnPodCompletion, workflow.PodGCOnPodSuccess,
			workflow.PodGCOnWorkflowCompletion, workflow.PodGCOnWorkflowSuccess)
		c.checkSelector("spec.podGC.labelSelector", gc.LabelSelector)
	}
	c.graded(asRisk, c.checkGarbageCollection)
	if pdb := spec.PodDisruptionBudget; pdb != nil {
		if pdb.MinAvailable != nil && pdb.MaxUnavailable != nil {
			c.add("spec.podDisruptionBudget", "has both minAvailable and maxUnavailable; keep one")
		}
		c.checkSelector("spec.podDisruptionBudget.selector", pdb.Selector)
	}
	c.checkVolumeClaims(spec)
}

// checkGarbageCollection checks the settings whose faults leave objects behind, but do not fail the run.
func (c *checker) checkGarbageCollection() {
	spec := c.spec
	if gc := spec.PodGC; gc != nil {
		c.checkUnitDuration("spec.podGC", "deleteDelayDuration", gc.DeleteDelayDuration)
	}
	if ttl := spec.TTLStrategy; ttl != nil {
		checkNotNegative(c, "spec.ttlStrategy.secondsAfterCompletion", ttl.SecondsAfterCompletion)
		checkNotNegative(c, "spec.ttlStrategy.secondsAfterSuccess", ttl.SecondsAfterSuccess)
		checkNotNegative(c, "spec.ttlStrategy.secondsAfterFailure", ttl.SecondsAfterFailure)
	}
	if gc := spec.ArtifactGC; gc != nil {
		c.checkArtifactGC("spec", &gc.ArtifactGC)
		c.checkPodSpecPatch("spec.artifactGC", gc.PodSpecPatch)
	}
	if gc := spec.VolumeClaimGC; gc != nil {
		c.checkChoice("spec.volumeClaimGC", "strategy", gc.Strategy,
			workflow.VolumeClaimGCOnSuccess, workflow.VolumeClaimGCOnCompletion)
	}
}

func (c *checker) checkSelector(path string, selector *metav1.LabelSelector) {
	if selector == nil || tmpl.HasTag(selector.String()) {
		return
	}
	if _, err := metav1.LabelSelectorAsSelector(selector); err != nil {
		c.add(path, "%v", err)
	}
}

func (c *checker) checkVolumeClaims(spec *workflow.Spec) {
	seen := map[string]bool{}
	for i := range spec.VolumeClaimTemplates {
		name, field := spec.VolumeClaimTemplates[i].Name, index("spec.volumeClaimTemplates", i)+".metadata.name"
		switch {
		case name == "":
			c.add(field, "is required: steps mount the volume by this name")
		case seen[name]:
			c.addGraded(asRisk, field, "%q is listed twice", name)
		case !tmpl.HasTag(name):
			c.checkObjectName(field, name, false)
		}
		seen[name] = true
	}
}
