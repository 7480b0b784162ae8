package archive

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/tidwall/gjson"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/controller/internal/databases"
	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/internal/database"
	"github.com/tiphys-io/tiphys/internal/kube/offload"
	"github.com/tiphys-io/tiphys/workflow"
)

// syncGone archives a workflow that no finalizer kept, as when it was deleted by force. Only this process knows of it.
func (a *Archiver) syncGone(ctx context.Context, t task) error {
	parked, _ := a.gone.Load(t.gone)
	obj, ok := parked.(*stored.Object)
	if !ok {
		return nil
	}
	if archive := a.config.Databases.Archive(); archive != nil {
		err := a.recordGone(ctx, archive, obj)
		// Nothing would ever change what the database refuses, and the event has said so.
		if err != nil && !errors.Is(err, offload.ErrOutdated) && !errors.Is(err, stored.ErrTooLarge) && !archive.Refused(err) {
			return err
		}
	}
	a.gone.CompareAndDelete(t.gone, parked)
	return nil
}

func (a *Archiver) recordGone(ctx context.Context, archive *databases.Archive, obj *stored.Object) error {
	if a.isRecorded(archive, obj) || !obj.Completed() && !workflow.AwaitsArchive(obj.Meta()) && !selectsFailed(archive, obj) {
		return nil
	}
	// The event is the same if only its instance label has changed.
	switch live, err := a.config.Client.GetMeta(ctx, cache.MetaObjectToName(obj)); {
	case err == nil && live.UID == obj.UID:
		return nil
	case err != nil && !apierrors.IsNotFound(err):
		return fmt.Errorf("reading the workflow: %w", err)
	}
	if !obj.Completed() {
		// After a broken watch, the last version that was seen need not be the last that there was.
		record, err := archive.Get(ctx, obj.Namespace, string(obj.UID))
		run := gjson.GetBytes(record, "metadata.annotations."+gjson.Escape(workflow.AnnotationRun)).Str
		if err == nil && run == obj.Annotations[workflow.AnnotationRun] {
			return nil
		}
		if err != nil && !errors.Is(err, database.ErrNotFound) {
			return fmt.Errorf("reading the record: %w", err)
		}
	}
	return a.record(ctx, archive, obj)
}

// selectsFailed reports whether an archive takes a workflow once it has the labels that its deletion gives it.
func selectsFailed(archive *databases.Archive, obj *stored.Object) bool {
	failed := labels.Set{workflow.LabelPhase: string(workflow.Failed), workflow.LabelCompleted: "true"}
	return archive.Selector.Matches(labels.Merge(obj.Labels, failed))
}

// deleteRunningPods does for a deleted workflow what Kubernetes would have, were it not waiting for its record.
func (a *Archiver) deleteRunningPods(ctx context.Context, obj *stored.Object) error {
	if obj.Completed() || obj.DeletionTimestamp == nil || slices.Contains(obj.Finalizers, metav1.FinalizerOrphanDependents) {
		return nil
	}
	pods := a.config.Core.Pods(obj.Namespace)
	list, err := pods.List(ctx, metav1.ListOptions{
		LabelSelector: workflow.LabelWorkflow + "=" + obj.Name, FieldSelector: "status.phase!=Succeeded,status.phase!=Failed",
	})
	if err != nil {
		return fmt.Errorf("listing the workflow's pods: %w", err)
	}
	for i := range list.Items {
		pod := &list.Items[i]
		if pod.DeletionTimestamp != nil || !metav1.IsControlledBy(pod, obj) {
			continue
		}
		err := pods.Delete(ctx, pod.Name, metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(pod.UID))})
		if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
			return fmt.Errorf("deleting pod %s: %w", pod.Name, err)
		}
	}
	return nil
}
