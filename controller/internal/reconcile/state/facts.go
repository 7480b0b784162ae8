package state

import (
	"maps"

	"github.com/tiphys-io/tiphys/workflow/engine/facts"
	"github.com/tiphys-io/tiphys/workflow/engine/reference"
)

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

// Stored drops the facts that a write has put in the status. An entrypoint that was not found is looked up again.
func (f *Facts) Stored() {
	f.Logs = nil
	maps.DeleteFunc(f.Entrypoints, func(_ string, e facts.Entrypoint) bool { return e.Err != nil })
}

// EndRun drops all that is about one run, since the next reuses the names of its pods.
func (f *Facts) EndRun() {
	f.Facts = facts.Facts{OfRun: facts.OfRun{Entrypoints: f.Entrypoints, Templates: f.Templates}}
}
