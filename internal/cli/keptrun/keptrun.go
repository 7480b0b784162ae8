//go:build linux

// Package keptrun owns the directory in which `tiphys run` keeps failed runs for a retry, and its bounds.
// A kept run is never changed, only replaced or removed, so a retry that is interrupted loses nothing.
package keptrun

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/tiphys-io/tiphys/internal/base/filetree"
	"github.com/tiphys-io/tiphys/internal/localcluster/sandbox"
)

const (
	maxRuns = 10
	maxAge  = 7 * 24 * time.Hour
	// maxSaving is the age at which a directory that was being filled counts as abandoned.
	maxSaving = time.Hour

	savingPrefix = ".saving-"
	// recordFile has the format's version in its name. A run in another format counts as not kept.
	recordFile = "record-1.json"
)

// A Slot holds the last failed run of one workflow.
type Slot struct {
	// Dir exists only while a run is kept.
	Dir string
}

// For returns the slot of the workflow that some words identify.
func For(identity ...string) (Slot, error) {
	cache, err := os.UserCacheDir()
	sum := sha256.Sum256([]byte(strings.Join(identity, "\x00")))
	return Slot{filepath.Join(cache, "tiphys", "runs", hex.EncodeToString(sum[:8]))}, err
}

// Read returns the record of the kept run, or nil if there is none.
func (s Slot) Read() ([]byte, error) {
	record, err := os.ReadFile(filepath.Join(s.Dir, recordFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return record, err
}

// Write replaces the kept run, with a record and what snapshot adds. It then removes the oldest others, until all fit a size.
func (s Slot) Write(record []byte, size int64, snapshot func(dir string) error) error {
	if err := os.MkdirAll(filepath.Dir(s.Dir), 0o700); err != nil {
		return err
	}
	dir, err := os.MkdirTemp(filepath.Dir(s.Dir), savingPrefix)
	if err != nil {
		return err
	}
	for _, step := range []func() error{
		func() error { return snapshot(dir) },
		func() error { return os.WriteFile(filepath.Join(dir, recordFile), record, 0o600) },
		s.Remove,
		func() error { return os.Rename(dir, s.Dir) },
	} {
		if err := step(); err != nil {
			return errors.Join(err, sandbox.RemoveAll(dir))
		}
	}
	others := slices.DeleteFunc(s.all(), func(run kept) bool { return run.dir == s.Dir || run.saving() })
	size -= filetree.Size(s.Dir)
	for i, run := range others {
		if size -= filetree.Size(run.dir); size < 0 || i >= maxRuns-1 {
			_ = sandbox.RemoveAll(run.dir) // The next run that is kept tries again.
		}
	}
	return nil
}

// Remove removes the kept run, if there is one.
func (s Slot) Remove() error { return sandbox.RemoveAll(s.Dir) }

// Expire removes the runs of all workflows that are too old.
func (s Slot) Expire() {
	for _, run := range s.all() {
		if age := time.Since(run.saved); age > maxAge || run.saving() && age > maxSaving {
			_ = sandbox.RemoveAll(run.dir) // The next run tries again.
		}
	}
}

type kept struct {
	dir   string
	saved time.Time
}

func (k kept) saving() bool { return strings.HasPrefix(filepath.Base(k.dir), savingPrefix) }

// all returns the runs of all workflows, the newest first.
func (s Slot) all() (runs []kept) {
	entries, _ := os.ReadDir(filepath.Dir(s.Dir)) // Most often there is no such directory.
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			runs = append(runs, kept{filepath.Join(filepath.Dir(s.Dir), entry.Name()), info.ModTime()})
		}
	}
	slices.SortFunc(runs, func(a, b kept) int { return b.saved.Compare(a.saved) })
	return runs
}
