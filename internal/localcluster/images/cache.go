package images

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/tiphys-io/tiphys/internal/localcluster/sandbox"
)

const (
	draftSuffix  = ".draft"
	lockSuffix   = ".lock"
	lockInterval = 50 * time.Millisecond
)

// A manifest is what the store needs to know of an image. The cache holds it as JSON.
type manifest struct {
	// Digest is what the name resolved to, which may be an index.
	Digest v1.Hash   `json:"digest"`
	Config v1.Config `json:"config"`
	Layers []layer   `json:"layers"`
}

type layer struct {
	Digest v1.Hash `json:"digest"`
	Size   int64   `json:"size"`
}

func (l layer) String() string { return fmt.Sprintf("%.12s", l.Digest.Hex) }

// A cache is a directory of compressed layers, of roots unpacked from them, and of the manifest that
// each name last resolved to. An entry appears atomically, by a rename, so a reader takes no lock.
type cache string

func openCache(dir string) (cache, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return "", err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	info, err := os.Stat(dir)
	if err != nil {
		return "", err
	}
	// A cache cannot be shared between users: root keeps the image's file owners, and other users own every file.
	if owner := int(info.Sys().(*syscall.Stat_t).Uid); owner != os.Geteuid() {
		return "", fmt.Errorf("%s belongs to user %d, and cannot be shared; set XDG_CACHE_HOME to a directory of your own",
			dir, owner)
	}
	for _, kind := range []string{"layers", "roots", "names"} {
		if err := removeDrafts(filepath.Join(dir, kind)); err != nil {
			return "", err
		}
	}
	return cache(dir), nil
}

// removeDrafts creates dir, and removes from it the drafts of processes that were killed.
func removeDrafts(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if path, isDraft := strings.CutSuffix(filepath.Join(dir, entry.Name()), draftSuffix); isDraft {
			if lock, err := tryLock(path); err == nil {
				_ = sandbox.RemoveAll(path + draftSuffix) // If this fails, replace reports it later.
				_ = lock.Close()
			}
		}
	}
	return err
}

func (c cache) blob(l layer) string {
	return filepath.Join(string(c), "layers", l.Digest.Algorithm+"-"+l.Digest.Hex)
}

// root depends on the layers alone, so images that differ only in their configuration share it.
func (c cache) root(m *manifest) string {
	var chain []string
	for _, l := range m.Layers {
		chain = append(chain, l.Digest.String())
	}
	return filepath.Join(string(c), "roots", fileName(chain...))
}

func (c cache) hasRoot(m *manifest) bool { return exists(c.root(m)) }

func (c cache) manifestPath(ref name.Reference) string {
	return filepath.Join(string(c), "names", fileName(ref.Name(), runtime.GOARCH))
}

func fileName(parts ...string) string {
	return fmt.Sprintf("%x", sha256.Sum256([]byte(strings.Join(parts, " "))))
}

// loadManifest returns nil unless the image that the name last resolved to is ready to run.
func (c cache) loadManifest(ref name.Reference) *manifest {
	var m manifest
	data, err := os.ReadFile(c.manifestPath(ref))
	if err != nil || json.Unmarshal(data, &m) != nil || !c.hasRoot(&m) {
		return nil
	}
	return &m
}

func (c cache) saveManifest(ctx context.Context, ref name.Reference, m *manifest) error {
	if known := c.loadManifest(ref); known != nil && known.Digest == m.Digest {
		return nil
	}
	data, err := json.Marshal(m)
	if err != nil {
		return err
	}
	return locked(ctx, c.manifestPath(ref), func() error {
		return replace(c.manifestPath(ref), func(draft string) error { return os.WriteFile(draft, data, 0o600) })
	})
}

// create calls build to make path, under its lock, unless path exists by then.
func create(ctx context.Context, path string, build func(draft string) error) error {
	return locked(ctx, path, func() error {
		if exists(path) {
			return nil
		}
		return replace(path, build)
	})
}

// replace needs the lock of path.
func replace(path string, build func(draft string) error) error {
	draft := path + draftSuffix
	if err := sandbox.RemoveAll(draft); err != nil {
		return err
	}
	if err := build(draft); err != nil {
		return errors.Join(err, sandbox.RemoveAll(draft))
	}
	return os.Rename(draft, path)
}

// locked polls, because a blocking flock could not be interrupted.
func locked(ctx context.Context, path string, work func() error) error {
	for ctx.Err() == nil {
		lock, err := tryLock(path)
		if err == nil {
			return errors.Join(work(), lock.Close())
		} else if !errors.Is(err, syscall.EWOULDBLOCK) {
			return err
		}
		time.Sleep(lockInterval)
	}
	return ctx.Err()
}

// tryLock excludes other goroutines as well as other processes, until the file is closed or its process dies.
func tryLock(path string) (*os.File, error) {
	file, err := os.OpenFile(path+lockSuffix, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		return nil, errors.Join(fmt.Errorf("lock %s: %w", file.Name(), err), file.Close())
	}
	return file, nil
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
