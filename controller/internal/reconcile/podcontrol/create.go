package podcontrol

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/internal/base/lazymap"
	"github.com/tiphys-io/tiphys/internal/kube/apicall"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
)

const (
	// After a retryable error, creating waits for a delay that doubles between these bounds.
	minCreateBackoff = 100 * time.Millisecond
	maxCreateBackoff = 10 * time.Second
)

// createOutcome is zero for a pod that was not tried.
type createOutcome struct {
	// resourceVersion is set if the pod now exists.
	resourceVersion string
	refusal         *facts.CreateError
	// terminating is set if the refusal was the namespace's.
	terminating bool
	// sent is set if a create was sent, and mayLand if that failed and may make the pod all the same.
	sent, mayLand bool
	// nothingEarlier is set if the earlier creates, whose results were unknown, have made no pod and no longer can.
	nothingEarlier bool
}

func retryableFailure(err error) createOutcome {
	return createOutcome{refusal: &facts.CreateError{Message: err.Error()}}
}

// Create creates pods whose nodes are stored as Pending, and returns how many now exist.
// If the workflow has advanced, quota may have been freed, so any backoff is cut short.
func (p *Pods) Create(ctx context.Context, pods []*corev1.Pod, advanced bool) (created int) {
	if len(pods) == 0 {
		return 0
	}
	if !advanced && p.Input.Now.Before(p.memory.retryAt) {
		p.RetryAt(p.memory.retryAt)
		return 0
	}
	// Those that were refused go last, so that one pod which never fits delays no other.
	refused := func(pod *corev1.Pod) int { return min(len(p.Facts.CreateErrors[pod.Name].Message), 1) }
	slices.SortStableFunc(pods, func(a, b *corev1.Pod) int { return cmp.Compare(refused(a), refused(b)) })

	pods = p.withoutExposedSidecars(ctx, pods)
	pods = pods[:p.reserve(len(pods))]
	if len(pods) == 0 {
		return 0
	}
	return p.record(pods, p.createGuarded(ctx, pods))
}

// record turns the outcomes into facts, and backs off after a retryable error.
func (p *Pods) record(pods []*corev1.Pod, outcomes []createOutcome) (created int) {
	m := p.memory
	now := p.clock.Now()
	backOff := false
	for i, outcome := range outcomes {
		switch name := pods[i].Name; {
		case outcome.resourceVersion != "":
			created++
			lazymap.Set(&p.Facts.Created, name, true)
			lazymap.Set(&m.unseen, name, creation{resourceVersion: outcome.resourceVersion, cacheVersion: p.cacheVersion, at: now})
			delete(p.Facts.CreateErrors, name)
			delete(m.mayLand, name)
			former := string(p.Facts.RemovedAgent)
			if workflow.IsAgentPod(pods[i]) {
				delete(p.Facts.Gone, name) // that was of the former
			} else {
				former = p.storedNode(pods[i]).RestartingPodUID
			}
			if former != "" {
				lazymap.Set(&m.superseded, former, true)
				p.view.override(name, nil)
			}
			p.RetryAt(now.Add(cachePatience)) // in case the cache never shows it
		case outcome.refusal != nil:
			if p.learnFromRefusal(pods[i], outcome.refusal) {
				continue
			}
			lazymap.Set(&p.Facts.CreateErrors, name, *outcome.refusal)
			if outcome.terminating {
				p.Facts.Namespace = facts.NamespaceTerminating
			}
			backOff = backOff || !outcome.refusal.Permanent
			p.RetryAt(now) // to put it in the status
		}
	}
	if backOff {
		m.retryAt = now.Add(min(minCreateBackoff<<min(m.failures, 10), maxCreateBackoff))
		m.failures++
	} else {
		m.retryAt = time.Time{}
		m.failures = 0
	}
	return created
}

func (p *Pods) create(ctx context.Context, pod *corev1.Pod) createOutcome {
	if pod.Labels[workflow.LabelDetached] == workflow.DetachedForCleanup { // it is to use the clones
		var err error
		if pod, err = p.Keeper.Redirect(ctx, p.Owner(), pod); err != nil {
			return retryableFailure(err)
		}
	}
	landsBy, mayLand := p.memory.mayLand[pod.Name]
	_, refused := p.Facts.CreateErrors[pod.Name]
	expired := mayLand && refused && time.Now().After(landsBy)
	if mayLand && refused { // a pod that is new to this leader is spared the read, since there may be thousands
		found, err := p.findEarlier(ctx, pod.Name)
		if err != nil {
			return retryableFailure(err)
		}
		if found != nil {
			p.Metrics.PodsCreated.WithLabelValues("ok").Inc()
			return createOutcome{resourceVersion: found.ResourceVersion}
		}
	}
	outcome := p.send(ctx, pod)
	outcome.sent = true
	outcome.nothingEarlier = expired
	return outcome
}

func (p *Pods) send(ctx context.Context, pod *corev1.Pod) createOutcome {
	created, err := p.post(ctx, pod)
	mayLand := err != nil && apicall.MayHaveLanded(err)
	if apierrors.IsAlreadyExists(err) {
		created, err = p.adopt(ctx, pod.Name)
	} else if err != nil && p.permanent(err) {
		p.Metrics.PodsCreated.WithLabelValues("refused").Inc()
		refusal := &facts.CreateError{Message: err.Error(), Permanent: true}
		return createOutcome{refusal: refusal, terminating: apicall.Terminating(err)}
	}
	if err != nil {
		p.Metrics.PodsCreated.WithLabelValues("postponed").Inc()
		p.Log().WithField("pod", pod.Name).WithError(err).Debug("Cannot create the pod yet")
		return createOutcome{refusal: &facts.CreateError{Message: err.Error()}, mayLand: mayLand}
	}
	p.Metrics.PodsCreated.WithLabelValues("ok").Inc()
	return createOutcome{resourceVersion: created.ResourceVersion}
}

// post creates a pod, and is spared decoding all of it again.
func (p *Pods) post(ctx context.Context, pod *corev1.Pod) (*metav1.ObjectMeta, error) {
	var reply metav1.PartialObjectMetadata
	err := p.Core.RESTClient().Post().Namespace(p.Name.Namespace).Resource("pods").
		SetHeader("Accept", apicall.MetadataOnly).Body(pod).Do(ctx).Into(&reply)
	return &reply.ObjectMeta, err
}

// adopt returns the metadata of the pod that has the name if it is the one we meant to create.
func (p *Pods) adopt(ctx context.Context, name string) (*metav1.ObjectMeta, error) {
	pods := p.Core.Pods(p.Name.Namespace)
	pod, err := pods.Get(ctx, name, metav1.GetOptions{})
	switch {
	case err != nil:
		return nil, fmt.Errorf("the pod's name was taken a moment ago: %w", err)
	case p.owns(pod) && p.replaced(pod):
		return nil, fmt.Errorf("waiting for pod %q, which never started, to be deleted", name)
	case p.owns(pod):
		return &pod.ObjectMeta, nil
	case workflow.OwnerUID(pod) != p.UID:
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
func (p *Pods) permanent(err error) bool {
	transient := p.TransientErrors
	return apicall.Permanent(err) && (transient == nil || !transient.MatchString(err.Error()))
}

// withoutExposedSidecars leaves out the pods that would share their processes with an injected sidecar.
// The next reconcile builds those again, to run under the executor.
func (p *Pods) withoutExposedSidecars(ctx context.Context, pods []*corev1.Pod) []*corev1.Pod {
	if p.Injection == nil {
		return pods
	}
	admission := &p.Facts.Admission
	safe := make([]*corev1.Pod, 0, len(pods))
	for _, pod := range pods {
		// A pod that shares them although its sidecar is known was told to by its author.
		if !ptr.Deref(pod.Spec.ShareProcessNamespace, false) || admission.Injected[pod.Name] {
			safe = append(safe, pod)
			continue
		}
		injects, err := p.Injection.Injects(ctx, p.Core, pod, p.clock.Now())
		if err != nil {
			// The create itself will meet the same refusal, and report it. The other pods can wait for that.
			p.RetryAt(p.Input.Now)
			return append(safe, pod)
		}
		if injects {
			lazymap.Set(&admission.Injected, pod.Name, true)
			p.RetryAt(p.Input.Now)
			continue
		}
		safe = append(safe, pod)
	}
	return safe
}

// learnFromRefusal reports whether a pod may have been refused because of our own containers.
// If so, the next reconcile builds it another way.
func (p *Pods) learnFromRefusal(pod *corev1.Pod, refusal *facts.CreateError) bool {
	if !refusal.Permanent || !p.Facts.Admission.Learn(p.Input.Facts.Admission, pod, refusal.Message) {
		return false
	}
	p.Log().WithField("pod", pod.Name).Debugf("Building the pod again: %s", refusal.Message)
	p.RetryAt(p.Input.Now)
	return true
}
