package workflow

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// PodGC says when finished pods are deleted.
type PodGC struct {
	Strategy            string                `json:"strategy,omitempty"`
	LabelSelector       *metav1.LabelSelector `json:"labelSelector,omitempty"`
	DeleteDelayDuration string                `json:"deleteDelayDuration,omitempty"`
}

// The values of PodGC.Strategy. With none, pods are kept.
const (
	PodGCOnPodCompletion      = "OnPodCompletion"
	PodGCOnPodSuccess         = "OnPodSuccess"
	PodGCOnWorkflowCompletion = "OnWorkflowCompletion"
	PodGCOnWorkflowSuccess    = "OnWorkflowSuccess"
)

// LabelPodGC marks a released pod that pod GC has yet to judge. Its value is
// the time of the release, in Unix milliseconds.
const LabelPodGC = tiphysPrefix + "pod-gc"

// TTLStrategy says when a finished workflow is deleted.
type TTLStrategy struct {
	SecondsAfterCompletion *int32 `json:"secondsAfterCompletion,omitempty"`
	SecondsAfterSuccess    *int32 `json:"secondsAfterSuccess,omitempty"`
	SecondsAfterFailure    *int32 `json:"secondsAfterFailure,omitempty"`
}

// After returns how long a workflow that ended in a phase is kept, if there is a limit.
// As in Argo, SecondsAfterFailure does not cover the phase Error.
func (s *TTLStrategy) After(phase Phase) (ttl time.Duration, limited bool) {
	if s == nil || !phase.Finished() {
		return 0, false
	}
	seconds := s.SecondsAfterCompletion
	switch {
	case phase == Succeeded && s.SecondsAfterSuccess != nil:
		seconds = s.SecondsAfterSuccess
	case phase == Failed && s.SecondsAfterFailure != nil:
		seconds = s.SecondsAfterFailure
	}
	if seconds == nil {
		return 0, false
	}
	return time.Duration(*seconds) * time.Second, true
}

// VolumeClaimGC says when a workflow's volume claims are deleted.
type VolumeClaimGC struct {
	Strategy string `json:"strategy,omitempty"`
}

// The values of VolumeClaimGC.Strategy. The default keeps a failed workflow's claims for a retry.
const (
	VolumeClaimGCOnSuccess    = "OnWorkflowSuccess"
	VolumeClaimGCOnCompletion = "OnWorkflowCompletion"
)

// Deletes reports whether a workflow in that phase is done with its claims. The receiver may be nil.
func (gc *VolumeClaimGC) Deletes(phase Phase) bool {
	return phase == Succeeded || phase.Finished() && gc != nil && gc.Strategy == VolumeClaimGCOnCompletion
}

// ArtifactGC says when an artifact is deleted.
type ArtifactGC struct {
	Strategy           string    `json:"strategy,omitempty"`
	PodMetadata        *Metadata `json:"podMetadata,omitempty"`
	ServiceAccountName string    `json:"serviceAccountName,omitempty"`
}

// WorkflowArtifactGC is the default for all of a workflow's artifacts.
type WorkflowArtifactGC struct {
	ArtifactGC `json:",inline"`

	ForceFinalizerRemoval bool   `json:"forceFinalizerRemoval,omitempty"`
	PodSpecPatch          string `json:"podSpecPatch,omitempty"`
}

// The values of ArtifactGC.Strategy.
const (
	ArtifactGCOnCompletion = "OnWorkflowCompletion"
	ArtifactGCOnDeletion   = "OnWorkflowDeletion"
	ArtifactGCNever        = "Never"
)

// ArtifactGCFinalizer keeps a workflow until the artifacts that are to be collected are gone.
const ArtifactGCFinalizer = argoPrefix + "artifact-gc"
