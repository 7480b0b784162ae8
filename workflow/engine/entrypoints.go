package engine

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/steppod"
)

// RegistryUnavailable is the Err of an Entrypoint whose lookup failed for a retryable cause, such as a rate limit.
type RegistryUnavailable struct {
	Need EntrypointNeed
	Err  error
	// RetryAt is when the registry may be asked again.
	RetryAt time.Time
}

func (e *RegistryUnavailable) Error() string { return e.Err.Error() }

func (e *RegistryUnavailable) Unwrap() error { return e.Err }

// waitForEntrypoint keeps a node Pending, and returns true, if all that its pod lacks is an answer from a registry.
func (p *pass) waitForEntrypoint(id string, buildErr error) bool {
	if need, ok := errors.AsType[*steppod.NeedEntrypoint](buildErr); ok {
		p.needEntrypoint(EntrypointNeed(*need))
		p.waiting = true
		return true
	}
	failure, ok := errors.AsType[*RegistryUnavailable](buildErr)
	if !ok {
		return false
	}
	message := fmt.Sprintf("waiting for the registry to give the entrypoint of image %q, as the container has no command: %v",
		failure.Need.Image, failure.Err)
	p.setPhase(id, workflow.Pending, clip(message))
	if p.due(failure.RetryAt) {
		p.needEntrypoint(failure.Need)
	}
	p.waiting = true
	return true
}

func (p *pass) needEntrypoint(need EntrypointNeed) {
	if !slices.ContainsFunc(p.needs.Entrypoints, func(n EntrypointNeed) bool { return n.Image == need.Image }) {
		p.needs.Entrypoints = append(p.needs.Entrypoints, need)
	}
}
