package controller

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/controller/internal/repeats"
	"github.com/tiphys-io/tiphys/internal/apicall"
	"github.com/tiphys-io/tiphys/internal/lazymap"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine"
)

// A create is a repeat if the result of an earlier one for the same pod is unknown. The package repeats says what follows from that.

func (c *Controller) loadRepeats(ctx context.Context) {
	if err := c.repeats.Load(ctx); err != nil && ctx.Err() == nil {
		c.options.Log.WithError(err).Warnf("Cannot read ConfigMap %s; releasing no pod for %s", repeats.ConfigMap, c.repeats.Window)
	}
}

// noteInherited marks the pods that an earlier leader may have been creating: those of Pending nodes which this process did not store.
func (p *pass) noteInherited() {
	m, wf := p.memory, p.version.Workflow
	if m.inherited {
		return
	}
	m.inherited = m.verified // or else the last leader may have stored more than this version has
	landsBy := time.Now().Add(p.repeats.Window)
	for _, node := range wf.Status.Nodes {
		if !node.Type.HasPod() || !awaitsPod(node) {
			continue
		}
		name := workflow.PodName(&wf.ObjectMeta, node)
		if pod := p.input.Pods[name]; pod == nil || !p.owns(pod) || p.replaced(pod) {
			lazymap.Set(&m.unsure, name, landsBy)
		}
	}
}

// awaitsPod reports whether a stored node allows its pod to be created. One that waits for a lock is Pending too.
func awaitsPod(node *workflow.Node) bool {
	return node != nil && node.Phase == workflow.Pending && node.Synchronization == nil && !node.StartedAt.IsZero()
}

// createGuarded is createAll for pods of which some may be repeats.
func (p *pass) createGuarded(ctx context.Context, pods []*corev1.Pod) []createOutcome {
	m := p.memory
	var repeated []repeats.Pod
	for _, pod := range pods {
		if _, unsure := m.unsure[pod.Name]; unsure {
			repeated = append(repeated, repeats.Pod{Owner: m.uid, Name: pod.Name})
		}
	}
	if len(repeated) > 0 {
		defer p.repeats.Begin(repeated)()
		if err := p.prepareRepeats(ctx); err != nil {
			outcomes := make([]createOutcome, len(pods))
			outcomes[0].refusal = &engine.CreateError{Message: err.Error()}
			return outcomes
		}
	}
	outcomes := p.createAll(ctx, pods)
	landsBy := time.Now().Add(p.repeats.Window)
	for i, outcome := range outcomes {
		name := pods[i].Name
		if outcome.nothingEarlier {
			delete(m.unsure, name)
		}
		_, repeat := m.unsure[name]
		if outcome.unsure {
			lazymap.Set(&m.unsure, name, landsBy)
		}
		if repeat && outcome.sent {
			p.repeats.Keep(repeats.Pod{Owner: m.uid, Name: name}, m.unsure[name])
		}
	}
	return outcomes
}

// prepareRepeats tells the next leader of the repeats, and makes sure that none of their pods has come and gone already.
func (p *pass) prepareRepeats(ctx context.Context) error {
	deadline, _ := ctx.Deadline() // every pass has one
	err := p.repeats.Record(ctx, p.memory.uid, deadline)
	if apicall.Denied(err) || apierrors.IsNotFound(err) { // no step should wait for ever for what matters only after a crash
		p.log().WithError(err).Warn("Cannot tell the next leader that a pod's create is repeated")
	} else if err != nil {
		return fmt.Errorf("preparing to create the pod again: %w", err)
	}
	// The pods have been kept since before this read. If the workflow has not changed, nothing had a reason to release one earlier.
	live, err := p.client.GetMeta(ctx, p.name)
	if err != nil {
		return fmt.Errorf("reading the workflow before creating its pod again: %w", err)
	}
	if live.ResourceVersion != p.version.Object.ResourceVersion {
		return errors.New("the workflow changed while its pod was being created")
	}
	return nil
}

// findEarlier returns the pod that an earlier create has made, or nil. Creating it again would
// not always tell, since admission comes first: a quota that the pod has filled says "forbidden".
func (p *pass) findEarlier(ctx context.Context, name string) (*corev1.Pod, error) {
	pod, err := p.core.Pods(p.name.Namespace).Get(ctx, name, metav1.GetOptions{})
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

// findPodsOfEndedNodes looks for the pods of nodes that a result ends as if they had none, although a create may have made one.
// Such a pod must be stopped and waited for, or its locks would be given back while it runs.
func (p *pass) findPodsOfEndedNodes(ctx context.Context, result *engine.Result) (found bool, err error) {
	m := p.memory
	if len(m.unsure) == 0 {
		return false, nil
	}
	for _, transition := range result.Transitions {
		node := transition.Node
		if !node.Type.HasPod() || !node.Phase.Finished() {
			continue
		}
		name := workflow.PodName(&result.Workflow.ObjectMeta, node)
		if _, unsure := m.unsure[name]; !unsure || m.facts.Created[name] {
			continue
		}
		pod, err := p.findEarlier(ctx, name)
		if err != nil {
			return false, err
		}
		if pod != nil {
			engine.TrimPod(pod)
			p.input.Pods[name] = pod
			lazymap.Set(&m.facts.Created, name, true)
			p.retryAt(p.input.Now.Add(pollInterval))
			found = true
		}
	}
	return found, nil
}

// stepAsIfCreated is for when those pods cannot be read. It has their nodes wait, and lets the rest of the workflow go on.
func (p *pass) stepAsIfCreated() engine.Result {
	created := maps.Clone(p.memory.facts.Created)
	for name := range p.memory.unsure {
		lazymap.Set(&created, name, true)
	}
	p.input.Facts.Created = created
	return p.step()
}
