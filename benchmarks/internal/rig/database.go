package rig

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/internal/testing/dbserver"
)

// RecordTable has the archive's records.
const RecordTable = "argo_archived_workflows"

// Database is an empty database on a server of the harness's, with the harness's own connections to it.
type Database struct {
	*dbserver.Database
	*sql.DB
}

// CreateDatabase makes a database, and the Secret by which a controller in the client's namespace logs in to it.
func (c *Client) CreateDatabase(ctx context.Context, server *dbserver.Server) (*Database, error) {
	created, err := server.Create(ctx)
	if err != nil {
		return nil, fmt.Errorf("create a database: %w", err)
	}
	pool, err := created.Open()
	if err != nil {
		return nil, err
	}
	if _, err := c.Core.Secrets(c.Namespace).Create(ctx, created.Secret(c.Namespace), metav1.CreateOptions{}); err != nil {
		return nil, errors.Join(fmt.Errorf("create the database's Secret: %w", err), pool.Close())
	}
	return &Database{created, pool}, nil
}

// Persistence returns the value of the config map's key that turns the archive on.
func (d *Database) Persistence() string { return d.Connection() + "archive: true\n" }
