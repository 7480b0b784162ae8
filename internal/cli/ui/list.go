package ui

import (
	"cmp"
	"context"
	"maps"
	"net/url"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tiphys-io/tiphys/internal/cli/client"
	"github.com/tiphys-io/tiphys/internal/cli/headline"
	"github.com/tiphys-io/tiphys/internal/cli/kubeconfig"
	"github.com/tiphys-io/tiphys/workflow"
)

type session struct {
	Cluster   string `json:"cluster"`
	Namespace string `json:"namespace"`
	// Namespaces is absent if they cannot be listed. The page then lets one be typed.
	Namespaces []string `json:"namespaces,omitempty"`
}

// session answers at once, and again with the namespaces, as the cluster may be slow or unreachable.
func (s *Server) session(ctx context.Context, _ url.Values, out *stream) error {
	answer := session{Cluster: kubeconfig.Current(s.config).Host, Namespace: s.namespace}
	if address, err := url.Parse(answer.Cluster); err == nil && address.Host != "" {
		answer.Cluster = address.Host
	}
	out.send(answer)
	list, err := s.core.Namespaces().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for i := range list.Items {
		answer.Namespaces = append(answer.Namespaces, list.Items[i].Name)
	}
	out.send(answer)
	return nil
}

// A summary is a row of the list. Here and elsewhere, times are Unix seconds.
type summary struct {
	UID       types.UID      `json:"uid"`
	Namespace string         `json:"namespace"`
	Name      string         `json:"name"`
	Phase     workflow.Phase `json:"phase"`
	// Run changes with each retry, which keeps the UID.
	Run      string `json:"run,omitempty"`
	Progress string `json:"progress,omitempty"`
	// Message is the headline, and Waits its kind if the workflow is held up by something other than a suspension.
	Message   string        `json:"message,omitempty"`
	Waits     headline.Kind `json:"waits,omitempty"`
	Suspended bool          `json:"suspended,omitempty"`
	Reason    string        `json:"reason,omitempty"`
	Stopping  bool          `json:"stopping,omitempty"`
	Deleted   bool          `json:"deleted,omitempty"`
	Created   int64         `json:"created"`
	Started   int64         `json:"started,omitempty"`
	Finished  int64         `json:"finished,omitempty"`
}

func summarize(wf *workflow.Workflow) summary { return summarizeAs(wf, headline.Of(wf)) }

func summarizeAs(wf *workflow.Workflow, line headline.Headline) summary {
	if line.Kind == headline.Failure || line.Kind == headline.Suspended {
		line.Kind = ""
	}
	return summary{
		UID: wf.UID, Namespace: wf.Namespace, Name: wf.Name, Run: wf.Annotations[workflow.AnnotationRun],
		Phase: cmp.Or(wf.Status.Phase, workflow.Pending), Progress: wf.Status.Progress, Message: brief(line.Text), Waits: line.Kind,
		Suspended: wf.IsSuspended() && !wf.Status.Phase.Finished(), Reason: brief(wf.SuspendReason()),
		Stopping: wf.Spec.Shutdown != "", Deleted: wf.DeletionTimestamp != nil, Created: unix(wf.CreationTimestamp.Time),
		Started: unix(wf.Status.StartedAt.Time), Finished: unix(wf.Status.FinishedAt.Time),
	}
}

func unix(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.Unix()
}

// maxBrief bounds, in bytes, text that is sent for every workflow or step.
const maxBrief = 500

func brief(text string) string { return shorten(text, maxBrief) }

func shorten(text string, size int) string {
	for i := range text {
		if i >= size {
			return text[:i] + "…"
		}
	}
	return text
}

// A listChange has every workflow if it is the first of its stream.
type listChange struct {
	Workflows []summary   `json:"workflows,omitempty"`
	Gone      []types.UID `json:"gone,omitempty"`
}

func (s *Server) followList(ctx context.Context, query url.Values, out *stream) error {
	namespace, err := namespaceOrAll(query)
	if err != nil {
		return err
	}
	l := &lister{out: out, unsent: map[types.UID]*summary{}, offloaded: map[types.UID]*offloadedRow{}}
	l.changed = out.whenFired(ctx, minSendInterval, l.sendChange)
	l.needsNodes = out.whenFired(ctx, minNodesInterval, func() { l.readNodes(ctx) })
	listed := false
	return s.workflows.In(namespace).Mirror(ctx, "", func() {
		listed = true
		l.changed.fire()
		l.needsNodes.fire()
	}, func(stored *client.Stored, deleted bool) {
		l.see(stored, deleted)
		if listed {
			l.changed.fire()
			l.needsNodes.fire()
		}
	})
}

// Offloaded nodes are large, so a list reads them seldom, and only for the newest of the workflows whose headlines need them.
const (
	minNodesInterval = 5 * time.Second
	maxNodeReads     = 10
)

// A lister keeps one page up to date with a list.
type lister struct {
	out                 *stream
	changed, needsNodes trigger

	mu sync.Mutex
	// unsent has nil for a workflow that is gone.
	unsent    map[types.UID]*summary
	offloaded map[types.UID]*offloadedRow
}

// An offloadedRow is a workflow whose headline needs nodes that are not in it.
type offloadedRow struct {
	stored *client.Stored
	// line comes from the nodes of an earlier state, until current is set.
	line    headline.Headline
	current bool
}

func (l *lister) see(stored *client.Stored, deleted bool) {
	wf := stored.Summary
	line := headline.OfStored(stored)
	l.mu.Lock()
	defer l.mu.Unlock()
	earlier := l.offloaded[wf.UID]
	delete(l.offloaded, wf.UID)
	if deleted {
		l.unsent[wf.UID] = nil
		return
	}
	if stored.Offloaded() && (wf.Status.Phase == workflow.Running && !wf.IsSuspended() || wf.Status.Phase.Unsuccessful()) {
		if earlier != nil && earlier.stored.Summary.Status.Phase == wf.Status.Phase {
			line = earlier.line
		}
		l.offloaded[wf.UID] = &offloadedRow{stored: stored, line: line}
	}
	l.unsent[wf.UID] = new(summarizeAs(wf, line))
}

func (l *lister) readNodes(ctx context.Context) {
	l.mu.Lock()
	rows := slices.SortedFunc(maps.Values(l.offloaded), func(a, b *offloadedRow) int {
		x, y := a.stored.Summary, b.stored.Summary
		return cmp.Or(y.CreationTimestamp.Compare(x.CreationTimestamp.Time), cmp.Compare(x.UID, y.UID))
	})
	l.mu.Unlock()
	for _, row := range rows[:min(len(rows), maxNodeReads)] {
		if row.current {
			continue
		}
		row.current = true
		wf, err := row.stored.Decode(ctx)
		if err != nil {
			continue // The workflow's own page says why.
		}
		line := headline.Of(wf)
		l.mu.Lock()
		if latest := l.offloaded[wf.UID]; latest != nil && latest.stored.Summary.Status.Phase == wf.Status.Phase {
			latest.line = line
			l.unsent[wf.UID] = new(summarizeAs(latest.stored.Summary, line))
			l.changed.fire()
		}
		l.mu.Unlock()
	}
}

func (l *lister) sendChange() {
	var change listChange
	l.mu.Lock()
	for uid, row := range l.unsent {
		if row == nil {
			change.Gone = append(change.Gone, uid)
		} else {
			change.Workflows = append(change.Workflows, *row)
		}
	}
	clear(l.unsent)
	l.mu.Unlock()
	l.out.send(change)
}
