package database

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/labels"
)

// names lists a query's records page by page.
func names(t *testing.T, archive *Archive, q Query) string {
	t.Helper()
	var found []string
	for q.Limit = 2; ; {
		entries, err := archive.List(t.Context(), q)
		must(t, err)
		if len(entries) == 0 {
			return strings.Join(found, " ")
		}
		for _, entry := range entries {
			var metadata struct{ Name string }
			must(t, json.Unmarshal(entry.Metadata, &metadata))
			found = append(found, metadata.Name)
		}
		q.After = entries[len(entries)-1].Position
	}
}

func TestRecordComesBackWhole(t *testing.T) {
	t.Parallel()
	onAll(t, func(t *testing.T, db *DB) {
		const text = "a NUL \x00, its escape \\u0000, 'quotes', a ? and $1, 日本語 😀"
		archive, r := db.Archive(ours), record("team", "odd", 0, map[string]string{"a": "1"})
		put(t, archive, r)
		var err error
		r.JSON, err = json.Marshal(map[string]string{"text": text})
		must(t, err)
		r.Labels, r.StartedAt = map[string]string{"b": "", "B": "2"}, time.Time{} // it ended before it started
		put(t, archive, r)

		stored, err := archive.Get(t.Context(), "team", r.UID)
		must(t, err)
		var got struct{ Text string }
		must(t, json.Unmarshal(stored, &got))
		if got.Text != text {
			t.Errorf("got %q", got.Text)
		}
		if left := number(t, db, "select count(*) from "+labelTable+" where name = 'a'"); left != 0 {
			t.Error("the label of the replaced record stays")
		}
		if _, err := archive.Get(t.Context(), "other", r.UID); !errors.Is(err, ErrNotFound) {
			t.Errorf("under another namespace: %v", err)
		}
	})
}

func TestListFiltersAndPages(t *testing.T) {
	t.Parallel()
	onAll(t, func(t *testing.T, db *DB) {
		archive, failed := db.Archive(ours), record("blue", "d", 1, map[string]string{"app": "web"})
		failed.Phase = "Failed"
		put(t, archive, record("blue", "a_1", 3, map[string]string{"app": "etl"}), record("red", "ab", 1, nil),
			record("blue", "c", 1, map[string]string{"app": "etl", "tier": "1"}), failed, record("red", "e", 0, nil))
		put(t, db.Archive(Owner{Cluster: "elsewhere"}), record("green", "cluster", 2, nil))
		put(t, db.Archive(Owner{Cluster: FileCluster, Instance: "other"}), record("green", "instance", 2, nil))
		selector := func(text string) labels.Requirements {
			requirements, err := labels.ParseToRequirements(text)
			must(t, err)
			return requirements
		}
		for _, test := range []struct {
			query Query
			want  string
		}{
			{Query{}, "a_1 ab c d e"},
			{Query{Namespaces: []string{"red"}}, "ab e"},
			{Query{Namespaces: []string{"red", "blue"}}, "a_1 ab c d e"},
			{Query{Phases: []string{"Failed", "Error"}}, "d"},
			{Query{Name: "c"}, "c"},
			{Query{Name: "' or ''='"}, ""},
			{Query{Prefix: "a"}, "a_1 ab"},
			{Query{Prefix: "a_"}, "a_1"},
			{Query{Prefix: "%"}, ""},
			{Query{StartedAfter: noon.Add(time.Minute)}, "a_1 ab c d"},
			{Query{FinishedBefore: noon.Add(time.Minute)}, "e"},
			{Query{Labels: selector("app=etl")}, "a_1 c"},
			{Query{Labels: selector("app=etl,tier")}, "c"},
			{Query{Labels: selector("app!=etl")}, "ab d e"},
			{Query{Labels: selector("app in (etl, web),!tier")}, "a_1 d"},
			{Query{Labels: selector("app=none")}, ""},
		} {
			if got := names(t, archive, test.query); got != test.want {
				t.Errorf("%+v: got %q, want %q", test.query, got, test.want)
			}
		}
		if got := names(t, db.Archive(Owner{Cluster: FileCluster, Namespace: "red"}), Query{}); got != "ab e" {
			t.Errorf("a controller of one namespace lists %q", got)
		}
		namespaces, err := archive.Namespaces(t.Context())
		if fmt.Sprint(namespaces) != "[blue red]" || err != nil {
			t.Errorf("namespaces: %v, %v", namespaces, err)
		}
	})
}

func TestExpiryTakesOnlyOwnOldRecords(t *testing.T) {
	t.Parallel()
	onAll(t, func(t *testing.T, db *DB) {
		archive, theirs := db.Archive(ours), db.Archive(Owner{Cluster: FileCluster, Instance: "other"})
		put(t, archive, record("n", "old", 0, map[string]string{"a": "b"}), record("n", "retried", 1, nil), record("n", "new", 30, nil))
		put(t, theirs, record("n", "theirs", 0, nil))
		limit := noon.Add(10 * time.Minute)
		expired, err := archive.Expired(t.Context(), limit, 0, 10)
		if fmt.Sprint(expired) != "[{uid-old n old} {uid-retried n retried}]" || err != nil {
			t.Fatalf("expired: %v, %v", expired, err)
		}
		put(t, archive, record("n", "retried", 20, nil))
		must(t, archive.Delete(t.Context(), limit, []string{"uid-old", "uid-retried", "uid-theirs"}))
		if got := names(t, archive, Query{}) + ", " + names(t, theirs, Query{}); got != "new retried, theirs" {
			t.Errorf("left: %s", got)
		}
		if left := number(t, db, "select count(*) from "+labelTable); left != 0 {
			t.Errorf("%d labels stay", left)
		}
	})
}

func TestRefusedRecordFailsNoOther(t *testing.T) {
	t.Parallel()
	onAll(t, func(t *testing.T, db *DB) {
		archive, results := db.Archive(ours), make([]error, 60)
		execute(t, db, "create unique index one_of_each on "+recordTable+" (name)")
		put(t, archive, record("n", "taken", 0, nil))
		var writers sync.WaitGroup
		for i := range results {
			r := record("n", fmt.Sprint("w", i), i, map[string]string{"a": "b"})
			if i == 30 {
				r.Name = "taken"
			}
			writers.Go(func() { results[i] = archive.Put(t.Context(), r) })
		}
		writers.Wait()
		for i, err := range results {
			if archive.Refused(err) != (i == 30) || (err != nil && i != 30) {
				t.Errorf("record %d: %v", i, err)
			}
		}
		if count := number(t, db, "select count(*) from "+recordTable); count != len(results) {
			t.Errorf("%d records", count)
		}
	})
}

func TestFenceStopsACommit(t *testing.T) {
	t.Parallel()
	onAll(t, func(t *testing.T, db *DB) {
		deposed := errors.New("no longer the leader")
		db.Fence = func() error { return deposed }
		err := db.Archive(ours).Put(t.Context(), record("n", "late", 0, nil))
		if count := number(t, db, "select count(*) from "+recordTable); !errors.Is(err, deposed) || count != 0 {
			t.Errorf("%d records after %v", count, err)
		}
	})
}
