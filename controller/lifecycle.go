package controller

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tiphys-io/tiphys/controller/internal/detached"
	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/internal/apicall"
	"github.com/tiphys-io/tiphys/internal/lazymap"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine"
)

// budgetKey stands for the disruption budget among the things that a workflow has had prepared.
var budgetKey = engine.Reference{}

func (p *pass) owner() detached.Owner { return detached.Owner{Name: p.name, UID: p.memory.uid} }

// prepare makes what the workflow's end will need. It comes before the write,
// so that whoever sees the finalizer can count on the clones.
func (p *pass) prepare(ctx context.Context, result *engine.Result) error {
	m := p.memory
	if len(result.Clone) == 0 && !result.Budget {
		m.prepared = nil // the keeper removes it, so it must be made again if it is wanted again
		return nil
	}
	var errs []error
	ensure := func(key engine.Reference, reason, consequence string, create func() error) {
		if m.prepared[key] {
			return
		}
		err := create()
		if err != nil && !apicall.Denied(err) {
			errs = append(errs, err)
			return
		}
		lazymap.Set(&m.prepared, key, true)
		if err != nil {
			p.warn(result.Workflow, reason, consequence+": "+err.Error())
		}
	}
	for key := range m.prepared {
		if key != budgetKey && !slices.Contains(result.Clone, key) {
			delete(m.prepared, key)
		}
	}
	for _, original := range result.Clone {
		consequence := fmt.Sprintf("the cleanup will use %s %q itself, which must outlive the workflow (cloning needs manifests/overlays/on-delete)",
			original.Kind, original.Name)
		ensure(original, "CloneFailed", consequence, func() error { return p.keeper.EnsureClone(ctx, p.owner(), original) })
	}
	if result.Budget {
		ensure(budgetKey, "BudgetFailed", "steps that shut down safely are not protected from eviction",
			func() error { return p.keeper.EnsureBudget(ctx, p.owner()) })
	}
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("preparing for the workflow's end: %w", err)
	}
	return nil
}

// runCommands starts the commands that the stored status tells of.
func (p *pass) runCommands(result *engine.Result) {
	wanted := slices.DeleteFunc(result.Exec, func(exec engine.Exec) bool {
		node := p.version.Workflow.Status.Nodes[exec.NodeID]
		return node == nil || node.Phase != workflow.Running || node.Message == "" && !exec.Poll
	})
	p.execs.Sync(p.name, p.memory.uid, wanted)
	p.incomplete = p.incomplete || len(wanted) > 0 // a result is no change of any cached input
}

// windUp carries out the last actions of a result that is stored.
func (p *pass) windUp(ctx context.Context, result *engine.Result) error {
	for _, deletion := range result.Delete {
		if err := p.keeper.RemovePod(ctx, p.owner(), deletion.Pod, deletion.Kill); err != nil {
			return err
		}
	}
	if !result.LetGo {
		return nil
	}
	if err := p.keeper.RemoveAll(ctx, p.owner(), false); err != nil {
		// The keeper tries again once the workflow has gone. This must not be what wedges a namespace.
		p.log().WithError(err).Warn("Cannot remove all that is detached from the workflow yet")
	}
	_, err := p.letGo(ctx, p.version.Object)
	return err
}

// force lets a workflow go without a look at its spec or status, which may be what holds it up.
func (p *pass) force(ctx context.Context, obj *stored.Object) error {
	p.execs.Sync(p.name, p.memory.uid, nil)
	// Once the workflow has gone nothing would say that its pods are to be killed, so this must succeed first.
	if err := p.keeper.RemoveAll(ctx, p.owner(), true); err != nil && !apicall.Denied(err) {
		return err
	}
	done, err := p.letGo(ctx, obj)
	if done {
		p.warn(&workflow.Workflow{ObjectMeta: obj.ObjectMeta}, "ForceDeleted", "deleted by force, without waiting for any shutdown or cleanup")
	}
	return err
}

// windUpUnreadable is for a workflow that has been ended because its status cannot be decoded. If it is
// deleted, its cleanup cannot run. It waits for a person to mend or force it, but not at a namespace's expense.
func (p *pass) windUpUnreadable(ctx context.Context, obj *stored.Object) error {
	if obj.DeletionTimestamp == nil {
		return nil
	}
	_, owesCleanup := obj.Annotations[workflow.AnnotationOnDelete]
	if owesCleanup = owesCleanup && slices.Contains(obj.Finalizers, workflow.OnDeleteFinalizer); owesCleanup {
		if _, err := p.fetchNamespace(ctx); err != nil {
			return err
		}
		if p.memory.facts.Namespace != engine.NamespaceTerminating {
			p.poll(true)
			return nil
		}
	}
	done, err := p.letGo(ctx, obj) // the keeper removes what is detached
	if done && owesCleanup {
		p.warn(p.version.Workflow, string(workflow.ConditionCleanupAbandoned), "the namespace is being deleted, and the workflow has an invalid "+p.version.StatusErr.Error())
	}
	return err
}

// letGo removes our finalizers from that very version of the workflow.
func (p *pass) letGo(ctx context.Context, obj *stored.Object) (done bool, err error) {
	next := *obj
	next.Finalizers = slices.DeleteFunc(slices.Clone(obj.Finalizers), func(finalizer string) bool {
		return finalizer == workflow.OnDeleteFinalizer || finalizer == workflow.ShutdownFinalizer
	})
	switch err := p.client.Update(ctx, &stored.Version{Object: &next, Workflow: &workflow.Workflow{}}); {
	case apierrors.IsNotFound(err):
		return false, nil
	case apierrors.IsConflict(err):
		p.memory.doubted = true
		p.retryAt(p.clock.Now())
		return false, nil
	case err != nil:
		p.reportDenial(obj.Meta(), "removing the finalizers", err)
		return false, fmt.Errorf("removing the workflow's finalizers: %w", err)
	}
	p.memory.released = true
	return true, nil
}

// withClones points a cleanup's pod at the clones. Other pods are returned as they are.
func (p *pass) withClones(ctx context.Context, pod *corev1.Pod) (*corev1.Pod, error) {
	if pod.Labels[workflow.LabelDetached] != workflow.DetachedForCleanup {
		return pod, nil
	}
	return p.keeper.Redirect(ctx, p.owner(), pod)
}
