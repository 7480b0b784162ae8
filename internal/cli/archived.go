package cli

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/tiphys-io/tiphys/internal/cli/client"
	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	"github.com/tiphys-io/tiphys/workflow"
)

// archiveFlags are for the commands that take an archived workflow as they take a live one.
type archiveFlags struct {
	// enabled has a name fall back to the archive, and only has it skip the live workflows.
	enabled, only  bool
	storeNamespace string
	// limit is how many a selection takes, or 0 for all. It goes on from token.
	limit int
	token string
}

func (a *archiveFlags) addArchiveFlags(cmd *cobra.Command) {
	a.enabled = true
	cmd.Flags().BoolVar(&a.only, "archived", false, "take archived workflows, and no live ones")
	cmd.Flags().StringVar(&a.storeNamespace, "store-namespace", "",
		"namespace in which the controller is installed (default: ask the cluster, or else tiphys)")
}

func (a *archiveFlags) addPagingFlags(cmd *cobra.Command) {
	cmd.Flags().IntVar(&a.limit, "limit", storeapi.DefaultPageSize, "with --archived, list so many; 0 is all")
	cmd.Flags().StringVar(&a.token, "continue", "", "with --archived, go on where an earlier list has stopped")
}

func (a *archiveFlags) checkPaging(cmd *cobra.Command) error {
	switch {
	case !a.only && (cmd.Flags().Changed("limit") || a.token != ""):
		return errors.New("--limit and --continue need --archived")
	case a.limit < 0:
		return fmt.Errorf("--limit %d: want a number of workflows, or 0 for all", a.limit)
	}
	return nil
}

var uidPattern = regexp.MustCompile(`^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)

// findArchived returns the last run that had a name, or the one with that UID. It is nil if there is none.
func (f *finder) findArchived(name string) (*client.Stored, error) {
	switch {
	case name == latest:
		return f.workflows.FindArchived(f.ctx, "")
	case uidPattern.MatchString(name):
		if stored, err := f.workflows.ReadArchived(f.ctx, name); stored != nil || err != nil {
			return stored, err
		}
	case len(validation.IsDNS1123Subdomain(name)) > 0:
		return nil, nil
	}
	return f.workflows.FindArchived(f.ctx, name)
}

// orArchived is for a name that no live workflow has. It returns the error that says so, unless the archive has the name.
func (f *finder) orArchived(name string, notFound func() error) (*client.Stored, error) {
	if !f.archive.enabled {
		return nil, notFound()
	}
	stored, err := f.findArchived(name)
	switch {
	case stored != nil:
		return stored, nil
	case err != nil && !client.NoHistory(err):
		return nil, fmt.Errorf("%w\nthe archive cannot be asked: %s", notFound(), err.Error())
	}
	return nil, notFound()
}

// onlyArchived is find under --archived.
func (f *finder) onlyArchived(name string) (*client.Stored, error) {
	stored, err := f.findArchived(name)
	if stored == nil && err == nil {
		err = fmt.Errorf("the archive has no workflow %q in namespace %s", name, f.namespace)
	}
	return stored, explainNoHistory(err)
}

// hintAt has suggested commands name a record by its UID, unless it was found by its name alone.
func (b *batch) hintAt(stored *client.Stored, names []string) {
	b.hints.ByUID = stored.Archived && (b.archive.only || !slices.Contains(names, stored.Summary.Name))
}

func explainNoHistory(err error) error {
	if client.NoHistory(err) {
		return errors.New("found no archive: it comes with manifests/overlays/store, or with the config map's key persistence and " +
			"manifests/components/database. If the controller is not in namespace tiphys, pass --store-namespace")
	}
	return err
}

// eachArchived visits the selected records, from the run that started last, and says how to go on if it stops at the limit.
func (b *batch) eachArchived(now time.Time, visit func(*client.Stored)) error {
	query, possible := b.selection.filter.query(now)
	query.LabelSelector, query.Continue = b.selection.selector, b.archive.token
	for left := b.archive.limit; possible; {
		query.Limit = min(cmp.Or(left, storeapi.MaxPageSize), storeapi.MaxPageSize)
		page, next, err := b.workflows.ListArchived(b.ctx, query)
		if err != nil {
			return explainNoHistory(err)
		}
		for _, stored := range page {
			visit(stored)
		}
		query.Continue, possible = next, next != ""
		if b.archive.limit == 0 {
			continue
		}
		if left -= len(page); left == 0 && possible {
			b.more = next
			break
		}
	}
	return nil
}

// query returns what the archive can do of the filter, and false if no finished workflow could pass it.
func (f *filter) query(now time.Time) (query storeapi.WorkflowQuery, possible bool) {
	query.Prefix = f.prefix
	unfinished := func(state string) bool { return !workflow.Phase(state).Finished() }
	query.Phases = slices.Compact(slices.Sorted(slices.Values(slices.DeleteFunc(slices.Clone(f.states), unfinished))))
	if f.since > 0 {
		query.CreatedAfter = now.Add(-time.Duration(f.since))
	}
	if f.older > 0 {
		query.FinishedBefore = now.Add(-time.Duration(f.older))
	}
	return query, !f.running && (len(f.states) == 0 || len(query.Phases) > 0)
}
