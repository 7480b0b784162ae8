package artifact

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/tiphys-io/tiphys/internal/runtime/artifact/archive"
)

// filesAtOnce is how many files of a directory are on their way together.
const filesAtOnce = 8

// A bucket keeps files under keys. Each method but put makes one try.
type bucket interface {
	// get returns ErrNotFound if no file has exactly that key.
	get(ctx context.Context, key string) (io.ReadCloser, error)
	// list returns the keys that start with a prefix, which for the built-in store is empty or ends in a slash.
	list(ctx context.Context, prefix string) ([]string, error)
	put(ctx context.Context, key string, content payload) error
}

// errEmptyKey keeps a tag that is empty from reaching the whole bucket. Only list does that.
var errEmptyKey = errors.New("the key is empty")

// keyed is the driver of a key in a bucket. A directory is the keys below its own.
type keyed struct {
	mover     *Mover
	bucket    bucket
	name, key string
	// locate returns those two for a key as a workflow writes it.
	locate locator
}

type locator func(written string) (name, key string)

func (m *Mover) keyedIn(b bucket, locate locator, written string) *keyed {
	name, key := locate(written)
	return &keyed{mover: m, bucket: b, name: name, key: key, locate: locate}
}

//nolint:unparam // A rekeyer may fail.
func (k *keyed) at(key string) (driver, error) { return k.mover.keyedIn(k.bucket, k.locate, key), nil }

func (k *keyed) String() string { return k.name }

func (k *keyed) onlyDirectory() bool { return strings.HasSuffix(k.key, "/") }

func (k *keyed) prefix() string {
	if cleaned := path.Clean(k.key); cleaned != "/" && cleaned != "." {
		return cleaned + "/"
	}
	return ""
}

func (k *keyed) load(ctx context.Context, into *stagedInput) error {
	if k.key == "" {
		return errEmptyKey
	}
	if !k.onlyDirectory() {
		// An error of receive is never ErrNotFound.
		if err := k.read(ctx, k.key, func(r io.Reader) error { return into.receive(r, "") }); !errors.Is(err, ErrNotFound) {
			return err
		}
	}
	keys, err := k.members(ctx)
	if err != nil {
		return err
	}
	if len(keys) == 0 {
		return ErrNotFound
	}
	dir, err := into.restart()
	if err != nil {
		return err
	}
	return archive.Fill(dir, func(tree *archive.Tree) error {
		return each(ctx, keys, func(ctx context.Context, key string) error {
			if isDirectoryMarker(key) {
				return nil
			}
			err := k.read(ctx, key, func(r io.Reader) error {
				return tree.WriteFile(strings.TrimPrefix(key, k.prefix()), into.counted(r))
			})
			if errors.Is(err, ErrNotFound) {
				return errors.New("it was deleted while its directory was read")
			}
			return err
		})
	})
}

func (k *keyed) read(ctx context.Context, key string, use func(io.Reader) error) error {
	return k.mover.retry(ctx, func() error {
		content, err := k.bucket.get(ctx, key)
		if err != nil {
			return err
		}
		defer func() { _ = content.Close() }()
		return use(content)
	})
}

func (k *keyed) members(ctx context.Context) ([]string, error) {
	return k.startingWith(ctx, k.prefix())
}

func (k *keyed) startingWith(ctx context.Context, prefix string) (keys []string, err error) {
	err = k.mover.retry(ctx, func() (err error) {
		keys, err = k.bucket.list(ctx, prefix)
		return err
	})
	return keys, err
}

// list returns ErrNotFound unless the key is that of a directory with something in it, or of the whole bucket.
func (k *keyed) list(ctx context.Context) ([]string, error) {
	keys, err := k.members(ctx)
	if err == nil && len(keys) == 0 && k.prefix() != "" {
		return nil, ErrNotFound
	}
	return slices.DeleteFunc(keys, isDirectoryMarker), err
}

// isDirectoryMarker reports whether a key is that of an empty object by which some tools mark a directory.
func isDirectoryMarker(key string) bool { return strings.HasSuffix(key, "/") }

func (k *keyed) save(ctx context.Context, from *output) error {
	if k.key == "" {
		return errEmptyKey
	}
	if from.savedFileByFile() {
		return k.saveFiles(ctx, from)
	}
	if k.onlyDirectory() {
		return errors.New("a key that ends in a slash is for a directory with `archive: none`")
	}
	content, err := from.packed(from.format)
	if err != nil {
		return err
	}
	return k.bucket.put(ctx, k.key, content)
}

// saveFiles leaves out links and empty directories, which a bucket cannot hold.
func (k *keyed) saveFiles(ctx context.Context, from *output) error {
	var names []string
	err := fs.WalkDir(from.source.FS, from.source.Name, func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			names = append(names, name)
		}
		return err
	})
	if err != nil {
		return err
	}
	return each(ctx, names, func(ctx context.Context, name string) error {
		info, err := fs.Stat(from.source.FS, name)
		if err != nil {
			return err
		}
		return k.bucket.put(ctx, k.prefix()+archive.Below(from.source.Name, name), from.file(name, info.Size()))
	})
}

// each works on a few names at once, and stops at the first failure.
func each(ctx context.Context, names []string, work func(ctx context.Context, name string) error) error {
	return eachOf(ctx, names, filesAtOnce, work)
}

func eachOf(ctx context.Context, names []string, atOnce int, work func(ctx context.Context, name string) error) error {
	group, running := errgroup.WithContext(ctx)
	group.SetLimit(atOnce)
	for _, name := range names {
		if running.Err() != nil {
			break
		}
		group.Go(func() error {
			if err := work(running, name); err != nil {
				return fmt.Errorf("%.200q: %w", name, err)
			}
			return nil
		})
	}
	return cmp.Or(group.Wait(), context.Cause(ctx))
}
