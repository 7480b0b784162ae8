// Package dbtest gives a package's tests real databases. They need programs that `make test` must not, so only the
// kinds that TIPHYS_TEST_DATABASES lists are run, such as "postgresql mariadb".
package dbtest

import (
	"context"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/tiphys-io/tiphys/internal/testing/dbserver"
)

const variable = "TIPHYS_TEST_DATABASES"

var (
	mu     sync.Mutex
	shared = map[dbserver.Kind]*dbserver.Server{}
)

// Each runs a parallel subtest for each kind of server.
func Each(t *testing.T, test func(*testing.T, dbserver.Kind)) {
	t.Helper()
	for _, kind := range []dbserver.Kind{dbserver.PostgreSQL, dbserver.MariaDB} {
		t.Run(string(kind), func(t *testing.T) {
			Need(t, kind)
			t.Parallel()
			test(t, kind)
		})
	}
}

// Need skips a test unless its kind is listed.
func Need(t *testing.T, kind dbserver.Kind) {
	t.Helper()
	if !strings.Contains(os.Getenv(variable), string(kind)) {
		t.Skipf("%s does not list %s", variable, kind)
	}
}

// Database returns an empty one on the server that the package's tests share. Their TestMain must call Stop.
func Database(t *testing.T, kind dbserver.Kind) *dbserver.Database {
	t.Helper()
	mu.Lock()
	defer mu.Unlock()
	if shared[kind] == nil {
		shared[kind] = start(t, kind)
	}
	return create(t, shared[kind])
}

// Alone returns an empty database on a server of the test's own, which it may kill.
func Alone(t *testing.T, kind dbserver.Kind) (*dbserver.Server, *dbserver.Database) {
	t.Helper()
	server := start(t, kind)
	t.Cleanup(func() {
		if err := server.Stop(); err != nil {
			t.Error(err)
		}
	})
	return server, create(t, server)
}

// Proxy puts one before a database until the test ends.
func Proxy(t *testing.T, database *dbserver.Database) *dbserver.Proxy {
	t.Helper()
	proxy, err := database.Proxy(context.WithoutCancel(t.Context()))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = proxy.Close() })
	return proxy
}

// Stop ends the shared servers.
func Stop() {
	for _, server := range shared {
		_ = server.Stop() // at worst a temporary directory stays
	}
}

func start(t *testing.T, kind dbserver.Kind) *dbserver.Server {
	t.Helper()
	server, err := dbserver.Start(t.Context(), kind)
	if err != nil {
		t.Fatal(err)
	}
	return server
}

func create(t *testing.T, server *dbserver.Server) *dbserver.Database {
	t.Helper()
	database, err := server.Create(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return database
}
