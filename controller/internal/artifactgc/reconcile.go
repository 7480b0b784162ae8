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
	"github.com/tiphys-io/tiphys/internal/kube/apicall"
	"github.com/tiphys-io/tiphys/internal/protocol/artifactcreds"
	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	"github.com/tiphys-io/tiphys/workflow"
)

const (
	// stepTimeout is how long after a workflow's end a pod of it may delay the collection. Its node may be dead.
	stepTimeout = 10 * time.Minute

	// A failure is tried again after as long as has passed since the collection was due, within these bounds.
	minRetryDelay = 10 * time.Second
	maxRetryDelay = 6 * time.Hour
	// maxDeletedDelay is the bound when nothing else would tell that the namespace has come to wait for the workflow.
	maxDeletedDelay = 5 * time.Minute
)

// atOnce is the grace period of our own pods, which have nothing to finish.
var atOnce = new(int64(0))

// reconciliation is one reconcile of one workflow.
type reconciliation struct {
	*Collector

	name    cache.ObjectName
	object  *stored.Object
	version *stored.Version
	pods    corev1client.PodInterface
	now     time.Time

	deleted  []item
	failures []string
	// waiting says what is under way, and more that there is work for the next reconcile.
	waiting string
	more    bool
	// spent pods are removed once their results are stored.
	spent   []*corev1.Pod
	awaited []awaited
	// recouped names the pods whose results, good or bad, the reconcile has read.
	recouped []string
}

func (r *reconciliation) deleting() bool { return r.object.DeletionTimestamp != nil }

func (r *reconciliation) run(ctx context.Context) error {
	switch meta := r.object.Meta(); {
	case workflow.IsForceDeleted(meta):
		return r.abandon(ctx, "deleted by force, without waiting for artifact GC")
	case r.object.Completed() && r.object.AsSubmitted() && r.config.Settings().TemplateReferencing != "":
		return r.abandon(ctx, "the workflow was created with a status, which counts for nothing under workflowRestrictions")
	case !r.object.Completed() && !r.deleting():
		return r.cancelPods(ctx)
	case !r.object.Completed() || r.deleting() && workflow.HasFinalizer(meta):
		return nil // the engine is ending it, and its cleanup may yet read artifacts
	}
	var err error
	if r.version, err = r.config.Client.Load(ctx, r.object, nil); err != nil {
		return err
	}
	found := takeSurvey(r.version.Workflow)
	if err := r.version.StatusErr; err != nil {
		found.failures = []string{"cannot tell what to delete: " + err.Error()}
	} else if r.version.Workflow.Status.OffloadNodeStatusVersion != "" {
		found.failures = []string{"cannot tell what to delete: the nodes are in a database, and the config map has no key persistence"}
	}
	for _, failure := range found.failures {
		r.fail(failure)
	}
	err = r.collect(ctx, found)
	if len(r.failures) > 0 && r.deleting() && apicall.Terminating(apicall.Probe(ctx, r.pods, r.config.Settings().AgentImage)) {
		return r.abandon(ctx, "artifacts are left behind, since the namespace is being deleted: "+r.failures[0])
	}
	r.more = r.more || err != nil
	committed, commitErr := r.commit(ctx, found.later)
	if !committed {
		return errors.Join(err, commitErr)
	}
	for _, pod := range r.spent {
		err = errors.Join(err, r.deletePod(ctx, pod, atOnce))
	}
	if r.more && err == nil {
		r.names.Add(r.name)
	}
	return err
}

func (r *reconciliation) collect(ctx context.Context, found *survey) error {
	if len(found.inStore)+len(found.inBuckets) == 0 {
		return nil
	}
	if err := r.awaitSteps(ctx); err != nil || r.waiting != "" {
		return err
	}
	r.deleteFromStore(ctx, found.inStore)
	var errs []error
	for _, b := range batches(r.withDrivers(found.inBuckets)) {
		errs = append(errs, r.sweep(ctx, b))
	}
	return errors.Join(errs...)
}

// withDrivers fails each artifact whose plugin the config map lacks, so that it holds up no other, and returns the rest.
func (r *reconciliation) withDrivers(items []item) []item {
	settings := r.config.Settings()
	return slices.DeleteFunc(items, func(it item) bool {
		if !it.location.Plugin.External() {
			return false
		}
		_, err := settings.PluginImage(it.location.Plugin.Name)
		if err != nil {
			r.fail(fmt.Sprintf("cannot delete %s: %v", it.label, err))
		}
		return err != nil
	})
}

// awaitSteps delays the collection while a step that was stopped may still upload.
func (r *reconciliation) awaitSteps(ctx context.Context) error {
	wf := r.version.Workflow
	mayUpload := false
	for _, node := range wf.Status.Nodes {
		ended := node.Phase == workflow.Succeeded && node.Outputs != nil && node.Outputs.ExitCode != nil
		mayUpload = mayUpload || node.Type == workflow.NodePod && !ended
	}
	left := wf.Status.FinishedAt.Add(stepTimeout).Sub(r.now)
	if !mayUpload || left <= 0 {
		return nil
	}
	list, err := r.pods.List(ctx, metav1.ListOptions{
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
	r.waiting = fmt.Sprintf("waiting for pod %s to stop, since it may still upload", running[0].Name)
	r.awaited = append(r.awaited, awaited{name: running[0].Name, since: list.ResourceVersion, ended: stopped})
	r.names.AddAfter(r.name, left)
	if !r.deleting() || slices.Contains(wf.Finalizers, metav1.FinalizerOrphanDependents) {
		return nil
	}
	// Kubernetes would delete them only once the workflow has gone, which waits for them.
	for i := range running {
		if pod := &running[i]; pod.DeletionTimestamp == nil && metav1.IsControlledBy(pod, wf) {
			err = errors.Join(err, r.deletePod(ctx, pod, nil))
		}
	}
	return err
}

func stopped(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

func (r *reconciliation) deleteFromStore(ctx context.Context, items []item) {
	// Half of the reconcile's time is kept for storing how far it got.
	ctx, cancel := context.WithTimeout(ctx, reconcileTimeout/2)
	defer cancel()
	for _, it := range items {
		var err error
		deletion := it.deletion
		deletion.Key = artifactcreds.StoreKey(deletion.Key)
		switch {
		case r.config.Store == nil:
			err = errors.New("the controller has no built-in store")
		case deletion.Key == "":
			err = errors.New("its key stands for everything in the store, which is never deleted")
		case storeapi.CheckKey(deletion.Key) == nil: // under any other key, nothing can have been stored
			err = r.config.Store.DeleteArtifact(ctx, r.name.Namespace, deletion)
		}
		if err != nil {
			r.fail(fmt.Sprintf("cannot delete %s: %v", it.label, err))
		} else {
			r.deleted = append(r.deleted, it)
		}
	}
}

// fail notes a failure that left no pod behind, and plans the next try.
func (r *reconciliation) fail(message string) {
	delay := r.retryDelay(r.now)
	if r.deleting() {
		delay = min(delay, maxDeletedDelay)
	}
	r.names.AddAfter(r.name, delay)
	r.failures = append(r.failures, message)
}

// retryDelay doubles from one try to the next, with no count to keep.
func (r *reconciliation) retryDelay(tried time.Time) time.Duration {
	due := r.version.Workflow.Status.FinishedAt.Time
	if r.deleting() {
		due = r.object.DeletionTimestamp.Time
	}
	return min(max(tried.Sub(due), minRetryDelay), maxRetryDelay)
}
