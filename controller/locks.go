package controller

import (
	"context"
	"errors"

	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/workflow/engine"
)

// locker is what a pass sees of locks and admission. addLocks fills it in.
type locker struct{}

func (c *Controller) addLocks() error { return nil }

// limited reports whether a workflow of that namespace needs a grant to start.
func (l *locker) limited(string) bool { return false }

// wakes changes whenever the workflow is woken for a lock, which changes no cached input.
func (l *locker) wakes(cache.ObjectName) uint64 { return 0 }

// answer answers the result's Needs.Claims. The workflow is woken for any that it leaves out.
func (l *locker) answer(_ context.Context, _ *stored.Version, result *engine.Result) (map[string]engine.Grant, error) {
	grants := map[string]engine.Grant{}
	for _, claim := range result.Needs.Claims {
		grants[claim.NodeID] = engine.Grant{Err: errors.New("locks are not supported")}
	}
	return grants, nil
}

// settle is told what is stored and what the pass has decided, whether or not that could be written.
func (l *locker) settle(*stored.Version, *engine.Result) {}

// forget gives back all that a workflow holds or waits for.
func (l *locker) forget(cache.ObjectName) {}
