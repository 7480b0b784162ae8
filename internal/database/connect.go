package database

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/internal/config"
)

// Secrets reads a key of a Secret. It is called for each new connection, so a rotated password needs no restart.
type Secrets func(ctx context.Context, key corev1.SecretKeySelector) ([]byte, error)

// line drops the line break that a Secret made from a file ends with.
func (read Secrets) line(ctx context.Context, field string, key corev1.SecretKeySelector) (string, error) {
	value, err := read(ctx, key)
	if err != nil {
		return "", fmt.Errorf("%s: key %q of Secret %q: %w", field, key.Key, key.Name, err)
	}
	return strings.TrimRight(string(value), "\r\n"), nil
}

const (
	defaultMaxOpen = 16
	defaultMaxIdle = 4
)

// Open returns a PostgreSQL or MySQL database. It fails only if the settings make no sense.
func Open(settings *config.Connection, secrets Secrets) (*DB, error) {
	var (
		connector driver.Connector
		kind      dialect
		err       error
	)
	if settings.PostgreSQL != nil {
		connector, kind, err = openPostgreSQL(settings, secrets)
	} else {
		connector, kind, err = openMySQL(settings, secrets)
	}
	if err != nil {
		return nil, err
	}
	pool := sql.OpenDB(timedConnector{connector, settings.Timeout()})
	pool.SetMaxOpenConns(cmp.Or(settings.Pool.MaxOpen, defaultMaxOpen))
	pool.SetMaxIdleConns(cmp.Or(settings.Pool.MaxIdle, defaultMaxIdle))
	pool.SetConnMaxLifetime(time.Duration(settings.Pool.Lifetime))
	pool.SetConnMaxIdleTime(idleTimeout / 2) // MySQL cannot tell an idle transaction from an idle connection
	return newDB(pool, kind), nil
}

// timedConnector bounds the whole of a connect: the reading of Secrets, the dial and the handshake.
type timedConnector struct {
	driver.Connector
	timeout time.Duration
}

func (c timedConnector) Connect(ctx context.Context) (driver.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	return c.Connector.Connect(ctx)
}

// address lets the host have a port of its own, as Argo does.
func address(server *config.Server, defaultPort int) string {
	if _, _, err := net.SplitHostPort(server.Host); err == nil && server.Port == 0 {
		return server.Host
	}
	return net.JoinHostPort(strings.Trim(server.Host, "[]"), strconv.Itoa(cmp.Or(server.Port, defaultPort)))
}
