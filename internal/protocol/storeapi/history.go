package storeapi

import (
	"context"
	"encoding/json"
	"net/url"
	"strconv"
	"strings"
	"time"
)

// The number of archived workflows in a page.
const (
	DefaultPageSize = 100
	MaxPageSize     = 1000
)

// WorkflowQuery selects a page of archived workflows. Zero fields select all.
type WorkflowQuery struct {
	Name, Prefix, LabelSelector  string
	Phases                       []string
	CreatedAfter, FinishedBefore time.Time

	Limit    int
	Continue string
}

// WorkflowPage has workflows, from the one that started last. Each has only its metadata, and the phase, times, progress and message
// of its status. There are more if Continue is set, even if this page is short.
type WorkflowPage struct {
	Items    []json.RawMessage `json:"items"`
	Continue string            `json:"continue,omitempty"`
}

// Log is what one container printed. Each line begins with its time and a space, as a kubelet gives it.
type Log struct {
	Container string `json:"container"`
	// Truncated says that earlier lines were left out.
	Truncated bool   `json:"truncated,omitempty"`
	Data      []byte `json:"data"`
}

// Values returns the query as a URL has it.
func (q *WorkflowQuery) Values() url.Values {
	values := url.Values{"phase": q.Phases}
	for name, text := range map[string]string{"name": q.Name, "prefix": q.Prefix, "labelSelector": q.LabelSelector, "continue": q.Continue} {
		if text != "" {
			values.Set(name, text)
		}
	}
	for name, at := range map[string]time.Time{"createdAfter": q.CreatedAfter, "finishedBefore": q.FinishedBefore} {
		if !at.IsZero() {
			values.Set(name, at.UTC().Format(time.RFC3339))
		}
	}
	if q.Limit != 0 {
		values.Set("limit", strconv.Itoa(q.Limit))
	}
	return values
}

// ParseWorkflowQuery is the inverse of Values.
func ParseWorkflowQuery(values url.Values) (q WorkflowQuery, err error) {
	const maxPhases = 8
	q = WorkflowQuery{
		Name: values.Get("name"), Prefix: values.Get("prefix"), LabelSelector: values.Get("labelSelector"),
		Phases: values["phase"], Continue: values.Get("continue"), Limit: DefaultPageSize,
	}
	if len(q.Phases) > maxPhases {
		return q, Errorf(Invalid, "a query may name at most %d phases", maxPhases)
	}
	if err := CheckText("the name, prefix or phase", q.Name+q.Prefix+strings.Join(q.Phases, "")); err != nil {
		return q, err
	}
	for name, at := range map[string]*time.Time{"createdAfter": &q.CreatedAfter, "finishedBefore": &q.FinishedBefore} {
		if text := values.Get(name); text != "" {
			if *at, err = time.Parse(time.RFC3339, text); err != nil {
				return q, Errorf(Invalid, "%s is %.40q, and must be a time such as 2026-03-01T12:00:00Z", name, text)
			}
		}
	}
	if text := values.Get("limit"); text != "" {
		if q.Limit, err = strconv.Atoi(text); err != nil || q.Limit < 1 || q.Limit > MaxPageSize {
			return q, Errorf(Invalid, "limit is %.20q, and must be from 1 to %d", text, MaxPageSize)
		}
	}
	return q, nil
}

// CheckText accepts what every database can compare: printable ASCII, as the names of Kubernetes are.
func CheckText(what, text string) error {
	if len(text) > maxKeyBytes || strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' }) {
		return Errorf(Invalid, "%s %.140q is not valid: use at most %d printable ASCII characters", what, text, maxKeyBytes)
	}
	return nil
}

// ErrNoHistory is the answer of a controller that keeps no records.
var ErrNoHistory = &Error{Reason: NotFound, Message: "the controller keeps no history"}

// A Scope is a namespace, and the time at which the one that now has that name was created, or zero if that does not matter.
type Scope struct {
	Namespace string
	Since     time.Time
}

// Scopes is several, by name.
type Scopes map[string]time.Time

// History is what the store serves of workflows. It checks no rights.
type History interface {
	// Namespaces returns those that have archived workflows.
	Namespaces(ctx context.Context) ([]string, error)
	// Workflows lists those of the scopes, or of all namespaces if they are nil.
	Workflows(ctx context.Context, scopes Scopes, query WorkflowQuery) (WorkflowPage, error)
	Workflow(ctx context.Context, scope Scope, uid string) (json.RawMessage, error)
	// Logs and Nodes are also for a workflow that is still live.
	Logs(ctx context.Context, scope Scope, uid, pod string) ([]Log, error)
	Nodes(ctx context.Context, namespace, uid, version string) (json.RawMessage, error)
}
