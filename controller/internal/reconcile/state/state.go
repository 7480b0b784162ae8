// Package state holds what the parts of a reconcile share, and decides how long each fact is kept.
package state

import (
	"maps"
	"time"

	"github.com/sirupsen/logrus"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/controller/internal/detached"
	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
	"github.com/tiphys-io/tiphys/workflow/engine/reference"
)

// Reconcile is one run of the controller on one workflow.
type Reconcile struct {
	Name cache.ObjectName
	UID  types.UID
	// Version is what is stored, as far as we know.
	Version *stored.Version
	Input   engine.Input
	// Facts are shared with the workflow's other reconciles.
	Facts *Facts
	// Wake is when the next reconcile is due, or zero.
	Wake time.Time
	// Incomplete is set if the same inputs could give the next reconcile something to do.
	Incomplete bool
	Logger     logrus.FieldLogger
}

// WakeAt asks for a reconcile no later than that, unless it is zero.
func (r *Reconcile) WakeAt(at time.Time) {
	if !at.IsZero() && (r.Wake.IsZero() || at.Before(r.Wake)) {
		r.Wake = at
	}
}

// RetryAt asks for another reconcile, which is not skipped even if no input changes.
func (r *Reconcile) RetryAt(at time.Time) {
	r.Incomplete = true
	r.WakeAt(at)
}

// Owner identifies the workflow to the objects that have no owner reference.
func (r *Reconcile) Owner() detached.Owner { return detached.Owner{Name: r.Name, UID: r.UID} }

// Log names the workflow in each line.
func (r *Reconcile) Log() logrus.FieldLogger {
	return r.Logger.WithFields(logrus.Fields{"namespace": r.Name.Namespace, "workflow": r.Name.Name})
}

// Facts are what the engine has been told about one workflow. Each method ends one lifetime, the shortest first.
// A fact that none of the first three names is kept for the run.
type Facts struct{ facts.Facts }

// EndReconcile drops the facts that are read afresh for each reconcile.
func (f *Facts) EndReconcile() {
	f.OfReconcile = facts.OfReconcile{}
	maps.DeleteFunc(f.Packages, func(_ string, p facts.Package) bool { return p.Version == "" })
	maps.DeleteFunc(f.Provided, func(_ reference.Object, err *facts.CreateError) bool { return err != nil && !err.Permanent })
}

// EndLookups drops the templates once the engine asks for no more. A reconcile that
// runs out of rounds keeps them, so that the next gets further along a chain of references.
func (f *Facts) EndLookups() { f.Templates = nil }

// Stored drops the facts that a write has put in the status. An entrypoint that was not found is looked up again,
// and an agent pod that was refused is tried again for the next step.
func (f *Facts) Stored(workflowName string) {
	if agent := workflow.AgentPodName(workflowName); len(f.CreateErrors) > 0 && f.CreateErrors[agent].Permanent {
		delete(f.CreateErrors, agent)
	}
	f.Logs = nil
	maps.DeleteFunc(f.Entrypoints, func(_ string, e facts.Entrypoint) bool { return e.Err != nil })
}

// EndRun drops all that is about one run, since the next reuses the names of its pods.
func (f *Facts) EndRun() {
	f.OfRun = facts.OfRun{Entrypoints: f.Entrypoints, Templates: f.Templates}
}
