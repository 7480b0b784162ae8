package artifact

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	"github.com/tiphys-io/tiphys/internal/runtime/artifact/archive"
	"github.com/tiphys-io/tiphys/workflow"
)

// A stagedInput collects an input in a hidden directory on its destination's file system, and then moves it into place.
type stagedInput struct {
	artifact    *workflow.Artifact
	dest, stage string
	// content is the file or directory in the stage that is to become dest.
	content string
	// progress is the mover's.
	progress io.Writer
	// setMode applies the artifact's mode, once it is in place.
	setMode func(dest string, mode fs.FileMode, recurse bool) error
}

func newStagedInput(a *workflow.Artifact, dest string) (*stagedInput, error) {
	dest = filepath.Clean(dest)
	parent := filepath.Dir(dest)
	if isDirectory(dest) {
		parent = dest
	}
	if err := os.MkdirAll(parent, 0o755); err != nil {
		return nil, err
	}
	stage, err := os.MkdirTemp(parent, ".tiphys-")
	return &stagedInput{artifact: a, dest: dest, stage: stage, setMode: chmod}, err
}

// isDirectory does not follow a link.
func isDirectory(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.IsDir()
}

func (in *stagedInput) discard() { _ = os.RemoveAll(in.stage) }

// restart drops what an earlier try left, and returns the path at which to make the content.
func (in *stagedInput) restart() (string, error) {
	in.content = filepath.Join(in.stage, "content")
	return in.content, os.RemoveAll(in.content)
}

// formatOf returns the format that a strategy names, or "".
func formatOf(strategy *workflow.ArchiveStrategy) storeapi.Format {
	switch {
	case strategy == nil:
	case strategy.None != nil:
		return storeapi.FormatFile
	case strategy.Tar != nil:
		return storeapi.FormatTar
	case strategy.Zip != nil:
		return storeapi.FormatZip
	}
	return ""
}

func (in *stagedInput) counted(r io.Reader) io.Reader {
	if in.progress == nil {
		return r
	}
	return io.TeeReader(r, in.progress)
}

// receive takes an artifact that is kept as one file. The artifact's own `archive` says what
// to do with it, or else the format that it was stored with, or else its first bytes.
func (in *stagedInput) receive(r io.Reader, stored storeapi.Format) error {
	dir, err := in.restart()
	if err != nil {
		return err
	}
	source := &stickyReader{reader: in.counted(r)}
	r = source
	format := cmp.Or(formatOf(in.artifact.Archive), stored)
	if format == "" {
		isTar, whole := archive.SniffTar(r)
		r = whole
		if isTar {
			format = storeapi.FormatTar
		}
	}
	switch format {
	case storeapi.FormatTar:
		if err = archive.ExtractTar(r, dir); err == nil {
			err = makeEnterable(dir)
		}
	case storeapi.FormatZip:
		if err = in.write("archive", r); err == nil {
			err = archive.ExtractZip(filepath.Join(in.stage, "archive"), dir)
		}
	default:
		return in.writePlain(r)
	}
	if failure := source.failure(); failure != nil {
		return failure // a broken download is not a malformed archive
	}
	if err == nil {
		in.content, err = archive.Unwrap(dir)
	}
	if err == nil && in.content == dir { // no entry gives it a mode, and under Argo any user may write in it
		err = os.Chmod(dir, 0o777)
	}
	if err != nil {
		return fmt.Errorf("unpacking it as a %s archive: %w", format, err)
	}
	return nil
}

// makeEnterable lets a step of any user enter every directory, as under Argo.
func makeEnterable(top string) error {
	return filepath.WalkDir(top, func(name string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() {
			return err
		}
		return os.Chmod(name, 0o755)
	})
}

// makePrivate takes the right to write from all but the owner. Steps often run with no umask.
func makePrivate(top string) error {
	return filepath.WalkDir(top, func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.Type() == fs.ModeSymlink {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		return os.Chmod(name, info.Mode().Perm()&^0o022)
	})
}

// writePlain makes the content one file. As under Argo, any user may edit one that came from a URL or from the workflow.
func (in *stagedInput) writePlain(r io.Reader) error {
	if err := in.write(filepath.Base(in.content), r); err != nil {
		return err
	}
	if in.artifact.Keyed() && !in.artifact.ByURL() {
		return nil
	}
	return os.Chmod(in.content, 0o666)
}

func (in *stagedInput) write(name string, r io.Reader) error {
	return archive.Fill(in.stage, func(tree *archive.Tree) error { return tree.WriteFile(name, r) })
}

// selectSubPath keeps only one file or directory of what has arrived.
func (in *stagedInput) selectSubPath(subPath string) error {
	if !filepath.IsLocal(subPath) {
		return fmt.Errorf("subPath %q leads outside the artifact", subPath)
	}
	base, err := filepath.EvalSymlinks(in.content)
	if err != nil {
		return err
	}
	target, err := filepath.EvalSymlinks(filepath.Join(base, subPath))
	if missing(err) {
		return fmt.Errorf("subPath %q: %w", subPath, ErrNotFound)
	}
	if err != nil {
		return err
	}
	if relative, _ := filepath.Rel(base, target); !filepath.IsLocal(relative) {
		return fmt.Errorf("subPath %q leads outside the artifact", subPath)
	}
	in.content = target
	return nil
}

func (in *stagedInput) place() error {
	if err := move(in.content, in.dest); err != nil {
		return err
	}
	in.discard() // before a mode can forbid it
	if in.artifact.Mode == nil {
		return nil
	}
	return in.setMode(in.dest, fs.FileMode(*in.artifact.Mode).Perm(), in.artifact.RecurseMode)
}

// move replaces files and links, but never a directory, and follows no link.
func move(from, to string) error {
	fromDirectory, toDirectory := isDirectory(from), isDirectory(to)
	switch {
	case toDirectory && !fromDirectory:
		return fmt.Errorf("a file cannot take the place of the directory %s", to)
	case !toDirectory:
		if fromDirectory {
			if err := os.Remove(to); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
		return os.Rename(from, to)
	}
	entries, err := os.ReadDir(from)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if err := move(filepath.Join(from, entry.Name()), filepath.Join(to, entry.Name())); err != nil {
			return err
		}
	}
	return nil
}

// chmod skips links, and changes a directory after its content, which the mode may put out of reach.
func chmod(path string, mode fs.FileMode, recurse bool) error {
	if recurse && isDirectory(path) {
		entries, err := os.ReadDir(path)
		if err != nil {
			return err
		}
		for _, entry := range entries {
			if entry.Type() == fs.ModeSymlink {
				continue
			}
			if err := chmod(filepath.Join(path, entry.Name()), mode, true); err != nil {
				return err
			}
		}
	}
	return os.Chmod(path, mode)
}
