package archive

import (
	"context"
	"encoding/json"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/controller/internal/databases"
	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/internal/database"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/reason"
)

// labelRetriedFrom is in the table of labels alone. It has the UID of the record that a run was retried from.
const labelRetriedFrom = workflow.AnnotationRetriedFrom

// runsInUse are those whose records, logs and artifacts stay past their time: the run is still a workflow, or has an heir.
// An heir is a later run that has kept some of its steps.
type runsInUse struct {
	uids sets.Set[string]
	// names are those of the workflows that a resubmit was made from.
	names sets.Set[cache.ObjectName]
}

func (r runsInUse) has(expired database.Expired) bool {
	return r.uids.Has(expired.UID) || r.names.Has(cache.NewObjectName(expired.Namespace, expired.Name))
}

func usedByWorkflows(workflows cache.Store) runsInUse {
	runs := runsInUse{uids: sets.New[string](), names: sets.New[cache.ObjectName]()}
	for _, item := range workflows.List() {
		obj := item.(*stored.Object)
		runs.uids.Insert(string(obj.UID))
		runs.uids.Insert(workflow.RetriedFrom(obj.Meta())...)
		if name := obj.Labels[workflow.LabelResubmittedFrom]; name != "" {
			runs.names.Insert(cache.NewObjectName(obj.Namespace, name))
		}
	}
	return runs
}

// addHeirs adds those of a batch that have an heir in the archive. A chain of them goes from its end, one link a sweep.
func (r runsInUse) addHeirs(ctx context.Context, archive *databases.Archive, batch []database.Expired) error {
	var uids, names []string
	for _, expired := range batch {
		uids, names = append(uids, expired.UID), append(names, expired.Name)
	}
	err := eachLabelled(ctx, archive, labelRetriedFrom, uids, func(_ *database.Entry, meta *metav1.ObjectMeta) error {
		r.uids.Insert(workflow.RetriedFrom(meta)...)
		return nil
	})
	if err != nil {
		return err
	}
	return eachLabelled(ctx, archive, workflow.LabelResubmittedFrom, names, func(heir *database.Entry, meta *metav1.ObjectMeta) error {
		wf, err := archive.Decoded(ctx, heir.Namespace, heir.UID)
		if wf != nil && reusesSteps(wf) {
			r.names.Insert(cache.NewObjectName(heir.Namespace, meta.Labels[workflow.LabelResubmittedFrom]))
		}
		return err
	})
}

func reusesSteps(wf *workflow.Workflow) bool {
	for _, node := range wf.Status.Nodes {
		if reason.IsReused(node) {
			return true
		}
	}
	return false
}

// eachLabelled visits the records that have a label with one of some values.
func eachLabelled(
	ctx context.Context, archive *databases.Archive, key string, values []string, visit func(*database.Entry, *metav1.ObjectMeta) error,
) error {
	values = slices.DeleteFunc(values, func(value string) bool { return len(validation.IsValidLabelValue(value)) > 0 })
	if len(values) == 0 {
		return nil
	}
	requirement, err := labels.NewRequirement(key, selection.In, values)
	if err != nil {
		return err
	}
	for query := (database.Query{Labels: labels.Requirements{*requirement}, Limit: expiryBatch}); ; {
		entries, err := archive.List(ctx, query)
		for i := 0; i < len(entries) && err == nil; i++ {
			if meta := new(metav1.ObjectMeta); json.Unmarshal(entries[i].Metadata, meta) == nil {
				err = visit(&entries[i], meta)
			}
		}
		if len(entries) < query.Limit || err != nil {
			return err
		}
		query.After = entries[len(entries)-1].Position
	}
}
