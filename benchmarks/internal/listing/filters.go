package listing

import (
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	"github.com/tiphys-io/tiphys/workflow"
)

type query = storeapi.WorkflowQuery

// filter is a page that a user may ask for.
type filter struct {
	name string
	// namespace is "" for all.
	namespace string
	query     query
	// deep asks for a page near the archive's beginning, by a token that the controller gave.
	deep bool
	// unindexed is set if no index of Argo's schema can find the page, so that its cost grows with the archive. It fails no run.
	unindexed bool
}

func (a archive) filters() []filter {
	selector := func(text string) query { return query{LabelSelector: text} }
	phase := func(phase workflow.Phase) []string { return []string{string(phase)} }
	return []filter{
		{name: "all namespaces"},
		{name: "all namespaces, a page of 1,000", query: query{Limit: storeapi.MaxPageSize}},
		{name: "all namespaces, a deep page", deep: true},
		{name: "a namespace with 50 %", namespace: "production"},
		{name: "a namespace with 50 %, a deep page", namespace: "production", deep: true},
		{name: "a namespace with 0.1 %", namespace: "sandbox"},
		{name: "a namespace with none", namespace: "empty"},
		{name: "a phase of 10 %", query: query{Phases: phase(workflow.Failed)}},
		{name: "a phase of 0.5 %", query: query{Phases: phase(workflow.Error)}},
		{name: "a phase of 0.5 %, in a namespace", namespace: "team-3", query: query{Phases: phase(workflow.Error)}},
		{name: "since a day ago", query: query{CreatedAfter: a.end.Add(-24 * time.Hour)}},
		{name: "older than half", query: query{FinishedBefore: a.startOf(a.size / 2)}},
		{name: "a name", query: query{Name: a.record(0).name, Limit: 1}},
		{name: "a name of none, in a namespace", namespace: "production", query: query{Name: "absent", Limit: 1}},
		{name: "a prefix of 95 %", query: query{Prefix: "etl-"}},
		{name: "a prefix of 2 %", query: query{Prefix: "etl-07"}},
		{name: "a prefix of 0.005 %", query: query{Prefix: "hotfix"}},
		{name: "a prefix of none", query: query{Prefix: "etl-07-x"}},
		{name: "a prefix of 5 %, all old", query: query{Prefix: retired}, unindexed: true},
		{name: "a label of 12 %", query: selector("team=team-3")},
		{name: "a label of 12 %, a deep page", query: selector("team=team-3"), deep: true},
		{name: "a label of 2 %", query: selector(labelTemplate + "=etl-07")},
		{name: "a label of 0.3 %", query: selector("workflows.argoproj.io/creator=user-7")},
		{name: "a label of 0.005 %", query: selector("release=candidate")},
		{name: "a label of 0.005 %, by its key", query: selector("release")},
		{name: "a label of none", query: selector("team=absent")},
		{name: "a label of none, in a namespace", namespace: "production", query: selector("team=absent")},
		{name: "a label of 5 %, all old", query: selector(labelTemplate + "=" + retired), unindexed: true},
		{name: "labels of 12 % and 2 %", query: selector("team=team-3," + labelTemplate + "=etl-07"), unindexed: true},
		{
			name:  "a label of 12 %, a phase of 0.5 %",
			query: query{LabelSelector: "team=team-3", Phases: phase(workflow.Error)}, unindexed: true,
		},
		{name: "not a label of 12 %", query: selector("team!=team-3")},
		{
			name: "a template's last success", namespace: "production",
			query: query{LabelSelector: labelTemplate + "=etl-07", Phases: phase(workflow.Succeeded), Limit: 1},
		},
		{name: "a phase of none", query: query{Phases: phase(workflow.Running)}, unindexed: true},
		{name: "not a label that all have", query: selector("!team"), unindexed: true},
	}
}

// page returns the records that a query must give, after a record unless that is nil.
func (a archive) page(namespace string, q query, after *record) ([]*record, error) {
	selector, err := labels.Parse(q.LabelSelector)
	if err != nil {
		return nil, err
	}
	var found []*record
	for number := a.size - 1; number >= 0; number-- {
		if len(found) >= q.Limit && a.startOf(number).Before(found[len(found)-1].started) {
			break
		}
		switch r := a.record(number); {
		case namespace != "" && r.namespace != namespace, after != nil && r.compare(after) <= 0:
		case q.Name != "" && r.name != q.Name, !strings.HasPrefix(r.name, q.Prefix):
		case len(q.Phases) > 0 && !slices.Contains(q.Phases, string(r.phase)):
		case r.started.Before(q.CreatedAfter), !q.FinishedBefore.IsZero() && r.finished().After(q.FinishedBefore):
		case selector.Empty() || selector.Matches(labels.Set(r.labels())):
			found = append(found, r)
		}
	}
	slices.SortFunc(found, (*record).compare)
	return found[:min(len(found), q.Limit)], nil
}
