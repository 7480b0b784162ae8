package engine

import (
	"slices"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/annotated"
	"github.com/tiphys-io/tiphys/workflow/validate"
)

// hold keeps our finalizers in step with the annotations, and says when a deleted workflow may go.
func (p *pass) hold() {
	status := &p.wf.Status
	p.noteDrains()
	switch {
	case p.deleting():
		p.holdDeleted()
	case status.Phase == "" || status.Phase == workflow.Pending:
	case p.refusedAtStart() && wantsCleanup(p.wf): // nothing ran, and the cleanup could not either
	default:
		p.holdForPods()
		p.holdForCleanup()
	}
}

// holdForPods makes a deletion wait for the steps that shut down safely, and for the pods of a workflow
// that holds a lock. Its status is the only record of that lock, so it must outlast the processes.
func (p *pass) holdForPods() {
	hasPods := p.activePods+p.servingPods > 0
	switch {
	case p.wf.Status.Phase == workflow.Running && p.waitsForShutdown():
		p.setFinalizer(workflow.ShutdownFinalizer, true)
		p.budget = true
	case hasPods && len(p.lockHolders()) > 0:
		p.setFinalizer(workflow.ShutdownFinalizer, true)
	case !hasPods && slices.Contains(p.wf.Finalizers, workflow.ShutdownFinalizer) && !p.waitsForShutdown():
		p.setFinalizer(workflow.ShutdownFinalizer, false)
	}
}

// waitsForShutdown reports whether any step may shut down safely, be its template the workflow's own or a resource's.
func (p *pass) waitsForShutdown() bool {
	for _, template := range p.wf.Status.StoredTemplates {
		if annotated.WaitsForShutdown(&workflow.Spec{Templates: []workflow.Template{template}}) {
			return true
		}
	}
	return annotated.WaitsForShutdown(&p.wf.Spec)
}

func (p *pass) refusedAtStart() bool {
	status := &p.wf.Status
	return status.FindCondition(workflow.ConditionSpecError) != nil ||
		status.Phase.Finished() && len(p.nodes) == 0 && p.wf.Annotations[workflow.AnnotationRun] == ""
}

func (p *pass) holdForCleanup() {
	wanted, problem := wantsCleanup(p.wf), ""
	if wanted && !p.starting && !slices.Contains(p.wf.Finalizers, workflow.OnDeleteFinalizer) {
		if problems := validate.Workflow(p.wf); problems != nil { // the annotation came after the start
			wanted, problem = false, "no cleanup will run on deletion: "+problems.Error()
		}
	}
	p.noteCondition(workflow.ConditionCleanupFailed, problem)
	if p.setFinalizer(workflow.OnDeleteFinalizer, wanted); wanted {
		p.clone = p.originals()
	}
}

func (p *pass) holdDeleted() {
	if p.cleanupDue() {
		return
	}
	ended := p.endCleanup() // it may have been given up, or its annotation removed
	p.noteCondition(workflow.ConditionCleanupPending, "")
	p.letGo = ended && workflow.HasFinalizer(&p.wf.ObjectMeta) && p.wf.Status.Phase.Finished() && p.heldByFailedDrain() == ""
}

func (p *pass) setFinalizer(finalizer string, present bool) {
	switch has := slices.Contains(p.wf.Finalizers, finalizer); {
	case has == present:
		return
	case present:
		p.wf.Finalizers = append(slices.Clip(p.wf.Finalizers), finalizer)
	default:
		p.wf.Finalizers = slices.DeleteFunc(slices.Clone(p.wf.Finalizers), func(f string) bool { return f == finalizer })
	}
	p.changed(Advanced)
}
