// Package state holds what the parts of a reconcile share, and decides how long each fact is kept.
package state

import (
	"time"

	"github.com/sirupsen/logrus"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/controller/internal/detached"
	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/workflow/engine"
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
