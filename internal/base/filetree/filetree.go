//go:build unix

// Package filetree measures, copies and moves directories with all that is in them. It follows no link.
package filetree

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"
)

// Size returns the sum of the sizes of the files below dir that it can see.
func Size(dir string) (size int64) {
	_ = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, _ error) error {
		if entry != nil && entry.Type().IsRegular() {
			if info, err := entry.Info(); err == nil {
				size += info.Size()
			}
		}
		return nil
	})
	return size
}

// Move renames a directory or, across file systems, copies it and leaves the original.
func Move(from, to string) error {
	err := os.MkdirAll(filepath.Dir(to), 0o700)
	if err == nil {
		err = os.Rename(from, to)
	}
	if errors.Is(err, syscall.EXDEV) {
		return Copy(from, to)
	}
	return err
}

// Copy copies a directory's files, directories and symbolic links to a new one, with their modes, their times and,
// for root, their owners.
func Copy(from, to string) error {
	if err := os.MkdirAll(filepath.Dir(to), 0o700); err != nil {
		return err
	}
	type copied struct {
		path string
		info fs.FileInfo
	}
	var all []copied
	err := filepath.WalkDir(from, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		if err != nil || info.Mode().Type()&^(fs.ModeDir|fs.ModeSymlink) != 0 {
			return err
		}
		relative, err := filepath.Rel(from, path)
		if err != nil {
			return err
		}
		all = append(all, copied{filepath.Join(to, relative), info})
		return copyEntry(path, filepath.Join(to, relative), info)
	})
	if err != nil {
		return err
	}
	for _, c := range slices.Backward(all) { // A directory's mode may forbid changes to what is in it.
		if err := copyAttributes(c.path, c.info); err != nil {
			return err
		}
	}
	return nil
}

func copyEntry(from, to string, info fs.FileInfo) error {
	switch {
	case info.IsDir():
		return os.Mkdir(to, 0o700)
	case info.Mode().IsRegular():
		return copyFile(from, to)
	}
	target, err := os.Readlink(from)
	if err != nil {
		return err
	}
	return os.Symlink(target, to)
}

func copyFile(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer func() { _ = source.Close() }()
	target, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(target, source)
	return errors.Join(err, target.Close())
}

func copyAttributes(path string, info fs.FileInfo) error {
	if owner, ok := info.Sys().(*syscall.Stat_t); ok && os.Geteuid() == 0 {
		if err := os.Lchown(path, int(owner.Uid), int(owner.Gid)); err != nil {
			return err
		}
	}
	if info.Mode()&fs.ModeSymlink != 0 {
		return nil
	}
	return errors.Join(os.Chtimes(path, time.Time{}, info.ModTime()), os.Chmod(path, info.Mode()))
}
