package database

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
)

// Position is a record's place in a listing, which begins with the run that started last.
type Position struct {
	StartedAt time.Time
	UID       string
}

// Compare is negative if p comes before other.
func (p Position) Compare(other Position) int {
	return cmp.Or(other.StartedAt.Compare(p.StartedAt), strings.Compare(p.UID, other.UID))
}

// Query selects a page of records. Zero fields select all.
//
// MySQL ignores case, SQLite does in a prefix, and no database compares a label as a number. So a result may have records too many.
type Query struct {
	Namespaces, Phases           []string
	Name, Prefix                 string
	Labels                       labels.Requirements
	StartedAfter, FinishedBefore time.Time

	// After is the last position of the page before. A page costs the same wherever it begins.
	After Position
	Limit int
}

// Entry is as much of a record as a listing shows.
type Entry struct {
	Position

	Namespace, Phase string
	FinishedAt       time.Time
	// These are the JSON of metadata, status.progress and status.message, or nil.
	Metadata, Progress, Message json.RawMessage
}

// List returns a page of entries.
func (a *Archive) List(ctx context.Context, q Query) (entries []Entry, err error) {
	f, d := a.filter(q), a.db.dialect
	// The page is chosen first, so that no sort has to carry the documents.
	query := fmt.Sprintf(`select r.startedat, r.uid, r.namespace, r.phase, r.finishedat, %s, %s, %s
		from (select clustername, uid from %s w%s order by startedat desc, uid limit %d) page
		join %[4]s r on r.clustername = page.clustername and r.uid = page.uid`,
		d.extract("r.workflow", "metadata"), d.extract("r.workflow", "status", "progress"), d.extract("r.workflow", "status", "message"),
		recordTable, f, q.Limit)
	err = a.db.read(ctx, func(ctx context.Context, s session) error {
		return s.each(ctx, query, f.args, func(rows *sql.Rows) error {
			var e Entry
			var metadata, progress, message []byte
			err := rows.Scan(&e.StartedAt, &e.UID, &e.Namespace, &e.Phase, &e.FinishedAt, &metadata, &progress, &message)
			e.Metadata, e.Progress, e.Message = a.decode(metadata), a.decode(progress), a.decode(message)
			entries = append(entries, e)
			return err
		})
	})
	slices.SortFunc(entries, func(a, b Entry) int { return a.Compare(b.Position) })
	return entries, err
}

var likeEscaper = strings.NewReplacer("!", "!!", "%", "!%", "_", "!_")

func (a *Archive) filter(q Query) *filter {
	f := a.own()
	if len(q.Namespaces) > 0 {
		f.in("namespace", q.Namespaces)
	}
	if len(q.Phases) > 0 {
		f.in("phase", q.Phases)
	}
	if q.Name != "" {
		f.and("name = ?", q.Name)
	}
	if q.Prefix != "" {
		f.and("name like ? escape '!'", likeEscaper.Replace(q.Prefix)+"%")
	}
	if !q.StartedAfter.IsZero() {
		f.and("startedat >= ?", q.StartedAfter)
	}
	if !q.FinishedBefore.IsZero() {
		f.and("finishedat <= ? and startedat <= ?", q.FinishedBefore, q.FinishedBefore) // the second lets the index begin there
	}
	if q.After.UID != "" {
		f.and("startedat <= ? and (startedat < ? or uid > ?)", q.After.StartedAt, q.After.StartedAt, q.After.UID)
	}
	for _, requirement := range q.Labels {
		label := where("l.clustername = w.clustername and l.uid = w.uid and l.name = ?", requirement.Key())
		quantifier := "exists"
		switch requirement.Operator() {
		case selection.Equals, selection.DoubleEquals, selection.In:
			label.in("l.value", requirement.ValuesUnsorted())
		case selection.NotEquals, selection.NotIn:
			label.in("l.value", requirement.ValuesUnsorted())
			quantifier = "not exists"
		case selection.DoesNotExist:
			quantifier = "not exists"
		}
		f.and(quantifier+" (select 1 from "+labelTable+" l"+label.String()+")", label.args...)
	}
	return f
}

// Namespaces returns those that have records. It skips through an index, so each costs one short query.
func (a *Archive) Namespaces(ctx context.Context) (namespaces []string, err error) {
	err = a.db.read(ctx, func(ctx context.Context, s session) error {
		for last := ""; ; {
			f := a.own().and("namespace > ?", last)
			next, err := column[string](ctx, s, "select namespace from "+recordTable+f.String()+" order by namespace limit 1", f.args...)
			if len(next) == 0 || err != nil {
				return err
			}
			last = next[0]
			namespaces = append(namespaces, last)
		}
	})
	return namespaces, err
}
