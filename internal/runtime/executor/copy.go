package executor

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

// A copier copies files, directories and symbolic links, with their permissions and
// times. It follows no link, and leaves out sockets, devices and pipes.
type copier struct {
	// skip is a directory to leave out, or nil.
	skip fs.FileInfo
	// madeReadable, if set, makes every copy world-readable, and is called for each file whose original was not.
	madeReadable func(path string, original fs.FileMode)
}

// copy replaces a file at target, and adds to a directory.
func (c *copier) copy(source, target string) error {
	info, err := os.Lstat(source)
	switch {
	case err != nil:
		return err
	case info.Mode()&fs.ModeSymlink != 0:
		return copyLink(source, target)
	case info.Mode().IsRegular():
		err = copyFile(source, target)
	case !info.IsDir() || c.skip != nil && os.SameFile(info, c.skip):
		return nil
	default:
		if existing, err := os.Stat(target); err == nil && existing.IsDir() {
			return c.copyEntries(source, target) // it keeps its mode, which may be another user's to set
		}
		err = os.Mkdir(target, 0o700)
		if err == nil {
			err = c.copyEntries(source, target)
		}
	}
	if err != nil {
		return err
	}
	mode := info.Mode().Perm()
	if need := neededToRead(info.Mode()) * 0o111; c.madeReadable != nil && mode&need != need {
		c.madeReadable(target, mode)
		mode |= need
	}
	return errors.Join(os.Chtimes(target, time.Time{}, info.ModTime()), os.Chmod(target, mode))
}

func (c *copier) copyEntries(source, target string) error {
	entries, err := os.ReadDir(source)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if err := c.copy(filepath.Join(source, entry.Name()), filepath.Join(target, entry.Name())); err != nil {
			return err
		}
	}
	return nil
}

func copyLink(source, target string) error {
	link, err := os.Readlink(source)
	if err != nil {
		return err
	}
	_ = os.Remove(target) // If this fails, so does the next call.
	return os.Symlink(link, target)
}

func copyFile(source, target string) error {
	from, _, err := openRegular(source)
	if err != nil {
		return err
	}
	defer func() { _ = from.Close() }()
	_ = os.Remove(target) // If this fails, so does the next call.
	to, err := os.OpenFile(target, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(to, from)
	return errors.Join(err, to.Close())
}
