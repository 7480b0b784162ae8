// Package segments deletes the WorkflowSegments that no workflow needs, and bounds those of a namespace.
// It reads only their metadata; package offload reads and writes what is in them.
package segments

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/controller/internal/informer"
	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/indexes"
	"github.com/tiphys-io/tiphys/internal/base/fair"
	"github.com/tiphys-io/tiphys/internal/kube/offload"
	"github.com/tiphys-io/tiphys/queue"
	"github.com/tiphys-io/tiphys/workflow"
)

const (
	byWorkflow  = "workflow"
	taskTimeout = time.Minute

	// A write that has not committed its segments after this many graces is taken to have failed, and is made to.
	gracesToCommit = 12
)

type Config struct {
	queue.Config
	// API must be usable, and carries the collector's rate limit.
	API    *rest.Config
	Client *stored.Client
	// Workflows is the controller's cache.
	Workflows cache.Store
	// Namespace returns the one to watch, or "" for all. It is not called before the informer runs.
	Namespace func() string
	// Instance returns the controller's instance ID. The segments of another instance's workflow are left alone.
	Instance func() string
	// Resolving reports whether the nodes of a deleted workflow have yet to be read.
	Resolving func(types.UID) bool
	// NamespaceLimit is in bytes. See Excess and Admit.
	NamespaceLimit int
}

// Collector stands in for Kubernetes' garbage collector.
type Collector struct {
	// Informer is for the caller to run. Nothing waits for it, so a cluster without the CRD still runs workflows that fit.
	Informer cache.SharedIndexInformer
	// Grace is the time between two looks at a workflow, and for which garbage stays, for readers of an older version.
	Grace time.Duration

	config Config
	client metadata.Getter
	tasks  *queue.Queue[task]
}

// task is a look at a workflow's segments or, if segment is set, the deletion of one.
type task struct {
	workflow cache.ObjectName
	// overdue is the base of a write that has had its time to commit.
	overdue string

	segment    string
	uid, owner types.UID
	// ownerGone is set if a live read did not find the workflow that the segment was written for.
	ownerGone bool
}

func (t task) flow() fair.Flow { return queue.ByNamespace(t.workflow) }

func (t task) String() string {
	if t.segment != "" {
		return fmt.Sprintf("delete %s %s/%s", offload.Kind, t.workflow.Namespace, t.segment)
	}
	return fmt.Sprintf("sweep the segments of workflow %s", t.workflow)
}

type segment = metav1.PartialObjectMetadata

// New returns a collector that has not yet contacted the API server.
func New(config Config) *Collector {
	c := &Collector{
		Grace: 5 * time.Second, config: config, tasks: queue.New(config.Config, task.flow),
		client: metadata.NewForConfigOrDie(config.API).Resource(offload.Resource),
	}
	c.Informer = informer.New(informer.Options{
		Source:  func() *cache.ListWatch { return informer.From(c.client.Namespace(config.Namespace()), "") },
		Example: &segment{}, Transform: informer.Trimming(trim),
		Indexers: cache.Indexers{byWorkflow: indexByWorkflow, cache.NamespaceIndex: cache.MetaNamespaceIndexFunc},
		// The workflow that comes to need a segment says what is missing.
		Expected: func(err error) bool { return apierrors.IsNotFound(err) || apierrors.IsForbidden(err) },
	})
	informer.OnChange(c.Informer, func(_, after *segment) {
		if after != nil {
			c.Check(workflowOf(after))
		}
	})
	return c
}

func workflowOf(s *segment) cache.ObjectName {
	return cache.NewObjectName(s.Namespace, offload.WorkflowOf(s.Name))
}

func indexByWorkflow(item any) ([]string, error) {
	if name := workflowOf(item.(*segment)); name.Name != "" {
		return []string{name.String()}, nil
	}
	return nil, nil
}

func trim(s *segment) {
	*s = segment{ObjectMeta: metav1.ObjectMeta{
		Namespace: s.Namespace, Name: s.Name, UID: s.UID, ResourceVersion: s.ResourceVersion,
		Annotations: map[string]string{
			offload.AnnotationBase:  fmt.Sprintf("%.100s", s.Annotations[offload.AnnotationBase]),
			offload.AnnotationBytes: strconv.Itoa(bytesOf(s)),
		},
	}}
}

func (c *Collector) segmentsOf(name cache.ObjectName) []*segment {
	return indexes.Find[segment](c.Informer.GetIndexer(), byWorkflow, name.String())
}

// Check queues a look at a workflow's segments, if it has any. It is for each event of the workflow.
func (c *Collector) Check(name cache.ObjectName) {
	if len(c.segmentsOf(name)) > 0 { // one that the cache lacks is an event of its own
		c.tasks.AddAfter(task{workflow: name}, c.Grace)
	}
}

// Run works through the queue until ctx ends.
func (c *Collector) Run(ctx context.Context) {
	c.tasks.Run(ctx, func(ctx context.Context, t task) error {
		ctx, cancel := context.WithTimeout(ctx, taskTimeout)
		defer cancel()
		if t.segment != "" {
			return c.delete(ctx, t)
		}
		return c.sweep(ctx, t)
	})
}

// sweep finds the segments that the workflow does not name, and that no write can come to name.
func (c *Collector) sweep(ctx context.Context, t task) error {
	// The segments are read first and the workflow live, so that none was written for a later version than this.
	segments := c.segmentsOf(t.workflow)
	if len(segments) == 0 {
		return nil
	}
	live, err := c.config.Client.GetWhole(ctx, t.workflow)
	switch {
	case apierrors.IsNotFound(err) && !apierrors.IsUnexpectedServerError(err):
		live = &stored.Object{}
	case err != nil:
		return fmt.Errorf("reading the workflow: %w", err)
	case live.Labels[workflow.LabelInstanceID] != c.config.Instance():
		return nil
	}
	names, err := offload.Referenced(t.workflow.Name, live.OffloadReference())
	if err != nil {
		return nil //nolint:nilerr // a later release may have written it, or somebody may repair it
	}
	needed, current := sets.New(names...), offload.BaseOf(live.Meta())
	uncommitted := false
	for _, s := range segments {
		switch base := s.Annotations[offload.AnnotationBase]; {
		case needed.Has(s.Name):
		case base == current && live.UID != "":
			uncommitted = true
		default:
			owner, _, _ := strings.Cut(base, "/")
			deletion := task{workflow: t.workflow, segment: s.Name, uid: s.UID, owner: types.UID(owner), ownerGone: owner != string(live.UID)}
			c.tasks.AddAfter(deletion, c.Grace)
		}
	}
	if !uncommitted {
		return nil
	}
	if t.overdue != current {
		c.tasks.AddAfter(task{workflow: t.workflow, overdue: current}, gracesToCommit*c.Grace)
		return nil
	}
	// Their writer may only be frozen, so they are garbage only once its write must fail. That event leads back here.
	if err := c.config.Client.Fence(ctx, live); err != nil {
		return fmt.Errorf("changing the workflow, to end a write that left segments behind: %w", err)
	}
	return nil
}

func (c *Collector) delete(ctx context.Context, t task) error {
	// While the cache still has a deleted workflow, the event that will have its nodes read is yet to come.
	cached := stored.Cached(c.config.Workflows, t.workflow)
	if t.ownerGone && cached != nil && cached.UID == t.owner || c.config.Resolving(t.owner) {
		c.tasks.AddAfter(t, c.Grace)
		return nil
	}
	options := metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(t.uid))}
	err := c.client.Namespace(t.workflow.Namespace).Delete(ctx, t.segment, options)
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return nil
	}
	return err
}
