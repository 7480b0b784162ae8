package cli

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	kwatch "k8s.io/apimachinery/pkg/watch"

	"github.com/tiphys-io/tiphys/internal/cli/client"
	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/internal/cli/headline"
	"github.com/tiphys-io/tiphys/workflow"
)

// redrawInterval is how often a watched list follows the clock, which moves ages and the filters --since and --older.
const redrawInterval = 250 * time.Millisecond

// A listWatch is list --watch. It knows the workflows that match the selector, and reports those that pass the filter too.
type listWatch struct {
	*batch
	output format
	// events wraps each exported workflow in the type of its change.
	events  bool
	table   display.Table
	console *display.Console

	mu      sync.Mutex
	entries map[types.UID]*listEntry
	// listing is set during a list, and lost from an outage until the end of the next.
	listing, lost bool
}

type listEntry struct {
	wf   *workflow.Workflow
	line headline.Headline
	// stored is kept only for an export.
	stored *client.Stored
	// reported identifies the state that was last printed. It is "" while the filter leaves the workflow out.
	reported string
	// unlisted is set until the list that is under way has shown it.
	unlisted bool
}

func (w *listWatch) run() error {
	ctx, stop := interruptible(w.ctx)
	defer stop()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	w.ctx, w.entries, w.listing = ctx, map[types.UID]*listEntry{}, true
	w.console = display.NewConsole(w.cmd.OutOrStdout(), cancel)
	var clock sync.WaitGroup
	clock.Go(func() { wait.Until(w.tick, redrawInterval, ctx.Done()) })
	cancel(w.workflows.Track(ctx, w.selection.selector, w))
	clock.Wait()
	w.console.SetStatus("")
	if lines := w.lines(); len(lines) > 0 { // It stays on the screen.
		w.console.Print(lines...)
	}
	return context.Cause(ctx)
}

// redraws reports whether the table is kept up to date in place, rather than added to.
func (w *listWatch) redraws() bool { return w.console.Live && w.output.isHumanReadable() }

func (w *listWatch) Listing() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.listing = true
	for _, entry := range w.entries {
		entry.unlisted = true
	}
}

func (w *listWatch) Seen(stored *client.Stored) {
	w.mu.Lock()
	defer w.mu.Unlock()
	entry := cmp.Or(w.entries[stored.Summary.UID], &listEntry{})
	w.entries[stored.Summary.UID] = entry
	entry.wf, entry.unlisted = stored.Summary, false
	if w.output.isHumanReadable() {
		entry.line = headline.OfStored(stored)
	} else if w.output != "name" {
		entry.stored = stored
	}
	if !w.listing {
		w.report(entry)
		w.flush()
	}
}

func (w *listWatch) Left(stored *client.Stored) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if entry := w.entries[stored.Summary.UID]; entry != nil {
		w.remove(entry)
		w.flush()
	}
}

// Listed reports those that have left first, since others may have taken their names.
func (w *listWatch) Listed() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.lost && !w.redraws() {
		w.note("The cluster is back.")
	}
	w.listing, w.lost = false, false
	for _, entry := range w.sorted() {
		if entry.unlisted {
			w.remove(entry)
		}
	}
	for _, entry := range w.sorted() {
		w.report(entry)
	}
	w.flush()
}

func (w *listWatch) Lost(err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.lost = true; !w.redraws() {
		w.note(fmt.Sprintf("Lost the cluster (%v); trying again.", err))
	}
}

func (w *listWatch) tick() {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch filter := &w.selection.filter; {
	case w.redraws() && w.lost:
		w.console.SetStatusLines(append(w.lines(), w.console.Faint("Lost the cluster; trying again.")))
	case w.listing:
	case w.redraws():
		lines := w.lines()
		if len(lines) == 0 {
			lines = []string{w.console.Faint("No workflows yet.")}
		}
		w.console.SetStatusLines(lines)
	case filter.since > 0 || filter.older > 0:
		for _, entry := range w.entries {
			if w.passes(entry) != (entry.reported != "") {
				w.report(entry)
			}
		}
		w.flush()
	}
}

// sorted puts the newest last, where a terminal that is too small still shows it.
func (w *listWatch) sorted() []*listEntry {
	return slices.SortedFunc(maps.Values(w.entries), func(a, b *listEntry) int {
		return cmp.Or(a.wf.CreationTimestamp.Compare(b.wf.CreationTimestamp.Time),
			cmp.Compare(a.wf.Namespace, b.wf.Namespace), cmp.Compare(a.wf.Name, b.wf.Name))
	})
}

func (w *listWatch) passes(entry *listEntry) bool {
	return w.selection.filter.matches(entry.wf, time.Now())
}

// lines returns the whole table as it is now, if that is what is shown.
func (w *listWatch) lines() []string {
	table := w.table
	table.Now = time.Now()
	for _, entry := range w.sorted() {
		if w.redraws() && w.passes(entry) {
			table.Add(entry.wf, entry.line)
		}
	}
	return table.Lines()
}

// report prints a workflow if it has entered the selection, has changed in it, or has just left it.
func (w *listWatch) report(entry *listEntry) {
	if w.redraws() {
		return
	}
	var state string
	switch {
	case !w.passes(entry):
	case w.output.isHumanReadable():
		state = w.table.Key(entry.wf, entry.line)
	case w.output == "name":
		state = entry.wf.Name
	default:
		state = entry.wf.ResourceVersion
	}
	event := kwatch.Modified
	switch {
	case state == entry.reported:
		return
	case entry.reported == "":
		event = kwatch.Added
	case state == "":
		event = kwatch.Deleted
	}
	entry.reported = state
	if !w.output.isHumanReadable() {
		w.export(event, entry)
	} else if state != "" || !w.onlyAged(entry) {
		w.table.Now = time.Now()
		w.table.Add(entry.wf, entry.line)
	}
}

// onlyAged reports whether a workflow has left the selection because of --since, which is not worth a row.
func (w *listWatch) onlyAged(entry *listEntry) bool {
	return w.selection.filter.matches(entry.wf, entry.wf.CreationTimestamp.Time)
}

func (w *listWatch) remove(entry *listEntry) {
	delete(w.entries, entry.wf.UID)
	switch {
	case entry.reported == "":
	case !w.output.isHumanReadable():
		w.export(kwatch.Deleted, entry)
	case !w.relabelled(entry.wf):
		w.table.Now = time.Now()
		w.table.AddDeleted(entry.wf)
	}
}

// relabelled reports whether a workflow that has left the watch is still there.
func (w *listWatch) relabelled(wf *workflow.Workflow) bool {
	if w.selection.selector == "" {
		return false
	}
	stored, err := w.objects(wf).Read(w.ctx, wf.Name)
	return err == nil && stored.Summary.UID == wf.UID
}

func (w *listWatch) flush() {
	if lines := w.table.Flush(); len(lines) > 0 {
		w.console.Print(lines...)
	}
}

// export prints only workflows that are in the selection, unless the output says what has become of each.
func (w *listWatch) export(event kwatch.EventType, entry *listEntry) {
	if event == kwatch.Deleted && !w.events {
		return
	}
	if w.output == "name" {
		w.console.Print(display.Clean(namePrefix + entry.wf.Name))
		return
	}
	document := []byte(entry.stored.JSON)
	if event != kwatch.Deleted {
		document = w.whole(entry.stored)
	}
	if w.events {
		document = fmt.Appendf(nil, `{"type": %q, "object": %s}`, event, document)
	}
	text, err := w.output.render(document)
	if w.output == "yaml" {
		text = append([]byte("---\n"), text...)
	}
	if w.check(err) {
		w.console.Print(string(bytes.TrimSuffix(text, []byte("\n"))))
	}
}
