package teardown

import (
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/draft"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/podnode"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/state"
	"github.com/tiphys-io/tiphys/workflow/internal/annotated"
	"github.com/tiphys-io/tiphys/workflow/validate"
	"github.com/tiphys-io/tiphys/workflow/wait"
)

// SyncFinalizers adds or removes the shutdown and on-delete finalizers. For a
// deleted workflow it asks for all to be removed, or returns what that waits for.
func SyncFinalizers(s *state.State) wait.For {
	switch wf := s.Workflow; {
	case wf.Deleting():
		return finishDeletion(s)
	case wf.Status.Phase == "" || wf.Status.Phase == workflow.Pending:
	case annotated.WantsCleanup(wf.Annotations) && (wf.RefusedAtStart() || wf.KeptFromStarting()): // nothing ran
	default:
		syncShutdownFinalizer(s)
		syncOnDeleteFinalizer(s)
	}
	return wait.For{}
}

// syncShutdownFinalizer makes a deletion wait for the steps that shut down safely, and for the pods of a
// workflow that holds a lock. Its status is the only record of that lock, so it must outlast the processes.
func syncShutdownFinalizer(s *state.State) {
	wf := s.Workflow
	hasPods := wf.Nodes.Count.Pods() > 0
	switch {
	case wf.Status.Phase == workflow.Running && shutsDownSafely(wf):
		wf.SetFinalizer(workflow.ShutdownFinalizer, true)
		s.Before.ProtectPods = true
	case hasPods && len(s.Locks.Holders()) > 0:
		wf.SetFinalizer(workflow.ShutdownFinalizer, true)
	case !hasPods && wf.HasFinalizer(workflow.ShutdownFinalizer) && !shutsDownSafely(wf):
		wf.SetFinalizer(workflow.ShutdownFinalizer, false)
	}
}

// shutsDownSafely reports whether any step may, be its template the workflow's own or a resource's.
func shutsDownSafely(wf *draft.Draft) bool {
	for _, template := range wf.Status.StoredTemplates {
		if annotated.WaitsForShutdown(&workflow.Spec{Templates: []workflow.Template{template}}) {
			return true
		}
	}
	return annotated.WaitsForShutdown(&wf.Spec)
}

func syncOnDeleteFinalizer(s *state.State) {
	wf := s.Workflow
	wanted := annotated.WantsCleanup(wf.Annotations)
	problem := ""
	if wanted && !wf.Starting && !wf.HasFinalizer(workflow.OnDeleteFinalizer) { // the annotation came after the start
		if problems := validate.Review(wf.Workflow, nil, nil).Problems; problems != nil {
			wanted = false
			problem = "no cleanup will run on deletion: " + problems.Error()
		}
	}
	wf.SetCondition(workflow.ConditionCleanupFailed, problem)
	wf.SetFinalizer(workflow.OnDeleteFinalizer, wanted)
	if wanted {
		s.Before.Clone = objectsOfCleanup(s)
	}
}

func finishDeletion(s *state.State) wait.For {
	wf := s.Workflow
	if CleanupIsDue(wf) {
		return wait.For{}
	}
	waits := stopCleanup(s) // it may have been given up, or its annotation removed
	wf.SetCondition(workflow.ConditionCleanupPending, "")
	if waits.Any() || !workflow.HasFinalizer(&wf.ObjectMeta) || !wf.Status.Phase.Finished() {
		return waits
	}
	_, waits = podnode.AwaitInspection(s)
	s.After.RemoveFinalizers = !waits.Any()
	return waits
}

// AwaitArchive has a workflow that is to be archived wait for that, from its first status until the write that ends it.
// Whoever stores the record then removes the finalizer.
func AwaitArchive(s *state.State) {
	wf := s.Workflow
	if wf.Stored.Status.Phase.Finished() && wf.Stored.Labels[workflow.LabelCompleted] == "true" {
		return
	}
	wanted := s.Settings.Archives(wf.Labels)
	if !wf.Deleting() { // else the API server takes no new one
		wf.SetFinalizer(workflow.ArchiveFinalizer, wanted)
	}
	if wanted && s.Settings.LabelsArchived && wf.Status.Phase.Finished() {
		wf.SetLabel(workflow.LabelArchiving, workflow.ArchivingPending)
	}
}
