package steppod

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

// MaxMembers leaves each container's termination message room for a report and a few words.
const MaxMembers = 100

func (b *builder) addMembers() {
	set := expand(b, "containerSet", b.Template.ContainerSet, b.Scope)
	if n := len(set.Containers); n == 0 || n > MaxMembers {
		b.failf("containerSet.containers: there are %d, and there may be from 1 to %d", n, MaxMembers)
		return
	}
	for i, c := range set.Containers {
		b.checkName(fmt.Sprintf("containerSet.containers[%d]", i), c.Name, ReservedNames)
		c.VolumeMounts = mirror(c.VolumeMounts, set.VolumeMounts...)
		b.addMainContainer(c.Name, c.Container)
		b.layout.Members = append(b.layout.Members, member{Name: c.Name, After: c.Dependencies})
	}
	if b.err != nil {
		return
	}
	// A dependency that cannot be met would keep its container waiting for ever.
	for _, m := range b.layout.Members {
		if slices.Contains(b.layout.before(m.Name), m.Name) {
			b.failf("containerSet: container %q depends on itself, directly or through others", m.Name)
			return
		}
		if i := slices.IndexFunc(m.After, func(name string) bool { return b.container(name) == nil }); i >= 0 {
			b.failf("containerSet: container %q depends on %q, which is not in the set", m.Name, m.After[i])
			return
		}
	}
	b.pod.Annotations[annotationDefaultContainer] = b.main().Name
}

// before returns all the members that one waits for, directly or not.
func (l layout) before(name string) []string {
	var found []string
	for queue := []string{name}; len(queue) > 0; queue = queue[1:] {
		for _, dependency := range l.after(queue[0]) {
			if !slices.Contains(found, dependency) {
				found = append(found, dependency)
				queue = append(queue, dependency)
			}
		}
	}
	return found
}

func (l layout) after(name string) []string {
	if i := slices.IndexFunc(l.Members, func(m member) bool { return m.Name == name }); i >= 0 {
		return l.Members[i].After
	}
	return nil
}

// memberRetries returns how often a member's command may run, and the pause in between.
// As in Argo, "retries" counts the first run too.
func (b *builder) memberRetries() (attempts int, delay time.Duration) {
	const field = "containerSet.retryStrategy"
	if len(b.layout.Members) == 0 {
		return 0, 0
	}
	strategy := b.Template.ContainerSet.RetryStrategy
	if strategy == nil || strategy.Retries == nil {
		return 0, 0
	}
	retries, retriesErr := tmpl.Expand(strategy.Retries.String(), b.Scope)
	duration, durationErr := tmpl.Expand(strategy.Duration, b.Scope)
	b.checkField(field, errors.Join(retriesErr, durationErr))
	attempts, err := strconv.Atoi(strings.TrimSpace(retries))
	if err != nil || attempts < 0 {
		b.failf("%s.retries: %.64q is not a whole number", field, retries)
	}
	delay, err = time.ParseDuration(cmp.Or(duration, "0"))
	if err != nil || delay < 0 {
		b.failf("%s.duration: %.64q is not a duration such as 30s", field, duration)
	}
	return attempts, delay
}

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
