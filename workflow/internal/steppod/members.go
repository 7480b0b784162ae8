package steppod

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
	"github.com/tiphys-io/tiphys/workflow"
)

// members returns how far each container of a set has come. None outlasts the step.
func (f *facts) members(step *Outcome) map[string]Member {
	if len(f.layout.Members) == 0 {
		return nil
	}
	members := make(map[string]Member, len(f.layout.Members))
	for _, m := range f.layout.Members {
		switch state := stateOf(f.pod, m.Name); {
		case state.Terminated != nil:
			members[m.Name] = endedMember(m.Name, state.Terminated)
		case step.Phase.Finished():
			members[m.Name] = Member{Phase: step.Phase, Message: step.Message, FinishedAt: step.FinishedAt}
		case f.working(m.Name):
			members[m.Name] = Member{Phase: workflow.Running}
		default:
			members[m.Name] = Member{Phase: workflow.Pending}
		}
	}
	return members
}

// working reports whether a main container runs and is past waiting for its dependencies.
func (f *facts) working(name string) bool {
	return stateOf(f.pod, name).Running != nil && !slices.ContainsFunc(f.layout.after(name), func(dependency string) bool {
		end := stateOf(f.pod, dependency).Terminated
		return end == nil || end.ExitCode != 0
	})
}

func endedMember(name string, end *corev1.ContainerStateTerminated) Member {
	m := Member{Phase: workflow.Succeeded}
	if isSet(end.FinishedAt) {
		m.FinishedAt = end.FinishedAt.Time
	}
	if end.ExitCode != 0 {
		m.Phase, m.Message = workflow.Failed, describeExit(name, end)
	}
	if end.ExitCode == execapi.ExitSkipped {
		m.Phase = workflow.Error
	}
	return m
}
