package databases

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tiphys-io/tiphys/internal/database"
	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	"github.com/tiphys-io/tiphys/workflow"
)

// Reader shows the records of all archives as one. It is a storeapi.History, and works on a standby too.
type Reader struct{ set *Set }

// Reader returns the set's.
func (s *Set) Reader() Reader { return Reader{s} }

func (r Reader) archives() ([]*Archive, error) {
	if r.set.current.Load().settings == nil {
		return nil, storeapi.Errorf(storeapi.Unavailable, "the controller has yet to read its config map")
	}
	archives := r.set.Archives()
	if len(archives) == 0 {
		return nil, storeapi.ErrNoHistory
	}
	return archives, nil
}

// unavailable keeps the database's address and user from whoever asked.
func (r Reader) unavailable(err error) error {
	r.set.config.Log.WithError(err).Warn("Cannot read the archive")
	return storeapi.Errorf(storeapi.Unavailable, "the archive's database cannot be read; the controller's log says why")
}

// Namespaces returns those that have records, sorted.
func (r Reader) Namespaces(ctx context.Context) (namespaces []string, err error) {
	archives, err := r.archives()
	for _, archive := range archives {
		found, err := archive.Namespaces(ctx)
		if err != nil {
			return nil, r.unavailable(err)
		}
		namespaces = append(namespaces, found...)
	}
	slices.Sort(namespaces)
	return slices.Compact(namespaces), err
}

// listed is an entry, and where it is from.
type listed struct {
	database.Entry
	builtIn bool
}

// Workflows returns a page of the records in some namespaces, or with nil in all.
func (r Reader) Workflows(ctx context.Context, scopes storeapi.Scopes, q storeapi.WorkflowQuery) (page storeapi.WorkflowPage, err error) {
	selector, err := labels.Parse(q.LabelSelector)
	if err != nil {
		return page, storeapi.Errorf(storeapi.Invalid, "labelSelector: %v", err)
	}
	query := database.Query{
		Namespaces: slices.Collect(maps.Keys(scopes)), Phases: q.Phases, Name: q.Name, Prefix: q.Prefix,
		StartedAfter: q.CreatedAfter, FinishedBefore: q.FinishedBefore, Limit: q.Limit + 1,
	}
	query.Labels, _ = selector.Requirements()
	if query.After, err = parsePosition(q.Continue); err != nil {
		return page, err
	}
	entries, err := r.list(ctx, query)
	if err != nil {
		return page, err
	}
	if len(entries) > q.Limit {
		entries = entries[:q.Limit]
		last := entries[q.Limit-1]
		page.Continue = fmt.Sprintf("%d.%s", last.StartedAt.Unix(), last.UID)
	}
	page.Items = []json.RawMessage{}
	for _, entry := range entries {
		wf := summarize(&entry.Entry)
		created := wf.CreationTimestamp.Time
		// The built-in history follows the store: a new namespace does not see what an earlier one of its name has left.
		if entry.builtIn && created.Before(scopes[entry.Namespace]) || created.Before(q.CreatedAfter) ||
			!strings.HasPrefix(wf.Name, q.Prefix) || !selector.Matches(labels.Set(wf.Labels)) {
			continue
		}
		item, err := json.Marshal(wf)
		if err != nil {
			return page, err
		}
		page.Items = append(page.Items, item)
	}
	return page, nil
}

func (r Reader) list(ctx context.Context, query database.Query) (entries []listed, err error) {
	archives, err := r.archives()
	seen := map[string]bool{}
	for _, archive := range archives {
		found, err := archive.List(ctx, query)
		if err != nil {
			return nil, r.unavailable(err)
		}
		for _, entry := range found {
			if !seen[entry.UID] {
				seen[entry.UID] = true
				entries = append(entries, listed{entry, archive.BuiltIn})
			}
		}
	}
	slices.SortFunc(entries, func(a, b listed) int { return a.Compare(b.Position) })
	return entries, err
}

func parsePosition(token string) (database.Position, error) {
	if token == "" {
		return database.Position{}, nil
	}
	seconds, uid, _ := strings.Cut(token, ".")
	started, err := strconv.ParseInt(seconds, 10, 64)
	if err != nil || uid == "" || storeapi.CheckText("", uid) != nil {
		return database.Position{}, storeapi.Errorf(storeapi.Invalid, "continue is %.80q, which no page has given", token)
	}
	return database.Position{StartedAt: time.Unix(started, 0), UID: uid}, nil
}

// summarize takes what cannot be read for absent, so that one odd record breaks no listing.
func summarize(entry *database.Entry) *workflow.Workflow {
	wf := &workflow.Workflow{Status: workflow.Status{
		Phase: workflow.Phase(entry.Phase), StartedAt: metav1.NewTime(entry.StartedAt), FinishedAt: metav1.NewTime(entry.FinishedAt),
	}}
	wf.SetGroupVersionKind(workflow.GroupVersion.WithKind(workflow.Kind))
	_ = json.Unmarshal(entry.Metadata, &wf.ObjectMeta)
	_ = json.Unmarshal(entry.Progress, &wf.Status.Progress)
	_ = json.Unmarshal(entry.Message, &wf.Status.Message)
	wf.Namespace, wf.UID, wf.ManagedFields = entry.Namespace, types.UID(entry.UID), nil
	wf.CreationTimestamp = cmp.Or(wf.CreationTimestamp, wf.Status.StartedAt)
	delete(wf.Annotations, corev1.LastAppliedConfigAnnotation)
	return wf
}

// Workflow returns a whole record.
func (r Reader) Workflow(ctx context.Context, scope storeapi.Scope, uid string) (json.RawMessage, error) {
	archives, err := r.archives()
	if err != nil {
		return nil, err
	}
	for _, archive := range archives {
		switch record, err := archive.Get(ctx, scope.Namespace, uid); {
		case errors.Is(err, database.ErrNotFound):
		case err != nil:
			return nil, r.unavailable(err)
		case !archive.BuiltIn || !gjson.GetBytes(record, "metadata.creationTimestamp").Time().Before(scope.Since):
			return record, nil
		}
	}
	return nil, storeapi.Errorf(storeapi.NotFound, "no archived workflow in namespace %s has the UID %s", scope.Namespace, uid)
}

// Logs returns what the built-in history has of the output of a workflow's pod.
func (r Reader) Logs(ctx context.Context, scope storeapi.Scope, uid, pod string) (logs []storeapi.Log, err error) {
	if r.set.Logs != nil {
		if logs, err = r.set.Logs.Get(ctx, scope, uid, pod); err != nil {
			return nil, r.unavailable(err)
		}
	}
	return logs, nil
}

// Nodes returns one version of the nodes that a workflow has offloaded to the database.
func (r Reader) Nodes(ctx context.Context, namespace, uid, version string) (json.RawMessage, error) {
	if _, err := r.archives(); err != nil {
		return nil, err
	}
	table := r.set.NodeTable()
	if table == nil {
		return nil, storeapi.Errorf(storeapi.Invalid, "the nodes are in a database, and the controller's config map has no key persistence")
	}
	nodes, err := table.Get(ctx, database.NodesKey{Namespace: namespace, UID: uid, Version: version})
	switch {
	case errors.Is(err, database.ErrNotFound):
		return nil, storeapi.Errorf(storeapi.NotFound, "the database has no version %s of the nodes", version)
	case err != nil:
		return nil, r.unavailable(err)
	}
	return nodes, nil
}
