package artifact

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/tiphys-io/tiphys/internal/protocol/gathered"
	"github.com/tiphys-io/tiphys/workflow"
)

// entriesAtOnce is how many items' artifacts are on their way together.
const entriesAtOnce = 16

// gatherer is the driver of a listing of a loop's artifacts.
type gatherer struct {
	mover *Mover
	root  *gathered.Entry

	mu sync.Mutex
	// buckets has a driver for each, by its location with no key. The entries share its connections and credentials.
	buckets map[string]rekeyer
}

func (m *Mover) gatherDriver(l *workflow.ArtifactLocation) (driver, error) {
	root, err := gathered.Unpack(l)
	return &gatherer{mover: m, root: root, buckets: map[string]rekeyer{}}, err
}

func (*gatherer) String() string { return "gathering" }

func (g *gatherer) load(ctx context.Context, into *stagedInput) error {
	dir, err := into.restart()
	if err != nil {
		return err
	}
	if !g.root.IsDirectory() {
		return g.loadEntry(ctx, into.artifact, g.root, dir)
	}
	into.setMode = g.setMode
	entries := map[string]*gathered.Entry{}
	var names []string
	for name, entry := range g.root.All() {
		if !entry.IsDirectory() {
			entries[name], names = entry, append(names, name)
		} else if err := os.Mkdir(filepath.Join(dir, name), 0o755); err != nil {
			return err
		}
	}
	return eachOf(ctx, names, entriesAtOnce, func(ctx context.Context, name string) error {
		entry := entries[name]
		return g.judge(name, entry, into.artifact, g.loadEntry(ctx, into.artifact, entry, filepath.Join(dir, name)))
	})
}

// judge keeps a lost entry from passing for a whole input that is absent. Only an empty directory
// saved with `archive: none` leaves nothing to find, and that is allowed for if the output or the input is optional.
func (g *gatherer) judge(name string, entry *gathered.Entry, input *workflow.Artifact, err error) error {
	switch {
	case !errors.Is(err, ErrNotFound):
		return err
	case !entry.Loose():
		return errors.New(err.Error() + ", although its item has saved it")
	case !entry.Optional && !input.Optional:
		return errors.New(err.Error() + ": if it may be an empty directory, make it optional or give it an archive")
	case g.mover.Warn != nil:
		g.mover.Warn(fmt.Errorf("%s has no entry %s: %w", input.Name, name, err))
	}
	return nil
}

// loadEntry lets the input's `archive` outrank the item's, as it would for one artifact.
func (g *gatherer) loadEntry(ctx context.Context, input *workflow.Artifact, entry *gathered.Entry, dest string) error {
	a := &workflow.Artifact{Name: input.Name, ArtifactLocation: entry.ArtifactLocation, Archive: entry.Archive}
	if entry.SubPath == "" {
		a.Archive = cmp.Or(input.Archive, entry.Archive)
	}
	d, err := g.driverFor(&a.ArtifactLocation)
	if err != nil {
		return err
	}
	if file, ok := d.(interface{ closeIdle() }); ok {
		defer file.closeIdle()
	}
	if err := g.mover.load(ctx, d, a, entry.SubPath, dest); err != nil {
		return fmt.Errorf("%s: %w", d, err)
	}
	return nil
}

func (g *gatherer) driverFor(l *workflow.ArtifactLocation) (driver, error) {
	if gathered.Is(l) {
		return nil, errors.New("a listing may not hold another")
	}
	bucket, err := json.Marshal(l.WithKey(""))
	if err != nil {
		return nil, err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if first := g.buckets[string(bucket)]; first != nil {
		return first.at(l.Key())
	}
	d, err := g.mover.driverFor(l)
	if first, ok := d.(rekeyer); ok && err == nil {
		g.buckets[string(bucket)] = first
	}
	return d, err
}

// setMode gives each entry the mode that it would get alone. Whoever may then read the entries may also enter their directories.
func (g *gatherer) setMode(dest string, mode fs.FileMode, recurse bool) error {
	var directories []string
	for name, entry := range g.root.All() {
		name = filepath.Join(dest, name)
		if entry.IsDirectory() {
			directories = append(directories, name)
		} else if err := chmod(name, mode, recurse); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	for _, name := range slices.Backward(directories) {
		if err := os.Chmod(name, mode|mode&0o444>>2); err != nil {
			return err
		}
	}
	return nil
}
