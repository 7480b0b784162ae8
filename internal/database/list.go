package database

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"math"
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

	// lastName, if set, ends a range that begins at Prefix, and has every name with it.
	lastName string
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
	err = a.db.read(ctx, func(ctx context.Context, s session) (err error) {
		if _, isPostgreSQL := s.dialect.(*postgreSQL); isPostgreSQL && q.Name == "" {
			entries, err = a.search(ctx, s, q)
		} else {
			entries, err = a.listPlainly(ctx, s, q, newestFirst)
		}
		return err
	})
	slices.SortFunc(entries, func(a, b Entry) int { return a.Compare(b.Position) })
	return entries, err
}

const newestFirst = "startedat desc, uid"

// listPlainly leaves it to the database how to find a page.
func (a *Archive) listPlainly(ctx context.Context, s session, q Query, order string) ([]Entry, error) {
	f := a.scope(q).matching(q, "")
	return a.readPage(ctx, s, recordTable+" w"+f.String()+" order by "+order, f.args, q.Limit)
}

// readPage chooses the page first, so that no sort has to carry the documents.
func (a *Archive) readPage(ctx context.Context, s session, from string, args []any, limit int) (entries []Entry, err error) {
	d := s.dialect
	query := fmt.Sprintf(`select r.startedat, r.uid, r.namespace, r.phase, r.finishedat, %s, %s, %s
		from (select clustername, uid from %s limit %d) page join %s r on r.clustername = page.clustername and r.uid = page.uid`,
		d.extract("r.workflow", "metadata"), d.extract("r.workflow", "status", "progress"), d.extract("r.workflow", "status", "message"),
		from, limit, recordTable)
	err = s.each(ctx, query, args, func(rows *sql.Rows) error {
		var e Entry
		var metadata, progress, message []byte
		err := rows.Scan(&e.StartedAt, &e.UID, &e.Namespace, &e.Phase, &e.FinishedAt, &metadata, &progress, &message)
		e.Metadata, e.Progress, e.Message = a.decode(metadata), a.decode(progress), a.decode(message)
		entries = append(entries, e)
		return err
	})
	return entries, err
}

// search finds a page on PostgreSQL, where no index has a label or a name in order of time.
//
// It can read the newest records until the page is full, or sort all that match. The planner chooses badly between the two: it takes
// a label's name and value for independent, and a template that is no longer used for as recent as any. So the matches are counted.
func (a *Archive) search(ctx context.Context, s session, q Query) (entries []Entry, err error) {
	if q.lastName, err = lastNameWith(ctx, s, q.Prefix); err != nil {
		return nil, err
	}
	lookups := a.lookups(q)
	if len(lookups) == 0 {
		return a.listPlainly(ctx, s, q, newestFirst)
	}
	// Among a million records, the two ways cost the same at this many matches.
	many := int(1000 * math.Sqrt(float64(q.Limit)))
	count := many
	for i := 0; i < len(lookups) && count == many; i++ {
		query := fmt.Sprintf("select count(*) from (select 1 from %s limit %d) matches", lookups[i].from, many)
		if count, err = first[int](ctx, s, query, lookups[i].args...); err != nil {
			return nil, err
		}
	}
	if count == many {
		// An offset keeps the planner from making a join of a label's subquery.
		scope, f := a.scope(q), where("true").matching(q, " offset 0")
		from := fmt.Sprintf("(select clustername, uid, name, startedat from %s%s order by %s limit %d) w%s order by %[3]s",
			recordTable, scope, newestFirst, many, f)
		if entries, err = a.readPage(ctx, s, from, append(scope.args, f.args...), q.Limit); err != nil || len(entries) == q.Limit {
			return entries, err
		}
	}
	return a.listPlainly(ctx, s, q, "startedat + interval '0' desc, uid") // no index has that order
}

// A lookup reads an index alone, and has a row for each record that may be on the page.
type lookup struct {
	from string
	args []any
}

func (a *Archive) lookups(q Query) (lookups []lookup) {
	if q.lastName != "" {
		f := where("clustername = ? and instanceid = ? and name between ? and ?", a.owner.Cluster, a.owner.Instance, q.Prefix, q.lastName)
		lookups = append(lookups, lookup{recordTable + f.String() + " order by name", f.args})
	}
	for _, requirement := range q.Labels {
		if f, present := labelRows(requirement); present {
			lookups = append(lookups, lookup{labelTable + " l" + f.String() + " order by l.name, l.value", f.args})
		}
	}
	return lookups
}

// lastNameWith returns a text that no workflow's name with the prefix comes after, or "" if there is none.
//
// PostgreSQL uses an index for LIKE only in the collation C, and for a range in any. But a range holds all the names only
// if no characters after the prefix move a name out of it, as "aa" does in Danish. So the column's collation is asked.
func lastNameWith(ctx context.Context, s session, prefix string) (string, error) {
	if prefix == "" {
		return "", nil
	}
	const width = 256 // of the column
	last := prefix + strings.Repeat("z", width)
	holds, err := first[bool](ctx, s, `with letters as (select regexp_split_to_table('-.0123456789abcdefghijklmnopqrstuvwxyz', '') as letter)
		select bool_and(coalesce((select name from `+recordTable+` where false), ?) || a.letter || b.letter between ? and ?)
		from letters a, letters b`, prefix, prefix, last)
	if !holds {
		return "", err
	}
	return last, nil
}

// scope has the conditions of a query that are on a record's own columns, but for the prefix.
func (a *Archive) scope(q Query) *filter {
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
	if !q.StartedAfter.IsZero() {
		f.and("startedat >= ?", q.StartedAfter)
	}
	if !q.FinishedBefore.IsZero() {
		f.and("finishedat <= ? and startedat <= ?", q.FinishedBefore, q.FinishedBefore) // the second lets the index begin there
	}
	if q.After.UID != "" {
		f.and("startedat <= ? and (startedat < ? or uid > ?)", q.After.StartedAt, q.After.StartedAt, q.After.UID)
	}
	return f
}

var likeEscaper = strings.NewReplacer("!", "!!", "%", "!%", "_", "!_")

// matching adds the prefix and the labels of a query, for the records w. The suffix ends each label's subquery.
func (f *filter) matching(q Query, suffix string) *filter {
	if q.Prefix != "" {
		f.and("name like ? escape '!'", likeEscaper.Replace(q.Prefix)+"%")
	}
	if q.lastName != "" {
		f.and("name between ? and ?", q.Prefix, q.lastName)
	}
	for _, requirement := range q.Labels {
		label, present := labelRows(requirement)
		label.and("l.clustername = w.clustername and l.uid = w.uid")
		condition := "exists (select 1 from " + labelTable + " l" + label.String() + suffix + ")"
		if !present {
			condition = "not " + condition
		}
		f.and(condition, label.args...)
	}
	return f
}

// labelRows selects the labels l that a requirement is about, and says whether a record must have one of them or none.
func labelRows(requirement labels.Requirement) (rows *filter, present bool) {
	rows = where("l.name = ?", requirement.Key())
	switch requirement.Operator() {
	case selection.Equals, selection.DoubleEquals, selection.In:
		return rows.in("l.value", requirement.ValuesUnsorted()), true
	case selection.NotEquals, selection.NotIn:
		return rows.in("l.value", requirement.ValuesUnsorted()), false
	}
	return rows, requirement.Operator() != selection.DoesNotExist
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
