package provider

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
	"sync"
	"syscall"
)

const (
	lockFile = "lock"
	// incomingDir holds files until they are whole.
	incomingDir = "incoming"
)

// dir is a directory that one process has to itself.
type dir struct {
	root    *os.Root
	lock    *os.File
	durable bool
	fresh   bool
	// tree keeps an empty directory from being pruned while a file moves into it.
	tree sync.Mutex
}

// OpenDir creates, locks and checks a directory, and drops what an earlier process left
// unfinished. Unless it is durable, a crash of the machine may lose or damage what it holds.
func OpenDir(ctx context.Context, name string, durable bool) (Provider, error) {
	if err := os.MkdirAll(name, 0o700); err != nil {
		return nil, fmt.Errorf("create the store's directory: %w", err)
	}
	root, err := os.OpenRoot(name)
	if err != nil {
		return nil, fmt.Errorf("open the store's directory: %w", err)
	}
	d := &dir{root: root, durable: durable}
	if err := d.prepare(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("the store's directory %s: %w", name, err), d.Close())
	}
	return d, nil
}

func (d *dir) prepare(ctx context.Context) error {
	err := checkFormat(ctx, d)
	d.fresh = errors.Is(err, fs.ErrNotExist)
	if d.fresh {
		err = d.checkUnused()
	}
	if err != nil {
		return err
	}
	if d.lock, err = d.root.OpenFile(lockFile, os.O_RDWR|os.O_CREATE, 0o660); err != nil {
		return err
	}
	if err := syscall.Flock(int(d.lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); errors.Is(err, syscall.EWOULDBLOCK) {
		return errors.New("another process is using it: a directory serves one replica, and S3 serves several")
	} else if err != nil {
		return fmt.Errorf("lock it: %w", err)
	}
	if err := d.root.MkdirAll(incomingDir, 0o770); err != nil {
		return err
	}
	unfinished, err := d.List(ctx, incomingDir)
	for _, entry := range unfinished {
		err = errors.Join(err, d.root.Remove(entry.Name))
	}
	if err != nil || !d.fresh {
		return err
	}
	return d.PutRecord(ctx, formatFile, []byte(formatVersion+"\n"), Any)
}

// checkUnused accepts only what a new volume holds, and what a first start that failed has left.
func (d *dir) checkUnused() error {
	entries, err := fs.ReadDir(d.root.FS(), ".")
	begun, _ := d.root.Lstat(lockFile)
	for _, entry := range entries {
		name := entry.Name()
		if name != "lost+found" && !strings.HasPrefix(name, ".") && name != lockFile && (name != incomingDir || begun == nil) {
			return fmt.Errorf("it holds %q but no %s file, so it is not a store: choose an empty directory", name, formatFile)
		}
	}
	return err
}

func (d *dir) PutBlob(_ context.Context, name string, content io.Reader) error {
	err := d.place(name, content)
	// Any directory on the way may be new, even one that another upload made.
	for parent := name; err == nil && parent != "."; {
		parent = path.Dir(parent)
		if err = d.syncDir(parent); err != nil {
			_ = d.root.Remove(name) // if it stays, no record names it, and the store removes it later
		}
	}
	return markFull(err)
}

func (d *dir) PutRecord(_ context.Context, name string, data []byte, _ Revision) error {
	if err := d.place(name, bytes.NewReader(data)); err != nil {
		return markFull(err)
	}
	return d.syncDir(path.Dir(name))
}

// place writes a temporary file, and moves it to its name once it is on disk.
func (d *dir) place(name string, content io.Reader) (err error) {
	temporary := path.Join(incomingDir, rand.Text())
	file, err := d.root.OpenFile(temporary, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o660)
	if err != nil {
		return err
	}
	defer func() {
		if err != nil {
			_ = d.root.Remove(temporary) // the next start tries again
		}
	}()
	_, err = io.CopyBuffer(&fileWriter{file: file, eager: d.durable}, content, make([]byte, 128<<10))
	if err == nil && d.durable {
		err = file.Sync()
	}
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	d.tree.Lock()
	defer d.tree.Unlock()
	if err = d.root.MkdirAll(path.Dir(name), 0o770); err == nil {
		err = d.root.Rename(temporary, name)
	}
	if err != nil {
		d.prune(path.Dir(name))
	}
	return err
}

// fileWriter, if eager, sends data to the disk while more arrives, so the last sync is short.
type fileWriter struct {
	file             *os.File
	eager            bool
	flushed, pending int64
}

func (w *fileWriter) Write(p []byte) (int, error) {
	n, err := w.file.Write(p)
	w.pending += int64(n)
	if w.eager && w.pending >= 8<<20 {
		startWriteback(w.file, w.flushed, w.pending)
		w.flushed += w.pending
		w.pending = 0
	}
	return n, err
}

func (d *dir) syncDir(name string) error {
	if !d.durable {
		return nil
	}
	file, err := d.root.Open(name)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

// prune removes a directory and its parents for as long as they are empty. It needs d.tree.
func (d *dir) prune(name string) {
	for name != "." && d.root.Remove(name) == nil {
		name = path.Dir(name)
	}
}

func markFull(err error) error {
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		return fmt.Errorf("%w: %w", ErrFull, err)
	}
	return err
}

func (d *dir) Open(_ context.Context, name string) (*File, error) {
	file, err := d.root.Open(name)
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &File{Body: file, Size: info.Size()}, nil
}

func (d *dir) Remove(_ context.Context, name string) error {
	err := d.root.Remove(name)
	if err == nil {
		err = d.syncDir(path.Dir(name))
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	d.tree.Lock()
	defer d.tree.Unlock()
	d.prune(path.Dir(name))
	return nil
}

func (d *dir) List(ctx context.Context, top string) ([]Entry, error) {
	var entries []Entry
	err := fs.WalkDir(d.root.FS(), top, func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			var info fs.FileInfo
			if info, err = entry.Info(); err == nil {
				entries = append(entries, Entry{Name: name, Size: info.Size(), Modified: info.ModTime()})
			}
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return ctx.Err()
	})
	return entries, err
}

func (d *dir) Shared() bool      { return false }
func (d *dir) Conditional() bool { return true }
func (d *dir) Fresh() bool       { return d.fresh }

func (d *dir) Close() error {
	if d.lock == nil {
		return d.root.Close()
	}
	// A child between fork and exec shares the lock, and closing alone would leave it held.
	_ = syscall.Flock(int(d.lock.Fd()), syscall.LOCK_UN)
	return errors.Join(d.lock.Close(), d.root.Close())
}
