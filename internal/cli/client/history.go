package client

import (
	"context"
	"errors"
	"sync"
	"time"

	"k8s.io/client-go/rest"

	"github.com/tiphys-io/tiphys/internal/cli/kubeconfig"
	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	storeclient "github.com/tiphys-io/tiphys/internal/store/client"
	"github.com/tiphys-io/tiphys/internal/store/connect"
)

const (
	// sessionLife is less than that of a login.
	sessionLife = 10 * time.Minute
	// failureLife is how long a failure to connect stands, so that a command with many steps tries once.
	failureLife = 10 * time.Second
)

// History is the way to the controller's archive and store. It connects only once it is used, and is safe for concurrent use.
type History struct {
	// Namespace is that of the store's Service, or "" for the usual one.
	Namespace string

	config *rest.Config

	mu      sync.Mutex
	session *connect.Session
	// openedWith is the version of the config that the session, or the error, comes from.
	openedWith *rest.Config
	err        error
	expires    time.Time
}

// NoHistory reports whether an error only says that the cluster keeps no archived workflows.
func NoHistory(err error) bool {
	failure, _ := errors.AsType[*storeapi.Error](err)
	return errors.Is(err, connect.ErrNoService) || failure != nil && *failure == *storeapi.ErrNoHistory
}

// Client returns one that is good for a few minutes.
func (h *History) Client(ctx context.Context) (*storeclient.Client, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	options, err := kubeconfig.Store(h.config)
	if err != nil {
		return nil, err
	}
	// An old login is left to expire, since a transfer may still use it.
	if time.Now().After(h.expires) || options.Config != h.openedWith {
		options.Namespace, options.Reading = h.Namespace, true
		session, err := connect.Open(ctx, options)
		if err != nil && ctx.Err() != nil { // That says nothing to other callers.
			return nil, err
		}
		h.session, h.err, h.openedWith = session, err, options.Config
		if h.expires = time.Now().Add(sessionLife); h.err != nil {
			h.session, h.expires = nil, time.Now().Add(failureLife)
		}
	}
	if h.err != nil {
		return nil, h.err
	}
	return h.session.Client, nil
}

// Close logs out, if it has logged in.
func (h *History) Close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.session != nil {
		h.session.Close()
	}
	h.session, h.expires = nil, time.Time{}
}

// History returns the one that all objects of this cluster share.
func (c *Objects) History() *History { return c.offloaded.history }

// ListArchived returns a page of archived workflows, and the token for the next if there is one.
// Each has only its summary until it is decoded.
func (c *Objects) ListArchived(ctx context.Context, query storeapi.WorkflowQuery) (found []*Stored, next string, err error) {
	archive, err := c.History().Client(ctx)
	if err != nil {
		return nil, "", err
	}
	page, err := archive.ListWorkflows(ctx, c.namespace, query)
	if err != nil {
		return nil, "", err
	}
	for _, item := range page.Items {
		stored, err := c.parseStored(item)
		if err != nil {
			return nil, "", err
		}
		stored.Archived, stored.summaryOnly = true, true
		found = append(found, stored)
	}
	return found, page.Continue, nil
}

// ReadArchived returns the record of the workflow with that UID, or nil.
func (c *Objects) ReadArchived(ctx context.Context, uid string) (*Stored, error) {
	archive, err := c.History().Client(ctx)
	if err != nil {
		return nil, err
	}
	record, err := archive.GetWorkflow(ctx, c.namespace, uid)
	if errors.Is(err, storeclient.ErrNotFound) && !NoHistory(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	stored, err := c.parseStored(record)
	if err == nil {
		stored.Archived = true
	}
	return stored, err
}

// FindArchived returns the record of the last workflow that had a name, or with "" of the last of all. It is nil if there is none.
func (c *Objects) FindArchived(ctx context.Context, name string) (*Stored, error) {
	found, _, err := c.ListArchived(ctx, storeapi.WorkflowQuery{Name: name, Limit: 1})
	if len(found) == 0 || err != nil {
		return nil, err
	}
	return c.ReadArchived(ctx, string(found[0].Summary.UID))
}
