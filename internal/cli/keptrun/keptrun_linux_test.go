package keptrun

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"
)

func TestKeptRunsStayWithinTheirBounds(t *testing.T) {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	var slots []Slot
	write := func(age time.Duration, limit int64) {
		slot, err := For("workflow", strconv.Itoa(len(slots)))
		must(err)
		must(slot.Write([]byte("k"), limit, func(dir string) error { return os.WriteFile(filepath.Join(dir, "data"), make([]byte, 99), 0o600) }))
		must(os.Chtimes(slot.Dir, time.Time{}, time.Now().Add(-age)))
		slots = append(slots, slot)
	}
	expect := func(after, want string) {
		t.Helper()
		var got strings.Builder
		for _, slot := range slots {
			record, err := slot.Read()
			must(err)
			got.WriteString((string(record) + "-")[:1])
		}
		if got.String() != want || len(slots[0].all()) != strings.Count(want, "k") {
			t.Fatalf("after %s: got %s in %d directories, want %s", after, &got, len(slots[0].all()), want)
		}
	}

	for days := 11; days > 0; days-- {
		write(time.Duration(days)*24*time.Hour-time.Hour, 1<<20)
	}
	expect("eleven runs", "-kkkkkkkkkk")
	slots[0].Expire()
	expect("a week", "----kkkkkkk")
	write(0, 350)
	expect("a limit of three runs' size", "---------kkk")
	full := errors.New("the disk is full")
	if err := slots[11].Write([]byte("new"), 350, func(string) error { return full }); !errors.Is(err, full) {
		t.Errorf("got %v", err)
	}
	expect("a write that failed", "---------kkk")
}
