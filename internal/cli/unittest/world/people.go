package world

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/internal/cli/manifestfile"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/clientedit"
	"github.com/tiphys-io/tiphys/workflow/engine"
	"github.com/tiphys-io/tiphys/workflow/wait"
)

// An Action is what a person does to the whole workflow, some time after its creation.
type Action struct {
	manifestfile.Place
	// Verb is one of Verbs.
	Verb  string
	After time.Duration
}

const verbDelete = "delete"

var edits = map[string]func(wf *workflow.Workflow, now time.Time){
	"stop":      func(wf *workflow.Workflow, _ time.Time) { wf.Spec.Shutdown = workflow.ShutdownStop },
	"terminate": func(wf *workflow.Workflow, _ time.Time) { wf.Spec.Shutdown = workflow.ShutdownTerminate },
	"suspend":   func(wf *workflow.Workflow, _ time.Time) { wf.Spec.Suspend = new(true) },
	"resume": func(wf *workflow.Workflow, _ time.Time) {
		wf.Spec.Suspend = nil
		delete(wf.Annotations, workflow.AnnotationSuspended)
	},
	verbDelete: func(wf *workflow.Workflow, now time.Time) { wf.DeletionTimestamp = new(metav1.NewTime(now)) },
}

// Verbs returns the names of the actions, which are those of their commands.
func Verbs() []string { return slices.Sorted(maps.Keys(edits)) }

func (w *world) planActions() {
	for _, action := range w.Actions {
		w.agenda = append(w.agenda, event{at: w.in.Now.Add(action.After), happen: func() { w.act(action) }})
	}
}

func (w *world) act(action Action) {
	wf := w.in.Workflow.DeepCopy()
	finished := wf.Status.Phase.Finished()
	switch {
	case finished && action.Verb != verbDelete:
		w.fail(action.Problem("the workflow had ended after %s, before it was time to %s it; a step takes no time unless its stub has takes",
			wf.Status.FinishedAt.Sub(w.Start), action.Verb))
	case action.Verb == verbDelete && !workflow.HasFinalizer(&wf.ObjectMeta):
		w.gone = true
		if !finished {
			w.in.Workflow = engine.EndDeleted(wf, w.in.Now)
		}
	default:
		edits[action.Verb](wf, w.in.Now)
		w.in.Workflow = wf
	}
}

// awaitDecision plans the approval of a suspend step, if the case has one.
func (w *world) awaitDecision(work *Work) {
	decision := w.Approvals.For(w.in.Workflow, work.Node)
	if decision == nil {
		if wait.Pause(w.in.Workflow, work.Node) == "" && work.Phase == workflow.Running {
			w.note(fmt.Sprintf("nobody approved step %[1]s; to do so, write %[1]s: approve under approvals", work.ShortName()))
		}
		return
	}
	w.after(decision.After, work, func() {
		next, err := clientedit.Decide(w.in.Workflow, []string{work.ID}, decision.Edit(), w.in.Now)
		if missing, ok := errors.AsType[clientedit.MissingOutput](err); ok {
			err = fmt.Errorf("step %s needs a value; write {outputs: {%s: VALUE}}", work.ShortName(), missing.Output)
		}
		if err != nil {
			w.fail(decision.Problem("%v", err))
			return
		}
		w.in.Workflow, work.Ended = next, w.round
	})
}
