package artifactgc

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/internal/apicall"
	"github.com/tiphys-io/tiphys/internal/artifact/access"
	"github.com/tiphys-io/tiphys/internal/store/api"
	"github.com/tiphys-io/tiphys/workflow"
)

const (
	// stepTimeout is how long after a workflow's end a pod of it may hold up the collection. Its node may be dead.
	stepTimeout = 10 * time.Minute

	// A failure is tried again after as long as has passed since the collection was due, within these bounds.
	minRetryDelay = 10 * time.Second
	maxRetryDelay = 6 * time.Hour
	// maxDeletedDelay is the bound when nothing else would tell that the namespace has come to wait for the workflow.
	maxDeletedDelay = 5 * time.Minute
)

// atOnce is the grace period of our own pods, which have nothing to finish.
var atOnce = new(int64(0))

// A pass is one look at one workflow.
type pass struct {
	*Collector

	name    cache.ObjectName
	object  *stored.Object
	version *stored.Version
	pods    corev1client.PodInterface
	now     time.Time

	deleted  []item
	failures []string
	// waiting says what is under way, and more that there is work for the next pass.
	waiting string
	more    bool
	// spent pods are removed once their results are stored.
	spent   []*corev1.Pod
	awaited []awaited
	// recouped names the pods whose results, good or bad, the pass has read.
	recouped []string
}

func (p *pass) deleting() bool { return p.object.DeletionTimestamp != nil }

func (p *pass) run(ctx context.Context) error {
	switch meta := p.object.Meta(); {
	case workflow.IsForceDeleted(meta):
		return p.abandon(ctx, "deleted by force, without waiting for artifact GC")
	case p.object.Completed() && p.object.AsSubmitted() && p.config.Settings().TemplateReferencing != "":
		return p.abandon(ctx, "the workflow was created with a status, which counts for nothing under workflowRestrictions")
	case !p.object.Completed() && !p.deleting():
		return p.cancelPods(ctx)
	case !p.object.Completed() || p.deleting() && workflow.HasFinalizer(meta):
		return nil // the engine is ending it, and its cleanup may yet read artifacts
	}
	p.version = stored.Decode(p.object)
	found := takeSurvey(p.version.Workflow)
	if err := p.version.StatusErr; err != nil {
		found.failures = []string{"cannot tell what to delete: " + err.Error()}
	} else if p.version.Workflow.Status.OffloadNodeStatusVersion != "" {
		found.failures = []string{"cannot tell what to delete: the nodes are in Argo's database"}
	}
	for _, failure := range found.failures {
		p.fail(failure)
	}
	err := p.collect(ctx, found)
	if len(p.failures) > 0 && p.deleting() && apicall.Terminating(apicall.Probe(ctx, p.pods, p.config.Settings().AgentImage)) {
		return p.abandon(ctx, "artifacts are left behind, since the namespace is being deleted: "+p.failures[0])
	}
	p.more = p.more || err != nil
	committed, commitErr := p.commit(ctx, found.later)
	if !committed {
		return errors.Join(err, commitErr)
	}
	for _, pod := range p.spent {
		err = errors.Join(err, p.deletePod(ctx, pod, atOnce))
	}
	if p.more && err == nil {
		p.names.Add(p.name)
	}
	return err
}

func (p *pass) collect(ctx context.Context, found *survey) error {
	if len(found.inStore)+len(found.inBuckets) == 0 {
		return nil
	}
	if err := p.awaitSteps(ctx); err != nil || p.waiting != "" {
		return err
	}
	p.deleteFromStore(ctx, found.inStore)
	var errs []error
	for _, b := range batches(found.inBuckets) {
		errs = append(errs, p.sweep(ctx, b))
	}
	return errors.Join(errs...)
}

// awaitSteps holds the collection up while a step that was stopped may still upload.
func (p *pass) awaitSteps(ctx context.Context) error {
	wf, doubtful := p.version.Workflow, false
	for _, node := range wf.Status.Nodes {
		ended := node.Phase == workflow.Succeeded && node.Outputs != nil && node.Outputs.ExitCode != nil
		doubtful = doubtful || node.Type == workflow.NodePod && !ended
	}
	left := wf.Status.FinishedAt.Add(stepTimeout).Sub(p.now)
	if !doubtful || left <= 0 {
		return nil
	}
	list, err := p.pods.List(ctx, metav1.ListOptions{
		LabelSelector: workflow.LabelWorkflow + "=" + wf.Name + "," + labelComponent + "!=" + component,
		FieldSelector: "status.phase!=Succeeded,status.phase!=Failed",
	})
	if err != nil {
		return fmt.Errorf("listing the workflow's pods: %w", err)
	}
	running := slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool { return workflow.OwnerUID(&pod) != wf.UID })
	if len(running) == 0 {
		return nil
	}
	p.waiting = fmt.Sprintf("waiting for pod %s to stop, since it may still upload", running[0].Name)
	p.awaited = append(p.awaited, awaited{name: running[0].Name, since: list.ResourceVersion, ended: stopped})
	p.names.AddAfter(p.name, left)
	if !p.deleting() || slices.Contains(wf.Finalizers, metav1.FinalizerOrphanDependents) {
		return nil
	}
	// Kubernetes would delete them only once the workflow has gone, which waits for them.
	for i := range running {
		if pod := &running[i]; pod.DeletionTimestamp == nil && metav1.IsControlledBy(pod, wf) {
			err = errors.Join(err, p.deletePod(ctx, pod, nil))
		}
	}
	return err
}

func stopped(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

func (p *pass) deleteFromStore(ctx context.Context, items []item) {
	// Half of the pass's time is kept for storing how far it got.
	ctx, cancel := context.WithTimeout(ctx, passTimeout/2)
	defer cancel()
	for _, it := range items {
		var err error
		deletion := it.deletion
		deletion.Key = access.StoreKey(deletion.Key)
		switch {
		case p.config.Store == nil:
			err = errors.New("the controller has no built-in store")
		case deletion.Key == "":
			err = errors.New("its key stands for everything in the store, which is never deleted")
		case api.CheckKey(deletion.Key) == nil: // under any other key, nothing can have been stored
			err = p.config.Store.DeleteArtifact(ctx, p.name.Namespace, deletion)
		}
		if err != nil {
			p.fail(fmt.Sprintf("cannot delete %s: %v", it.label, err))
		} else {
			p.deleted = append(p.deleted, it)
		}
	}
}

// fail notes a failure that left no pod behind, and plans the next try.
func (p *pass) fail(message string) {
	delay := p.retryDelay(p.now)
	if p.deleting() {
		delay = min(delay, maxDeletedDelay)
	}
	p.names.AddAfter(p.name, delay)
	p.failures = append(p.failures, message)
}

// retryDelay doubles from one try to the next, with no count to keep.
func (p *pass) retryDelay(tried time.Time) time.Duration {
	due := p.version.Workflow.Status.FinishedAt.Time
	if p.deleting() {
		due = p.object.DeletionTimestamp.Time
	}
	return min(max(tried.Sub(due), minRetryDelay), maxRetryDelay)
}
