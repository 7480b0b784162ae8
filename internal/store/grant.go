package store

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"fmt"

	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	"github.com/tiphys-io/tiphys/internal/store/auth"
)

const (
	// grantKeyFile is kept with the content, so that all replicas share it and an archived workflow's grant stays good.
	grantKeyFile = "grant.key"
	minGrantKey  = 26
)

func (c *catalog) loadGrantKey(ctx context.Context) (err error) {
	c.grantKey, err = c.readOrCreate(ctx, grantKeyFile, func() ([]byte, error) { return []byte(rand.Text() + rand.Text()), nil })
	if err == nil && len(c.grantKey) < minGrantKey {
		err = fmt.Errorf("it has only %d bytes: restore it from a backup, or remove it", len(c.grantKey))
	}
	if err != nil {
		return fmt.Errorf("the store's file %s: %w", grantKeyFile, err)
	}
	return nil
}

// GrantKey returns the key for storeapi.Grant, or nil if the store has no content.
func (s *Server) GrantKey() []byte {
	if s.catalog == nil {
		return nil
	}
	return s.catalog.grantKey
}

// applyGrant confines a request to the artifacts that its grant names, if it has one. It returns the right that the caller
// then needs: a grant is no credential, and is worth something only to those who may read the namespace's workflows.
func (s *Server) applyGrant(r *request, action auth.Action) (auth.Action, error) {
	signed := r.Header.Get(storeapi.HeaderGrant)
	if signed == "" {
		return action, nil
	}
	grant := storeapi.ReadGrant(signed)
	switch {
	case grant.Namespace != action.Namespace || !hmac.Equal([]byte(signed), []byte(grant.Sign(s.GrantKey()))):
		return action, storeapi.Errorf(storeapi.Forbidden, "the grant is not one that this store made for namespace %s", action.Namespace)
	case action.Resource != auth.Artifacts || !action.Reads():
		return action, storeapi.Errorf(storeapi.Forbidden, "a grant is only for reading artifacts")
	}
	r.grant = &grant
	return auth.GetWorkflows.In(action.Namespace), nil
}

// sees reports whether a request may learn of an artifact.
func (r *request) sees(found *record) bool {
	return r.grant == nil || storeapi.MarkedBy(found.Mark, r.grant.WorkflowUID)
}
