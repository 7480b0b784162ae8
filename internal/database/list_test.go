package database

import (
	"fmt"
	"testing"

	"k8s.io/apimachinery/pkg/labels"
)

func TestPrefixFindsItsNamesInEveryCollation(t *testing.T) {
	t.Parallel()
	onAll(t, func(t *testing.T, db *DB) {
		if _, isPostgreSQL := db.dialect.(*postgreSQL); !isPostgreSQL {
			t.Skip("only PostgreSQL is given a range")
		}
		archive := db.Archive(ours)
		put(t, archive, record("team", "baa", 4, nil), record("team", "b-z", 3, nil), record("team", "bzz", 2, nil), record("team", "c", 1, nil))
		for collation, hasRange := range map[string]bool{"C": true, "en-US-x-icu": true, "da-x-icu": false} {
			_, err := db.pool.ExecContext(t.Context(), fmt.Sprintf("alter table %s alter name type varchar(256) collate %q", recordTable, collation))
			must(t, err)
			if got := names(t, archive, Query{Prefix: "b"}); got != "baa b-z bzz" {
				t.Errorf("%s: got %q", collation, got)
			}
			if last, err := lastNameWith(t.Context(), session{db.dialect, db.pool}, "b"); err != nil || (last != "") != hasRange {
				t.Errorf("%s: the range ends at %.5q, with the error %v", collation, last, err)
			}
		}
	})
}

func TestCommonLabelIsFoundWhetherRecentOrOld(t *testing.T) {
	t.Parallel()
	onAll(t, func(t *testing.T, db *DB) {
		const each = 1100 // more than a page of one takes for many
		archive := db.Archive(ours)
		var records []*Record
		for i := range 2 * each {
			records = append(records, record("team", fmt.Sprint("n", i), i, map[string]string{"old": fmt.Sprint(i < each)}))
		}
		must(t, archive.write(t.Context(), records))
		for selector, want := range map[string]*Record{"old=true": records[each-1], "old=false": records[2*each-1]} {
			requirements, err := labels.ParseToRequirements(selector)
			must(t, err)
			entries, err := archive.List(t.Context(), Query{Labels: requirements, Prefix: "n", Limit: 1})
			if err != nil || len(entries) != 1 || entries[0].UID != want.UID {
				t.Errorf("%s: got %v, %v, want %s", selector, entries, err, want.Name)
			}
		}
	})
}
