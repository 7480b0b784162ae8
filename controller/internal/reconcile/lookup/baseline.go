package lookup

import (
	"context"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/lru"

	"github.com/tiphys-io/tiphys/controller/internal/databases"
	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/indexes"
	"github.com/tiphys-io/tiphys/internal/base/lazymap"
	"github.com/tiphys-io/tiphys/internal/database"
	"github.com/tiphys-io/tiphys/internal/kube/offload"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
)

const (
	// byOrigin is the index of workflows that have succeeded, by what they were made from.
	byOrigin = "origin"
	// baselineLife is how long a baseline serves before a later one is looked for, so that a burst of workflows costs one read.
	baselineLife = 30 * time.Second
	maxBaselines = 256
	// archivePatience is how long the start of a workflow waits for the archive, once in each baselineLife.
	archivePatience = 250 * time.Millisecond
)

// originLabels go from the most telling to the least.
var originLabels = []string{workflow.LabelCron, workflow.LabelTemplate, workflow.LabelClusterTemplate}

func origins(namespace string, labels map[string]string) (keys []string) {
	for _, label := range originLabels {
		if name := labels[label]; name != "" {
			keys = append(keys, namespace+"/"+label+"="+name)
		}
	}
	return keys
}

// Baselines finds the last workflow that succeeded and was made from the same template or schedule.
type Baselines struct {
	workflows cache.Indexer
	databases *databases.Set
	// known holds a knownBaseline for each origin.
	known *lru.Cache
}

// NewBaselines takes the cache of workflows, with Indexes.
func NewBaselines(workflows cache.Indexer, databases *databases.Set) *Baselines {
	return &Baselines{workflows: workflows, databases: databases, known: lru.New(maxBaselines)}
}

// Indexes returns the index of workflows that Baselines needs.
func Indexes() cache.Indexers { return cache.Indexers{byOrigin: indexByOrigin} }

func indexByOrigin(item any) ([]string, error) {
	if obj, ok := item.(*stored.Object); ok && obj.Summary != nil && obj.Summary.Phase == workflow.Succeeded {
		return origins(obj.Namespace, obj.Labels), nil
	}
	return nil, nil
}

// knownBaseline is shared by the workflows of one origin, and never changed.
type knownBaseline struct {
	*facts.Baseline
	source    types.UID
	checkedAt time.Time
}

// fetchBaseline always answers: no workflow waits for an estimate.
func (f *Fetcher) fetchBaseline(ctx context.Context, wf *workflow.Workflow) bool {
	keys := origins(wf.Namespace, wf.Labels)
	if ref := wf.Spec.WorkflowTemplateRef; ref != nil { // it is labelled only once it starts
		label := workflow.LabelTemplate
		if ref.ClusterScope {
			label = workflow.LabelClusterTemplate
		}
		keys = append(keys, origins(wf.Namespace, map[string]string{label: ref.Name})...)
	}
	f.Facts.Baseline = &facts.Baseline{}
	for _, origin := range keys {
		if baseline := f.baselineOf(ctx, origin); baseline != nil {
			f.Facts.Baseline = baseline
			break
		}
	}
	return true
}

func (f *Fetcher) baselineOf(ctx context.Context, origin string) *facts.Baseline {
	item, _ := f.Baselines.known.Get(origin)
	known, _ := item.(knownBaseline)
	recent := f.Input.Now.Sub(known.checkedAt) < baselineLife
	if recent && known.Baseline != nil { // an archive that had none must not hide a run that has succeeded since
		return known.Baseline
	}
	var last *stored.Object
	for _, obj := range indexes.Find[stored.Object](f.Baselines.workflows, byOrigin, origin) {
		if last == nil || obj.Summary.FinishedAt.After(last.Summary.FinishedAt) {
			last = obj
		}
	}
	switch archive := f.Baselines.databases.Archive(); {
	case last != nil && last.UID != known.source:
		known = knownBaseline{Baseline: f.readBaseline(ctx, last), source: last.UID}
	case last != nil:
	case !recent && archive != nil && archive.Up():
		known = f.archivedBaseline(ctx, archive, origin, known)
	default:
		return known.Baseline // it outlasts the run that it came from
	}
	known.checkedAt = f.Input.Now
	f.Baselines.known.Add(origin, known)
	return known.Baseline
}

// readBaseline makes do without the nodes, which the cache lacks, if they cannot be read.
func (f *Fetcher) readBaseline(ctx context.Context, run *stored.Object) *facts.Baseline {
	baseline := &facts.Baseline{Seconds: secondsBetween(run.Summary.StartedAt, run.Summary.FinishedAt)}
	whole, err := f.Client.GetWhole(ctx, cache.MetaObjectToName(run))
	var loaded offload.Loaded
	if err == nil && whole.UID == run.UID {
		loaded, err = f.Client.Nodes(ctx, whole, loaded)
	}
	if err != nil {
		f.Log().WithError(err).WithField("baseline", run.Name).Debug("Cannot estimate the durations of nodes")
	}
	baseline.Nodes = durationsOf(loaded.Nodes, run.Name)
	return baseline
}

// archivedBaseline returns the last one that is known, unless the archive has a later at once.
func (f *Fetcher) archivedBaseline(ctx context.Context, archive *databases.Archive, origin string, known knownBaseline) knownBaseline {
	ctx, cancel := context.WithTimeout(ctx, archivePatience)
	defer cancel()
	namespace, label, _ := strings.Cut(origin, "/")
	query := database.Query{Namespaces: []string{namespace}, Phases: []string{string(workflow.Succeeded)}, Limit: 1}
	var entries []database.Entry
	var err error
	if query.Labels, err = labels.ParseToRequirements(label); err == nil {
		entries, err = archive.List(ctx, query)
	}
	if err != nil {
		f.Log().WithError(err).Debug("Cannot estimate the duration from the archive")
	}
	if len(entries) == 0 || types.UID(entries[0].UID) == known.source {
		return known
	}
	last := entries[0]
	baseline := &facts.Baseline{Seconds: secondsBetween(last.StartedAt, last.FinishedAt)}
	if run, _ := archive.Decoded(ctx, namespace, last.UID); run != nil { // else it makes do without the nodes
		baseline.Nodes = durationsOf(run.Status.Nodes, run.Name)
	}
	return knownBaseline{Baseline: baseline, source: types.UID(last.UID)}
}

func durationsOf(nodes workflow.Nodes, workflowName string) (seconds map[string]int64) {
	for _, node := range nodes {
		if took := secondsBetween(node.StartedAt.Time, node.FinishedAt.Time); took > 0 {
			lazymap.Set(&seconds, strings.TrimPrefix(node.Name, workflowName), took)
		}
	}
	return seconds
}

func secondsBetween(start, end time.Time) int64 {
	if start.IsZero() || end.Before(start) {
		return 0
	}
	return int64(end.Sub(start) / time.Second)
}
