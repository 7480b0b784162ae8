// Package provider keeps the store's files, in a directory or in a bucket. It knows nothing
// of packages: a name is a slash-separated path that the store chooses.
package provider

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"
)

const (
	formatFile = "format-version"
	// formatVersion changes when a release can no longer read what an earlier one stored.
	formatVersion = "1"
)

var (
	// ErrChanged says that a record is not at the revision that a write expected.
	ErrChanged = errors.New("another replica changed the record")
	// ErrFull says that there is no room.
	ErrFull = errors.New("the storage is full")
	// ErrUnanswered says that a write got no answer, and so may yet take effect.
	ErrUnanswered = errors.New("no answer")
)

// Revision identifies one state of a record.
type Revision string

const (
	// Absent is the revision of a record that does not exist.
	Absent Revision = "*"
	// Any makes a write unconditional.
	Any Revision = ""
)

// Provider is safe for concurrent use. A file appears whole or not at all, and a change
// that has returned survives a crash.
type Provider interface {
	// PutBlob stores content, read to its end, under a name that was never used.
	PutBlob(ctx context.Context, name string, content io.Reader) error
	// PutRecord writes a small file beside a blob. The caller must serialize its own writes
	// to one name: the revision guards against other replicas only.
	PutRecord(ctx context.Context, name string, data []byte, over Revision) error
	// Open fails with fs.ErrNotExist if there is no such file.
	Open(ctx context.Context, name string) (*File, error)
	// Remove succeeds if there is no such file.
	Remove(ctx context.Context, name string) error
	// List returns the files at any depth below a directory.
	List(ctx context.Context, dir string) ([]Entry, error)
	// Shared reports whether other replicas may be writing too.
	Shared() bool
	// Conditional reports whether a revision does guard against them. If not, PutRecord ignores it.
	Conditional() bool
	// Fresh reports whether this process has created the store.
	Fresh() bool
	Close() error
}

// File is an open file.
type File struct {
	Body     io.ReadCloser
	Size     int64
	Revision Revision
}

// Entry is a file in a listing.
type Entry struct {
	Name     string
	Size     int64
	Modified time.Time
}

// ReadFile returns the whole of a small file.
func ReadFile(ctx context.Context, p Provider, name string) ([]byte, Revision, error) {
	file, err := p.Open(ctx, name)
	if err != nil {
		return nil, Any, err
	}
	data, err := io.ReadAll(io.LimitReader(file.Body, 1<<20))
	return data, file.Revision, errors.Join(err, file.Body.Close())
}

// checkFormat fails with fs.ErrNotExist if no format is recorded.
func checkFormat(ctx context.Context, p Provider) error {
	data, _, err := ReadFile(ctx, p, formatFile)
	if found := strings.TrimSpace(string(data)); err == nil && found != formatVersion {
		return fmt.Errorf("it has format version %.20q, and this release reads only %q: use the release that wrote it",
			found, formatVersion)
	}
	return err
}
