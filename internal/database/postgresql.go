package database

import (
	"bytes"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/tiphys-io/tiphys/internal/config"
)

type postgreSQL struct {
	// settings lack the user and the password, which logIn adds to a copy.
	settings *pgx.ConnConfig
	logIn    func(context.Context, *pgx.ConnConfig) error
	timeout  time.Duration
}

func openPostgreSQL(connection *config.Connection, secrets Secrets) (driver.Connector, dialect, error) {
	given := connection.PostgreSQL
	endpoint := address(&given.Server, 5432)
	location := url.URL{Scheme: "postgres", Host: endpoint, Path: "/" + given.Database, User: url.User("unknown")}
	location.RawQuery = url.Values{"sslmode": {given.SSLMode}, "application_name": {"tiphys"}}.Encode()
	settings, err := pgx.ParseConfig(location.String())
	if err != nil {
		return nil, nil, fmt.Errorf("postgresql: %w", err)
	}
	settings.DefaultQueryExecMode = pgx.QueryExecModeExec // it prepares nothing, so it works behind a pooler
	password, err := passwordSource(given, endpoint, secrets)
	if err != nil {
		return nil, nil, fmt.Errorf("postgresql: %w", err)
	}
	p := &postgreSQL{settings: settings, timeout: connection.Timeout()}
	p.logIn = func(ctx context.Context, settings *pgx.ConnConfig) (err error) {
		if settings.User, err = secrets.line(ctx, "userNameSecret", given.User); err != nil {
			return err
		}
		settings.Password, err = password(ctx, settings.User)
		return err
	}
	return stdlib.GetConnector(*settings, stdlib.OptionBeforeConnect(p.logIn)), p, nil
}

func (*postgreSQL) bind(statement string) string {
	var bound strings.Builder
	for i, part := range strings.Split(statement, "?") {
		if i > 0 {
			bound.WriteString("$" + strconv.Itoa(i))
		}
		bound.WriteString(part)
	}
	return bound.String()
}

// timestamp has no zone, like the columns, so that the session's own cannot shift it.
func (*postgreSQL) timestamp(at time.Time) any { return at.Format(time.DateTime) }

func (*postgreSQL) extract(column string, path ...string) string {
	return column + " #> '{" + strings.Join(path, ",") + "}'"
}

func (*postgreSQL) begin(ctx context.Context, tx *sql.Tx) error {
	_, err := tx.ExecContext(ctx, fmt.Sprintf("set local idle_in_transaction_session_timeout = %d", idleTimeout.Milliseconds()))
	return err
}

// maxValue leaves room for jsonb's own form, which may be twice as long and has a limit of 256 MiB.
func (*postgreSQL) maxValue(ctx context.Context, pool *sql.DB) (int64, error) {
	return 128 << 20, pool.PingContext(ctx)
}

func (*postgreSQL) classify(err error) (refusal, conflict bool) {
	_, connecting := errors.AsType[*pgconn.ConnectError](err)
	answer, answered := errors.AsType[*pgconn.PgError](err)
	if connecting || !answered || answer.SeverityUnlocalized != "ERROR" {
		return false, false
	}
	const serializationFailure, deadlock = "40001", "40P01"
	return true, answer.Code == serializationFailure || answer.Code == deadlock
}

// listen calls ready once it listens to a channel, and heard with each payload, until ctx ends or the connection breaks.
func (p *postgreSQL) listen(ctx context.Context, channel string, ready func(), heard func(payload string)) error {
	conn, err := p.connect(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close(ctx) }()
	within := func(limit time.Duration, call func(context.Context) error) error {
		ctx, cancel := context.WithTimeout(ctx, limit)
		defer cancel()
		return call(ctx)
	}
	subscribe := func(ctx context.Context) error {
		_, err := conn.Exec(ctx, "listen "+channel)
		return err
	}
	if err := within(p.timeout, subscribe); err != nil {
		return err
	}
	ready()
	for err == nil {
		err = within(idleTimeout, func(ctx context.Context) error {
			notification, err := conn.WaitForNotification(ctx)
			if err == nil {
				heard(notification.Payload)
			}
			return err
		})
		if pgconn.Timeout(err) { // silence may mean that the server has gone
			err = within(p.timeout, conn.Ping)
		}
	}
	return err
}

func (p *postgreSQL) connect(ctx context.Context) (*pgx.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, p.timeout)
	defer cancel()
	settings := p.settings.Copy()
	if err := p.logIn(ctx, settings); err != nil {
		return nil, err
	}
	return pgx.ConnectConfig(ctx, settings)
}

// jsonb cannot hold a NUL, so Argo stores a word in place of its escape.
const (
	escapedNUL     = `\u0000`
	nulReplacement = "ARGO_POSTGRES_NULL_REPLACEMENT"
)

// An escaped backslash is matched too, since what follows one is no escape.
var backslashOrNUL = regexp.MustCompile(`\\\\|\\u0000`)

func hideNULs(text []byte) []byte {
	if !bytes.Contains(text, []byte(escapedNUL)) {
		return text
	}
	return backslashOrNUL.ReplaceAllFunc(text, func(escape []byte) []byte {
		if string(escape) == escapedNUL {
			return []byte(nulReplacement)
		}
		return escape
	})
}

func restoreNULs(text []byte) []byte {
	return bytes.ReplaceAll(text, []byte(nulReplacement), []byte(escapedNUL))
}
