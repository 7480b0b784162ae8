package database

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/tiphys-io/tiphys/internal/config"
)

// mySQL is also MariaDB's dialect.
type mySQL struct{}

func openMySQL(connection *config.Connection, secrets Secrets) (driver.Connector, dialect, error) {
	given := connection.MySQL
	settings := mysql.NewConfig()
	settings.Net, settings.Addr, settings.DBName = "tcp", address(&given.Server, 3306), given.Database
	settings.Params = map[string]string{"wait_timeout": strconv.Itoa(int(idleTimeout.Seconds())), "maxAllowedPacket": "0"}
	maps.Copy(settings.Params, given.Options)
	// Only the parser of a DSN tells the driver's own options from the server's variables.
	settings, err := mysql.ParseDSN(settings.FormatDSN())
	if err != nil {
		return nil, nil, fmt.Errorf("mysql.options: %w", err)
	}
	settings.ParseTime = true
	settings.Logger = &mysql.NopLogger{} // each error is returned too
	err = settings.Apply(mysql.BeforeConnect(func(ctx context.Context, settings *mysql.Config) (err error) {
		if settings.User, err = secrets.line(ctx, "userNameSecret", given.User); err != nil {
			return err
		}
		settings.Passwd, err = secrets.line(ctx, "passwordSecret", given.Password)
		return err
	}))
	if err != nil {
		return nil, nil, err
	}
	connector, err := mysql.NewConnector(settings)
	return connector, mySQL{}, err
}

func (mySQL) bind(statement string) string         { return statement }
func (mySQL) timestamp(at time.Time) any           { return at }
func (mySQL) begin(context.Context, *sql.Tx) error { return nil }

func (mySQL) extract(column string, path ...string) string {
	return "json_extract(" + column + ", '$." + strings.Join(path, ".") + "')"
}

// maxValue leaves an eighth of a packet for the rest of the statement.
func (mySQL) maxValue(ctx context.Context, pool *sql.DB) (packet int64, err error) {
	err = pool.QueryRowContext(ctx, "select @@max_allowed_packet").Scan(&packet)
	return packet - packet/8, err
}

func (mySQL) classify(err error) (refusal, conflict bool) {
	answer, answered := errors.AsType[*mysql.MySQLError](err)
	if !answered {
		return errors.Is(err, mysql.ErrPktTooLarge), false
	}
	const (
		accessDenied, lockWaitTimeout, deadlock = 1045, 1205, 1213
		recordChanged                           = 1020 // MariaDB's, under snapshot isolation
		connectionClass                         = "08"
	)
	if answer.Number == accessDenied || string(answer.SQLState[:2]) == connectionClass {
		return false, false
	}
	return true, answer.Number == deadlock || answer.Number == lockWaitTimeout || answer.Number == recordChanged
}
