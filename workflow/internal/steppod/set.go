package steppod

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

// MaxMembers leaves each container's termination message room for a report and a few words.
const MaxMembers = 100

func (b *builder) addMembers() error {
	set, err := expand("containerSet", b.Template.ContainerSet, b.Scope)
	if err != nil {
		return err
	}
	if n := len(set.Containers); n == 0 || n > MaxMembers {
		return fmt.Errorf("containerSet.containers: there are %d, and there may be from 1 to %d", n, MaxMembers)
	}
	for i := range set.Containers {
		container := set.Containers[i].Container
		if err := b.checkName(fmt.Sprintf("containerSet.containers[%d]", i), container.Name, ReservedNames); err != nil {
			return err
		}
		container.VolumeMounts = mirror(container.VolumeMounts, set.VolumeMounts)
		if err := b.addMainContainer(container); err != nil {
			return err
		}
		b.layout.Members = append(b.layout.Members, member{Name: container.Name, After: set.Containers[i].Dependencies})
	}
	// A dependency that cannot be met would keep its container waiting for ever.
	for _, m := range b.layout.Members {
		before := b.layout.before(m.Name)
		if slices.Contains(before, m.Name) {
			return fmt.Errorf("containerSet: container %q depends on itself, directly or through others", m.Name)
		}
		if i := slices.IndexFunc(m.After, func(name string) bool { return b.container(name) == nil }); i >= 0 {
			return fmt.Errorf("containerSet: container %q depends on %q, which is not in the set", m.Name, m.After[i])
		}
	}
	b.pod.Annotations[annotationDefaultContainer] = b.main().Name
	return nil
}

// before returns all the members that one waits for, directly or not.
func (l layout) before(name string) []string {
	var found []string
	for queue := []string{name}; len(queue) > 0; queue = queue[1:] {
		for _, dependency := range l.after(queue[0]) {
			if !slices.Contains(found, dependency) {
				found, queue = append(found, dependency), append(queue, dependency)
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
func (b *builder) memberRetries() (attempts int, delay time.Duration, err error) {
	var strategy *workflow.ContainerSetRetry
	if len(b.layout.Members) > 0 {
		strategy = b.Template.ContainerSet.RetryStrategy
	}
	if strategy == nil || strategy.Retries == nil {
		return 0, 0, nil
	}
	retries, retriesErr := tmpl.Expand(strategy.Retries.String(), b.Scope)
	duration, durationErr := tmpl.Expand(strategy.Duration, b.Scope)
	if err := errors.Join(retriesErr, durationErr); err != nil {
		return 0, 0, fmt.Errorf("containerSet.retryStrategy: %w", err)
	}
	if attempts, err = strconv.Atoi(strings.TrimSpace(retries)); err != nil || attempts < 0 {
		return 0, 0, fmt.Errorf("containerSet.retryStrategy.retries: %.64q is not a whole number", retries)
	}
	if duration == "" {
		return attempts, 0, nil
	}
	if delay, err = time.ParseDuration(duration); err != nil || delay < 0 {
		return 0, 0, fmt.Errorf("containerSet.retryStrategy.duration: %.64q is not a duration such as 30s", duration)
	}
	return attempts, delay, nil
}
