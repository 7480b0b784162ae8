package workflow

import "time"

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
