package ui

import (
	"context"
	"errors"
	"net/url"
	"strings"

	"github.com/tiphys-io/tiphys/internal/cli/client"
	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
)

// archivePage is how many records the page gets at a time.
const archivePage = 50

type records struct {
	Workflows []summary `json:"workflows,omitempty"`
	// Continue asks for those that follow.
	Continue string `json:"continue,omitempty"`
	// NoHistory says that the cluster keeps none.
	NoHistory bool `json:"noHistory,omitempty"`
}

func (s *Server) listArchive(ctx context.Context, query url.Values, out *stream) error {
	namespace, err := namespaceOrAll(query)
	if err != nil {
		return err
	}
	found, next, err := s.workflows.In(namespace).ListArchived(ctx, storeapi.WorkflowQuery{
		Prefix: query.Get("prefix"), Phases: strings.Fields(query.Get("phases")),
		Limit: archivePage, Continue: query.Get("continue"),
	})
	page := records{Continue: next, NoHistory: client.NoHistory(err)}
	if err != nil && !page.NoHistory {
		return err
	}
	for _, stored := range found {
		page.Workflows = append(page.Workflows, summarize(stored.Summary))
	}
	out.send(page)
	return nil
}

// readWorkflow reads the one that a query names: the record with the UID in archived, or else the live one.
func (s *Server) readWorkflow(ctx context.Context, query url.Values) (*client.Stored, error) {
	namespace, name, err := namespaceAndName(query)
	if err != nil {
		return nil, err
	}
	uid := query.Get("archived")
	if uid == "" {
		return s.workflows.In(namespace).Read(ctx, name)
	}
	if err := checkName("record", uid); err != nil {
		return nil, err
	}
	record, err := s.workflows.In(namespace).ReadArchived(ctx, uid)
	if client.NoHistory(err) || err == nil && (record == nil || record.Summary.Name != name) {
		return nil, errNoRecord
	}
	return record, err
}

var errNoRecord = errors.New("the archive has no such run; it may have expired")
