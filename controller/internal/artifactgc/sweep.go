package artifactgc

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apiequality "k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/internal/kube/apicall"
	"github.com/tiphys-io/tiphys/internal/protocol/artifactplugin"
	"github.com/tiphys-io/tiphys/internal/protocol/gcrequest"
	"github.com/tiphys-io/tiphys/workflow"
)

// podTimeout is how long a pod has from its creation, whether or not it is ever scheduled.
const podTimeout = 15 * time.Minute

// sweep takes a batch one step further: it starts its pod, waits for it, or takes its result.
func (r *reconciliation) sweep(ctx context.Context, b *batch) error {
	// Kubernetes would delete or orphan the pod at once. It removes these finalizers when it has dealt with the other dependents.
	handlingDependents := slices.Contains(r.object.Finalizers, metav1.FinalizerDeleteDependents) ||
		slices.Contains(r.object.Finalizers, metav1.FinalizerOrphanDependents)
	if r.deleting() && handlingDependents {
		r.waiting = "waiting for Kubernetes to deal with the workflow's dependents"
		return nil
	}
	wanted, err := buildPod(r.version.Workflow, b, r.config.Settings())
	if err != nil {
		r.fail(err.Error())
		return nil
	}
	list, err := r.pods.List(ctx, named(wanted.Name)) // unlike a get, it gives a version to watch from
	if err != nil {
		return fmt.Errorf("reading pod %s: %w", wanted.Name, err)
	}
	if len(list.Items) == 0 {
		return r.createPod(ctx, wanted)
	}
	if workflow.OwnerUID(&list.Items[0]) != r.object.UID { // any workflow can have a pod of that name
		r.fail(fmt.Sprintf("the name of the pod that deletes artifacts is taken by pod %s, which is not this workflow's", wanted.Name))
		return nil
	}
	return r.assess(ctx, b, &list.Items[0], list.ResourceVersion)
}

func (r *reconciliation) createPod(ctx context.Context, wanted *corev1.Pod) error {
	pod, err := r.pods.Create(ctx, wanted, metav1.CreateOptions{})
	if main := &wanted.Spec.Containers[0]; outOfLimitRange(err) && apiequality.Semantic.DeepEqual(main.Resources, usualResources) {
		main.Resources = corev1.ResourceRequirements{} // the LimitRange then gives it amounts that it allows
		for i := range wanted.Spec.InitContainers {
			if plugin := &wanted.Spec.InitContainers[i]; artifactplugin.In(plugin.Name) != "" {
				plugin.Resources = main.Resources
			}
		}
		pod, err = r.pods.Create(ctx, wanted, metav1.CreateOptions{})
	}
	switch {
	case apicall.Denied(err):
		r.fail("cannot create the pod that deletes artifacts: " + err.Error())
	case err != nil:
		return fmt.Errorf("creating pod %s: %w", wanted.Name, err)
	default:
		r.awaitPod(pod, pod.ResourceVersion)
	}
	return nil
}

func outOfLimitRange(err error) bool {
	return apierrors.IsForbidden(err) &&
		(strings.Contains(err.Error(), "usage per ") || strings.Contains(err.Error(), "request ratio per "))
}

func (r *reconciliation) awaitPod(pod *corev1.Pod, since string) {
	r.waiting = fmt.Sprintf("waiting for pod %s to delete artifacts", pod.Name)
	r.awaited = append(r.awaited, awaited{
		name: pod.Name, since: since, ended: done,
	})
	r.names.AddAfter(r.name, pod.CreationTimestamp.Add(podTimeout).Sub(r.now))
}

// done reports whether a pod will delete nothing more.
func done(pod *corev1.Pod) bool {
	return exit(pod) != nil || stopped(pod) || artifactplugin.Crash(pod) != ""
}

// exit looks at the container, since an injected sidecar may keep the pod running.
func exit(pod *corev1.Pod) *corev1.ContainerStateTerminated {
	for _, status := range pod.Status.ContainerStatuses {
		if status.Name == workflow.MainContainer {
			return status.State.Terminated
		}
	}
	return nil
}

func (r *reconciliation) assess(ctx context.Context, b *batch, pod *corev1.Pod, since string) error {
	end := exit(pod)
	failedAt := pod.CreationTimestamp.Time
	var report gcrequest.Report
	switch overdue := r.now.Sub(failedAt) >= podTimeout; {
	case end != nil && end.ExitCode == 0:
		r.deleted = append(r.deleted, b.items...)
		r.spent = append(r.spent, pod)
		r.more = r.more || b.full
		r.recouped = append(r.recouped, pod.Name)
		return nil
	case !overdue && (pod.DeletionTimestamp != nil || !done(pod)):
		r.awaitPod(pod, since) // a deletion is no failure of its own: another pod takes its place
		return nil
	case end != nil:
		if json.Unmarshal([]byte(end.Message), &report) != nil || report.Cause == "" {
			report = gcrequest.Report{Cause: strings.TrimSpace(fmt.Sprintf("exit code %d %s %s", end.ExitCode, end.Reason, end.Message))}
		}
	case stopped(pod):
		report.Cause = cmp.Or(pod.Status.Message, pod.Status.Reason, "it did not run")
	default:
		report.Cause = cmp.Or(artifactplugin.Crash(pod), fmt.Sprintf("it is still %s after %s", pod.Status.Phase, podTimeout))
	}
	r.recouped = append(r.recouped, pod.Name)
	if gone := b.among(report.Deleted); len(gone) > 0 { // the rest is another list, and so another pod's
		r.deleted = append(r.deleted, gone...)
		r.spent = append(r.spent, pod)
		r.more = true
		return nil
	}
	// The pod is kept for its log. Deleting it is how a person asks for another try at once.
	r.failures = append(r.failures, fmt.Sprintf("pod %s failed to delete artifacts: %s", pod.Name, report.Cause))
	r.awaited = append(r.awaited, awaited{name: pod.Name, since: since, ended: func(*corev1.Pod) bool { return false }})
	if end != nil && end.FinishedAt.After(failedAt) {
		failedAt = end.FinishedAt.Time
	}
	if left := failedAt.Add(r.retryDelay(failedAt)).Sub(r.now); left > 0 {
		r.names.AddAfter(r.name, left)
		return nil
	}
	return r.deletePod(ctx, pod, atOnce)
}

func (r *reconciliation) deletePod(ctx context.Context, pod *corev1.Pod, grace *int64) error {
	err := r.pods.Delete(ctx, pod.Name, metav1.DeleteOptions{
		GracePeriodSeconds: grace, Preconditions: metav1.NewUIDPreconditions(string(pod.UID)),
	})
	if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
		return fmt.Errorf("deleting pod %s: %w", pod.Name, err)
	}
	return nil
}

// cancelPods is for a workflow that a client has retried: its steps may write the same keys again.
func (r *reconciliation) cancelPods(ctx context.Context) error {
	list, err := r.pods.List(ctx, metav1.ListOptions{
		LabelSelector: workflow.LabelWorkflowUID + "=" + string(r.object.UID) + "," + labelComponent + "=" + component,
	})
	if err != nil {
		return fmt.Errorf("listing the pods that delete artifacts: %w", err)
	}
	for i := range list.Items {
		err = errors.Join(err, r.deletePod(ctx, &list.Items[i], atOnce))
	}
	return err
}

// A batch is the work of one pod: artifacts that share a service account and metadata.
type batch struct {
	list   gcrequest.List
	policy workflow.ArtifactGC
	// items are in the order of the list's keys, and buckets holds the JSON of its buckets.
	items   []item
	buckets []string
	// size is the length of the list in JSON, and full says that items were left for a later pod.
	size int
	full bool
}

// batches returns the first batch of each kind. A later one starts once that is done, so that no
// pod's work shifts while it runs.
func batches(items []item) []*batch {
	var all []*batch
	byKind := map[string]*batch{}
	for _, it := range items {
		policy := it.policy
		policy.Strategy = ""
		kind := encode(policy)
		if byKind[kind] == nil {
			byKind[kind] = &batch{policy: policy}
			all = append(all, byKind[kind])
		}
		byKind[kind].add(it)
	}
	return all
}

// plugins names the artifact plugins that keep the batch's artifacts.
func (b *batch) plugins() (names []string) {
	for _, bucket := range b.list.Buckets {
		if bucket.Plugin.External() && !slices.Contains(names, bucket.Plugin.Name) {
			names = append(names, bucket.Plugin.Name)
		}
	}
	return names
}

// encode is for plain data, which always has a JSON form.
func encode[T any](value T) string {
	data, _ := json.Marshal(value)
	return string(data)
}

func (b *batch) add(it item) {
	if b.full {
		return
	}
	bucket := it.location.WithKey("")
	bucket.ArchiveLogs = nil
	encoded := encode(bucket)
	key := gcrequest.Key{Deletion: it.deletion, Bucket: slices.Index(b.buckets, encoded)}
	if key.Bucket < 0 {
		key.Bucket = len(b.buckets)
		b.size += len(encoded)
	}
	b.size += len(encode(key))
	b.full = len(b.items) > 0 && (len(b.items) == gcrequest.MaxKeys || b.size > gcrequest.MaxKeyBytes)
	if b.full {
		return
	}
	if key.Bucket == len(b.buckets) {
		b.buckets = append(b.buckets, encoded)
		b.list.Buckets = append(b.list.Buckets, bucket)
	}
	b.items = append(b.items, it)
	b.list.Keys = append(b.list.Keys, key)
}

// among returns the items that have those indexes.
func (b *batch) among(deleted []int) []item {
	var items []item
	for i, it := range b.items {
		if slices.Contains(deleted, i) {
			items = append(items, it)
		}
	}
	return items
}
