package archive

import (
	"cmp"
	"context"
	"maps"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/internal/base/lazymap"
	"github.com/tiphys-io/tiphys/internal/database"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine"
)

// load returns a workflow as its record is to show it. One that was deleted before its end is given one, which is stored nowhere else.
func (a *Archiver) load(ctx context.Context, obj *stored.Object) (*stored.Version, error) {
	version, err := a.config.Client.Load(ctx, obj, nil)
	if err != nil {
		return nil, err
	}
	wf := *version.Workflow
	switch {
	case version.StatusErr != nil && obj.Summary != nil:
		wf.Status = workflow.Status{
			Phase: obj.Summary.Phase, Message: "the record has no nodes, for an invalid " + version.StatusErr.Error(),
			StartedAt: metav1.NewTime(obj.Summary.StartedAt), FinishedAt: metav1.NewTime(obj.Summary.FinishedAt),
		}
	case wf.Status.Phase.Finished():
		return version, nil
	default:
		wf = *engine.EndDeleted(&wf, cmp.Or(obj.DeletionTimestamp, &metav1.Time{Time: time.Now()}).Time)
	}
	return version.With(&wf)
}

// recordOf leaves out of the metadata whatever is about the live object alone.
func recordOf(version *stored.Version, maxSize int) (*database.Record, error) {
	meta := version.Object.ObjectMeta
	meta.Finalizers, meta.DeletionTimestamp, meta.DeletionGracePeriodSeconds, meta.ManagedFields = nil, nil, nil, nil
	meta.Labels = maps.Clone(meta.Labels)
	lazymap.Set(&meta.Labels, workflow.LabelArchiving, workflow.ArchivingPersisted)
	text, err := version.Whole(&meta, maxSize)
	if err != nil {
		return nil, err
	}
	if earlier := workflow.RetriedFrom(&meta); len(earlier) > 0 && len(validation.IsValidLabelValue(earlier[0])) == 0 {
		meta.Labels[labelRetriedFrom] = earlier[0]
	}
	status := &version.Workflow.Status
	return &database.Record{
		UID: string(meta.UID), Namespace: meta.Namespace, Name: meta.Name, Phase: string(status.Phase), Labels: meta.Labels, JSON: text,
		CreatedAt:  meta.CreationTimestamp.Time,
		StartedAt:  cmp.Or(status.StartedAt.Time, meta.CreationTimestamp.Time),
		FinishedAt: cmp.Or(status.FinishedAt.Time, time.Now()),
	}, nil
}
