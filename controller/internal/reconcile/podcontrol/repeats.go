package podcontrol

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tiphys-io/tiphys/controller/internal/createguard"
	"github.com/tiphys-io/tiphys/internal/base/lazymap"
	"github.com/tiphys-io/tiphys/internal/kube/apicall"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine"
)

// A create is a repeat if the result of an earlier one for the same pod is unknown.
// Package createguard says what follows from that.

// NoteInherited marks the pods that an earlier leader may have been creating: those of Pending nodes which this process did not
// store. It does so until the version is verified, since the last leader may have stored more than this version has.
func (p *Pods) NoteInherited(verified bool) {
	m := p.memory
	wf := p.Version.Workflow
	if m.inherited {
		return
	}
	m.inherited = verified
	m.inheritedUntil = cmp.Or(m.inheritedUntil, time.Now().Add(p.Guard.Window))
	for _, node := range wf.Status.Nodes {
		if !node.Type.HasPod() || node.InAgent() || !awaitsPod(node) {
			continue
		}
		name := workflow.PodName(&wf.ObjectMeta, node)
		if pod := p.Input.Pods[name]; pod == nil || !p.owns(pod) || p.replaced(pod) {
			lazymap.Set(&m.mayLand, name, m.inheritedUntil)
		}
	}
}

// awaitsPod reports whether a stored node allows its pod to be created. One that waits for a lock is Pending too.
func awaitsPod(node *workflow.Node) bool {
	return node != nil && node.Phase == workflow.Pending && node.Synchronization == nil && !node.StartedAt.IsZero()
}

// createGuarded is createAll for pods of which some may be repeats.
func (p *Pods) createGuarded(ctx context.Context, pods []*corev1.Pod) []createOutcome {
	m := p.memory
	var repeated []createguard.Pod
	for _, pod := range pods {
		if _, mayLand := m.mayLand[pod.Name]; mayLand {
			repeated = append(repeated, createguard.Pod{Owner: p.UID, Name: pod.Name})
		}
	}
	if len(repeated) > 0 {
		end := p.Guard.Begin(repeated)
		defer end()
		if err := p.prepareRepeats(ctx); err != nil {
			outcomes := make([]createOutcome, len(pods))
			outcomes[0] = retryableFailure(err)
			return outcomes
		}
	}
	outcomes := p.createAll(ctx, pods)
	landsBy := time.Now().Add(p.Guard.Window)
	for i, outcome := range outcomes {
		name := pods[i].Name
		if outcome.nothingEarlier {
			delete(m.mayLand, name)
		}
		_, repeat := m.mayLand[name]
		if outcome.mayLand {
			lazymap.Set(&m.mayLand, name, landsBy)
		}
		if repeat && outcome.sent {
			p.Guard.Keep(createguard.Pod{Owner: p.UID, Name: name}, m.mayLand[name])
		}
	}
	return outcomes
}

// prepareRepeats tells the next leader of the repeats, and makes sure that none of their pods has come and gone already.
func (p *Pods) prepareRepeats(ctx context.Context) error {
	deadline, _ := ctx.Deadline() // every reconcile has one
	err := p.Guard.Record(ctx, p.UID, deadline)
	if apicall.Denied(err) || apierrors.IsNotFound(err) {
		// No step should wait for ever for what matters only after a crash.
		p.Log().WithError(err).Warn("Cannot tell the next leader that a pod's create is repeated")
	} else if err != nil {
		return fmt.Errorf("preparing to create the pod again: %w", err)
	}
	// The pods have been kept since before this read. If the workflow has not changed, nothing had a reason to release one earlier.
	live, err := p.Client.GetMeta(ctx, p.Name)
	if err != nil {
		return fmt.Errorf("reading the workflow before creating its pod again: %w", err)
	}
	if live.ResourceVersion != p.Version.Object.ResourceVersion {
		return errors.New("the workflow changed while its pod was being created")
	}
	return nil
}

// findEarlier returns the pod that an earlier create has made, or nil. Creating it again would
// not always tell, since admission comes first: a quota that the pod has filled says "forbidden".
func (p *Pods) findEarlier(ctx context.Context, name string) (*corev1.Pod, error) {
	pod, err := p.Core.Pods(p.Name.Namespace).Get(ctx, name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("looking for a pod that may have been created: %w", err)
	case !p.owns(pod) || p.replaced(pod):
		return nil, nil
	}
	return pod, nil
}

// EndedInDoubt names the pods whose nodes a result ends as if they had none, although a create may have made one or still may.
func (p *Pods) EndedInDoubt(result *engine.Result) (names []string) {
	if len(p.memory.mayLand) == 0 {
		return nil
	}
	for _, transition := range result.Transitions {
		node := transition.Node
		if !node.Type.HasPod() || !node.Phase.Finished() {
			continue
		}
		name := workflow.PodName(&result.Workflow.ObjectMeta, node)
		if _, mayLand := p.memory.mayLand[name]; mayLand && !p.Facts.Created[name] {
			names = append(names, name)
		}
	}
	return names
}

// FindLate reads each of those pods live once no create of it can land any more, and returns those that are still in doubt.
func (p *Pods) FindLate(ctx context.Context, names []string) (inDoubt sets.Set[string], err error) {
	inDoubt = sets.New(names...)
	for _, name := range names {
		if left := time.Until(p.memory.mayLand[name]); left > 0 {
			p.RetryAt(p.Input.Now.Add(left))
			continue
		}
		pod, err := p.findEarlier(ctx, name)
		if err != nil {
			return inDoubt, err
		}
		inDoubt.Delete(name)
		delete(p.memory.mayLand, name)
		if pod != nil {
			engine.TrimPod(pod)
			p.view.override(name, pod)
			lazymap.Set(&p.Facts.Created, name, true)
			p.RetryAt(p.Input.Now.Add(pollInterval))
		}
	}
	return inDoubt, nil
}
