package database

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tiphys-io/tiphys/internal/testing/dbserver"
	"github.com/tiphys-io/tiphys/internal/testing/dbtest"
)

func TestKilledServerKeepsWhatItAcknowledged(t *testing.T) {
	t.Parallel()
	dbtest.Each(t, func(t *testing.T, kind dbserver.Kind) {
		server, database := dbtest.Alone(t, kind)
		archive := prepared(t, connect(t, database)).Archive(ours)
		var writers sync.WaitGroup
		var acknowledged sync.Map
		var count atomic.Int64
		for writer := range 8 {
			writers.Go(func() {
				for i := 0; ; i++ {
					r := record("n", fmt.Sprint(writer, "-", i), i, nil)
					if archive.Put(t.Context(), r) != nil {
						return
					}
					acknowledged.Store(r.UID, true)
					count.Add(1)
				}
			})
		}
		eventually(t, "some writes", func() error { return atLeast(count.Load(), 50) })
		server.Kill()
		writers.Wait()
		if err := archive.Put(t.Context(), record("n", "during", 0, nil)); err == nil || archive.Refused(err) {
			t.Errorf("with the server down: %v, which must be worth another try", err)
		}

		must(t, server.Restart(t.Context()))
		must(t, database.Rotate(t.Context()))
		eventually(t, "a write with the new password", func() error { return archive.Put(t.Context(), record("n", "after", 0, nil)) })
		for uid := range acknowledged.Range {
			_, err := archive.Get(t.Context(), "n", fmt.Sprint(uid))
			must(t, err)
		}
	})
}

func atLeast(got, want int64) error {
	if got < want {
		return fmt.Errorf("%d of %d", got, want)
	}
	return nil
}

// With this variable the test's program writes records to that file, and prints the UID of each, until it is killed.
const writerVariable = "TIPHYS_TEST_HISTORY_WRITER"

func TestKilledProcessKeepsWhatItAcknowledged(t *testing.T) {
	t.Parallel()
	if file := os.Getenv(writerVariable); file != "" {
		db, err := OpenFile(file, true)
		must(t, err)
		archive := prepared(t, db).Archive(ours)
		for i := 0; ; i++ {
			r := record("n", fmt.Sprint(i), i, map[string]string{"a": "b"})
			put(t, archive, r)
			fmt.Println(r.UID)
		}
	}
	file := filepath.Join(t.TempDir(), "history.db")
	writer := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	writer.Env = append(os.Environ(), writerVariable+"="+file)
	printed, err := writer.StdoutPipe()
	must(t, err)
	must(t, writer.Start())
	uids := make([]string, 30)
	for i := range uids {
		_, err := fmt.Fscanln(printed, &uids[i])
		must(t, err)
	}
	must(t, writer.Process.Kill())
	_ = writer.Wait() // it was killed
	archive := prepared(t, openFile(t, file)).Archive(ours)
	for _, uid := range uids {
		_, err := archive.Get(t.Context(), "n", uid)
		must(t, err)
	}
}

func TestSilentServerFreesItsCallers(t *testing.T) {
	t.Parallel()
	dbtest.Each(t, func(t *testing.T, kind dbserver.Kind) {
		database := dbtest.Database(t, kind)
		network := dbtest.Proxy(t, database)
		db := prepared(t, connect(t, database))
		archive := db.Archive(ours)
		network.Freeze()
		brief, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		if err := archive.Put(brief, record("n", "late", 0, nil)); err == nil || db.Refused(err) {
			t.Errorf("a write: %v, which must be worth another try", err)
		}
		network.Mend()
		eventually(t, "a write", func() error { return archive.Put(t.Context(), record("n", "late", 0, nil)) })
		if got := names(t, archive, Query{}); got != "late" {
			t.Errorf("records: %s", got)
		}
	})
}

func TestWrongPasswordIsNamedAndNotShown(t *testing.T) {
	t.Parallel()
	dbtest.Each(t, func(t *testing.T, kind dbserver.Kind) {
		database := dbtest.Database(t, kind)
		database.Password = "hunter2"
		db := connect(t, database)
		err := db.Ping(t.Context())
		if err == nil || db.Refused(err) || !strings.Contains(err.Error(), "password") || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v", err)
		}
	})
}
