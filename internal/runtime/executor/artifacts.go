package executor

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
	"github.com/tiphys-io/tiphys/internal/runtime/containersync"
)

// prepareInputs copies and chowns the input artifacts that the agent lacked the permissions for.
func prepareInputs(request *execapi.Run) error {
	for _, move := range request.Place {
		if _, err := os.Lstat(move.From); errors.Is(err, fs.ErrNotExist) {
			continue
		}
		err := os.MkdirAll(filepath.Dir(move.To), 0o755)
		if err == nil {
			err = (&copier{}).copy(move.From, move.To)
		}
		if err != nil {
			return fmt.Errorf("put the input artifact at %s: %w", move.To, err)
		}
	}
	if os.Geteuid() == 0 {
		for _, path := range request.Own {
			// Errors are ignored: root may lack CAP_CHOWN, and most commands work regardless.
			_ = filepath.WalkDir(path, func(name string, _ fs.DirEntry, _ error) error { return os.Lchown(name, 0, -1) })
		}
	}
	return nil
}

// stage makes an output artifact readable to the agent. Links in its path are
// followed here, where they lead to nothing that the step cannot read itself.
func (r *runner) stage(index int, output execapi.Output) containersync.Staging {
	source, err := filepath.EvalSymlinks(output.Path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return containersync.Missing
	}
	if err == nil && r.agentCanRead(output, source) {
		return containersync.InPlace
	}
	if err == nil {
		err = r.copyOut(index, source, filepath.Join(r.Peers, containersync.CopyName(index, output.Path)))
	}
	if err != nil {
		return containersync.Staging(err.Error())
	}
	return containersync.Copied
}

func (r *runner) copyOut(index int, source, target string) error {
	shared, err := os.Stat(r.Peers)
	if err != nil {
		return err
	}
	if info, err := os.Stat(source); err == nil && !info.IsDir() && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is neither a regular file nor a directory", source)
	}
	parent := filepath.Dir(target)
	if err := errors.Join(os.Mkdir(parent, 0o755), os.Chmod(parent, 0o755)); err != nil {
		return err
	}
	modes := containersync.Modes{}
	c := &copier{skip: shared, madeReadable: func(path string, original fs.FileMode) {
		name, _ := filepath.Rel(r.Peers, path) // path is inside r.Peers
		modes[name] = original
	}}
	if err := c.copy(source, target); err != nil {
		return err
	}
	return r.pod.SetModes(index, modes)
}

// agentCanRead reports whether the agent finds the same files at the same place in its own mount of the volume.
func (r *runner) agentCanRead(output execapi.Output, source string) bool {
	if output.Mount == "" {
		return false
	}
	mount, err := filepath.EvalSymlinks(output.Mount)
	relative, relErr := filepath.Rel(output.Mount, output.Path)
	if err != nil || relErr != nil || source != filepath.Join(mount, relative) {
		return false
	}
	agent, known := r.pod.User(r.Reader)
	readable := func(path string) bool {
		info, err := os.Lstat(path)
		if err != nil {
			return false
		}
		need := neededToRead(info.Mode())
		if known && info.Sys().(*syscall.Stat_t).Uid == agent {
			need <<= 6
		}
		return info.Mode()&need == need
	}
	for dir := source; len(dir) > len(mount); {
		dir = filepath.Dir(dir)
		if !readable(dir) {
			return false
		}
	}
	return filepath.WalkDir(source, func(path string, _ fs.DirEntry, err error) error {
		if err == nil && !readable(path) {
			err = fs.ErrPermission
		}
		return err
	}) == nil
}

// neededToRead returns the permission bits that a user other than the owner needs.
func neededToRead(mode fs.FileMode) fs.FileMode {
	switch {
	case mode.IsDir():
		return 0o005
	case mode.IsRegular():
		return 0o004
	}
	return 0
}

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
