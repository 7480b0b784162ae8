package dbserver

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"

	_ "github.com/go-sql-driver/mysql" // the driver
	_ "github.com/jackc/pgx/v5/stdlib" // the driver
)

// A Kind is a database server's program.
type Kind string

// The kinds that Start knows.
const (
	PostgreSQL Kind = "postgresql"
	MariaDB    Kind = "mariadb"
)

// A program is what differs between the kinds. Both keep their defaults for durability, so that a benchmark pays for it.
type program struct {
	driver  string
	section string // its key in the config map
	folders string // a pattern of where packages put its commands, outside PATH
	crash   syscall.Signal

	install       func(dir string) []string
	serve         func(dir, port string) []string
	administrator func(dir, port string) string
	// These are formats. The first argument names both the database and its user, and the second is the password.
	source      string
	create      []string
	setPassword string
}

var programs = map[Kind]program{
	PostgreSQL: {
		driver: "pgx", section: "postgresql", folders: "/usr/lib/postgresql/*/bin",
		crash: syscall.SIGQUIT, // SIGKILL would leave its children
		install: func(dir string) []string {
			return []string{
				"initdb", "--pgdata", dir + "/data", "--username", "postgres", "--no-sync", "--encoding", "UTF8", "--locale", "C",
				"--auth-local", "trust", "--auth-host", "scram-sha-256",
			}
		},
		serve: func(dir, port string) []string {
			return []string{"postgres", "-D", dir + "/data", "-k", dir, "-h", "127.0.0.1", "-p", port, "-N", "300"}
		},
		administrator: func(dir, port string) string { return "user=postgres dbname=postgres host=" + dir + " port=" + port },
		source:        "postgres://%[1]s:%[2]s@%[3]s/%[1]s?sslmode=disable",
		create:        []string{"create user %[1]s", "create database %[1]s owner %[1]s"},
		setPassword:   "alter user %[1]s password '%[2]s'",
	},
	MariaDB: {
		driver: "mysql", section: "mysql", folders: "/usr/sbin", crash: syscall.SIGKILL,
		install: func(dir string) []string {
			return []string{
				"mariadb-install-db", "--no-defaults", "--datadir=" + dir + "/data", "--auth-root-authentication-method=normal",
				"--skip-test-db", "--skip-name-resolve",
			}
		},
		serve: func(dir, port string) []string {
			return []string{
				"mariadbd", "--no-defaults", "--datadir=" + dir + "/data", "--socket=" + dir + "/socket", "--bind-address=127.0.0.1",
				"--port=" + port, "--max-connections=300", "--skip-name-resolve", "--character-set-server=utf8mb4",
			}
		},
		administrator: func(dir, _ string) string { return "root@unix(" + dir + "/socket)/" },
		source:        "%[1]s:%[2]s@tcp(%[3]s)/%[1]s?parseTime=true",
		create:        []string{"create user %[1]s", "create database %[1]s", "grant all on %[1]s.* to %[1]s"},
		setPassword:   "alter user %[1]s identified by '%[2]s'",
	},
}

func (p program) find(command string) (string, error) {
	if found, _ := filepath.Glob(filepath.Join(p.folders, command)); len(found) > 0 {
		return slices.Max(found), nil
	}
	return exec.LookPath(command)
}

func (p program) creation(name string) (statements []string) {
	for _, format := range p.create {
		statements = append(statements, fmt.Sprintf(format, name))
	}
	return statements
}
