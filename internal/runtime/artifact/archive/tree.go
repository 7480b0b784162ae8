package archive

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync"
)

var buffers = sync.Pool{New: func() any { return new([bufferSize]byte) }}

// Tree is a directory that takes names from a source that is not trusted. A symbolic link may
// point anywhere, but nothing is written through one that leaves the tree. It is safe for concurrent use.
type Tree struct{ root *os.Root }

// Fill makes a directory and has fill write to it.
func Fill(dir string, fill func(*Tree) error) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	return errors.Join(fill(&Tree{root}), root.Close())
}

// WriteFile adds a file that all may read, in place of any of that name.
func (t *Tree) WriteFile(name string, content io.Reader) error {
	return t.add(entry{name: name, mode: 0o644}, content)
}

// inside drops leading slashes, as tar does.
func inside(name string) (string, error) {
	cleaned := path.Clean(strings.TrimLeft(name, "/"))
	if !filepath.IsLocal(cleaned) {
		return "", fmt.Errorf("the name %.200q leads outside the artifact", name)
	}
	return cleaned, nil
}

func (t *Tree) add(e entry, content io.Reader) error {
	name, err := inside(e.name)
	if err != nil {
		return err
	}
	if e.mode.IsDir() {
		if err := t.root.MkdirAll(name, 0o755); err != nil {
			return err
		}
		return t.root.Chmod(name, e.mode.Perm()|0o700) // its content is yet to come
	}
	if err := t.root.MkdirAll(path.Dir(name), 0o755); err != nil {
		return err
	}
	// An earlier entry of that name is replaced rather than written through.
	if err := t.root.Remove(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	switch {
	case e.mode.Type() == fs.ModeSymlink:
		return t.root.Symlink(e.link, name)
	case e.link != "":
		original, err := inside(e.link)
		if err != nil {
			return err
		}
		return t.root.Link(original, name)
	}
	return t.create(name, e, content)
}

func (t *Tree) create(name string, e entry, content io.Reader) error {
	file, err := t.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	buffer := buffers.Get().(*[bufferSize]byte)
	defer buffers.Put(buffer)
	// The wrappers hide ReadFrom and WriteTo, which would copy in small pieces.
	_, err = io.CopyBuffer(struct{ io.Writer }{file}, struct{ io.Reader }{content}, buffer[:])
	if err := errors.Join(err, file.Chmod(e.mode.Perm()), file.Close()); err != nil {
		return err
	}
	if e.modified.Year() <= 1980 { // the zero time of tar or of zip
		return nil
	}
	return t.root.Chtimes(name, e.modified, e.modified)
}
