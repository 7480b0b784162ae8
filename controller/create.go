package controller

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/internal/apicall"
	"github.com/tiphys-io/tiphys/internal/lazymap"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine"
)

const (
	// maxCreates caps the pods of one pass, so that a wide workflow takes turns with the others.
	maxCreates = 256
	// parallelCreates is how many of them are in flight at once.
	parallelCreates = 16
	// After a refusal that may pass, creating waits for a delay that doubles between these bounds.
	minCreateBackoff = 100 * time.Millisecond
	maxCreateBackoff = 10 * time.Second
)

// createOutcome is zero for a pod that was not tried.
type createOutcome struct {
	// resourceVersion is set if the pod now exists.
	resourceVersion string
	refusal         *engine.CreateError
	// terminating is set if the refusal was the namespace's.
	terminating bool
	// sent is set if a create was sent, and unsure if that was refused and may make the pod all the same.
	sent, unsure bool
	// nothingEarlier is set if the earlier creates, whose results were unknown, have made no pod and no longer can.
	nothingEarlier bool
}

// createPods creates pods whose nodes are stored as Pending, and returns how many now exist.
// If the workflow has advanced, quota may have been freed, so any backoff is cut short.
func (p *pass) createPods(ctx context.Context, pods []*corev1.Pod, advanced bool) (created int) {
	m := p.memory
	if len(pods) == 0 {
		return 0
	}
	if !advanced && p.input.Now.Before(m.createAfter) {
		p.retryAt(m.createAfter)
		return 0
	}
	// Those that were refused go last, so that one pod which never fits holds up no other.
	refused := func(pod *corev1.Pod) int { return len(m.facts.CreateErrors[pod.Name].Message) }
	slices.SortStableFunc(pods, func(a, b *corev1.Pod) int { return cmp.Compare(min(refused(a), 1), min(refused(b), 1)) })

	pods = p.withoutExposedSidecars(ctx, pods)
	if pods = pods[:p.allowance(len(pods))]; len(pods) == 0 {
		return 0
	}
	outcomes := p.createGuarded(ctx, pods)
	now, waits := p.clock.Now(), false
	for i, outcome := range outcomes {
		switch name := pods[i].Name; {
		case outcome.resourceVersion != "":
			created++
			lazymap.Set(&m.facts.Created, name, true)
			lazymap.Set(&m.unseen, name, creation{resourceVersion: outcome.resourceVersion, at: now})
			delete(m.facts.CreateErrors, name)
			delete(m.unsure, name)
			p.retryAt(now.Add(cachePatience)) // in case the cache never shows it
		case outcome.refusal != nil && p.refit(pods[i], outcome.refusal):
		case outcome.refusal != nil:
			lazymap.Set(&m.facts.CreateErrors, name, *outcome.refusal)
			if outcome.terminating {
				m.facts.Namespace = engine.NamespaceTerminating
			}
			waits = waits || !outcome.refusal.Permanent
			p.retryAt(now) // to put it in the status
		}
	}
	if !waits {
		m.createFailures, m.createAfter = 0, time.Time{}
		return created
	}
	m.createAfter = now.Add(min(minCreateBackoff<<min(m.createFailures, 10), maxCreateBackoff))
	m.createFailures++
	return created
}

// createAll stops at the first refusal that may pass: the rest would likely meet the same.
func (p *pass) createAll(ctx context.Context, pods []*corev1.Pod) []createOutcome {
	outcomes := make([]createOutcome, len(pods))
	var next atomic.Int64
	work := func() {
		for i := int(next.Add(1)) - 1; i < len(pods); i = int(next.Add(1)) - 1 {
			if outcomes[i] = p.create(ctx, pods[i]); outcomes[i].refusal != nil && !outcomes[i].refusal.Permanent {
				next.Store(int64(len(pods)))
			}
		}
	}
	var helpers sync.WaitGroup
	for range min(len(pods), parallelCreates) - 1 {
		helpers.Go(work)
	}
	work()
	helpers.Wait()
	return outcomes
}

func (p *pass) create(ctx context.Context, pod *corev1.Pod) createOutcome {
	pod, err := p.withClones(ctx, pod)
	if err != nil {
		return createOutcome{refusal: &engine.CreateError{Message: err.Error()}}
	}
	landsBy, unsure := p.memory.unsure[pod.Name]
	_, refused := p.memory.facts.CreateErrors[pod.Name]
	expired := unsure && refused && time.Now().After(landsBy)
	if unsure && refused { // a pod that is new to this leader is spared the read, since there may be thousands
		found, err := p.findEarlier(ctx, pod.Name)
		if err != nil {
			return createOutcome{refusal: &engine.CreateError{Message: err.Error()}}
		}
		if found != nil {
			p.metrics.podsCreated.WithLabelValues("ok").Inc()
			return createOutcome{resourceVersion: found.ResourceVersion}
		}
	}
	outcome := p.send(ctx, pod)
	outcome.sent, outcome.nothingEarlier = true, expired
	return outcome
}

func (p *pass) send(ctx context.Context, pod *corev1.Pod) createOutcome {
	created, err := p.core.Pods(p.name.Namespace).Create(ctx, pod, metav1.CreateOptions{})
	unsure := err != nil && apicall.MayHaveLanded(err)
	if apierrors.IsAlreadyExists(err) {
		created, err = p.adopt(ctx, pod.Name)
	} else if err != nil && p.permanent(err) {
		p.metrics.podsCreated.WithLabelValues("refused").Inc()
		return createOutcome{refusal: &engine.CreateError{Message: err.Error(), Permanent: true}, terminating: apicall.Terminating(err)}
	}
	if err != nil {
		p.metrics.podsCreated.WithLabelValues("postponed").Inc()
		p.log().WithField("pod", pod.Name).WithError(err).Debug("Cannot create the pod yet")
		return createOutcome{refusal: &engine.CreateError{Message: err.Error()}, unsure: unsure}
	}
	p.metrics.podsCreated.WithLabelValues("ok").Inc()
	return createOutcome{resourceVersion: created.ResourceVersion}
}

// adopt returns the pod that has the name if it is the one we meant to create.
func (p *pass) adopt(ctx context.Context, name string) (*corev1.Pod, error) {
	pods := p.core.Pods(p.name.Namespace)
	pod, err := pods.Get(ctx, name, metav1.GetOptions{})
	switch {
	case err != nil:
		return nil, fmt.Errorf("the pod's name was taken a moment ago: %w", err)
	case p.owns(pod) && p.replaced(pod):
		return nil, fmt.Errorf("waiting for pod %q, which never started, to be deleted", name)
	case p.owns(pod):
		return pod, nil
	case workflow.OwnerUID(pod) != p.memory.uid:
		return nil, fmt.Errorf("waiting for pod %q, which is not this workflow's, to be deleted", name)
	case pod.DeletionTimestamp == nil: // a retry deletes the pods whose names it can compute, which may not be all
		err := pods.Delete(ctx, name, metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(pod.UID))})
		if err != nil && !apierrors.IsNotFound(err) {
			return nil, fmt.Errorf("deleting the pod of an earlier run: %w", err)
		}
	}
	return nil, fmt.Errorf("waiting for pod %q of an earlier run to be deleted", name)
}

// permanent reports whether a refusal ends the step, which it does not if TRANSIENT_ERROR_PATTERN matches it.
func (p *pass) permanent(err error) bool {
	transient := p.options.TransientErrors
	return apicall.Permanent(err) && (transient == nil || !transient.MatchString(err.Error()))
}
