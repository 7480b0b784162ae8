package archive

import (
	"archive/tar"
	"archive/zip"
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync"

	"github.com/klauspost/compress/gzip"
)

const (
	// maxSniffed is far more than the first header of any real archive takes.
	maxSniffed    = 2 << 20
	maxLinkTarget = 4096
)

var gzipMagic = []byte{0x1f, 0x8b}

// SniffTar reports whether r holds a gzipped tar archive, and returns a reader of all of r.
// If r fails it must go on failing, so that the caller sees the error.
func SniffTar(r io.Reader) (bool, io.Reader) {
	var seen bytes.Buffer
	plain, err := gzip.NewReader(io.TeeReader(io.LimitReader(r, maxSniffed), &seen))
	if err == nil {
		_, err = tar.NewReader(plain).Next()
	}
	return err == nil, io.MultiReader(&seen, r)
}

// ExtractTar unpacks a tar archive, gzipped or not, into a new directory. It reads r
// to its end, where checksums are. Devices and pipes are left out.
func ExtractTar(r io.Reader, dir string) error {
	buffered := bufio.NewReaderSize(r, bufferSize)
	var plain io.Reader = buffered
	if magic, _ := buffered.Peek(len(gzipMagic)); bytes.Equal(magic, gzipMagic) {
		var err error
		if plain, err = gzip.NewReader(buffered); err != nil {
			return err
		}
	}
	if err := Fill(dir, func(tree *Tree) error { return tree.addTar(tar.NewReader(plain)) }); err != nil {
		return err
	}
	// ErrHeader is padding after the compressed stream, whose own checksum was right.
	if _, err := io.Copy(io.Discard, plain); err != nil && !errors.Is(err, gzip.ErrHeader) {
		return err
	}
	_, err := io.Copy(io.Discard, buffered)
	return err
}

func (t *Tree) addTar(archive *tar.Reader) error {
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		e := entry{name: header.Name, mode: fs.FileMode(header.Mode).Perm(), modified: header.ModTime}
		switch header.Typeflag {
		case tar.TypeReg, tar.TypeGNUSparse:
		case tar.TypeDir:
			e.mode |= fs.ModeDir
		case tar.TypeSymlink:
			e.mode = fs.ModeSymlink
			e.link = header.Linkname
		case tar.TypeLink:
			e.link = header.Linkname
		default:
			continue
		}
		if err := t.add(e, archive); err != nil {
			return fmt.Errorf("entry %.200q: %w", header.Name, err)
		}
	}
}

// ExtractZip unpacks the zip archive in a file into a new directory.
func ExtractZip(file, dir string) error {
	archive, err := zip.OpenReader(file)
	if err != nil {
		return err
	}
	defer func() { _ = archive.Close() }()
	return Fill(dir, func(tree *Tree) error {
		for _, member := range archive.File {
			if err := tree.addZipped(member); err != nil {
				return fmt.Errorf("entry %.200q: %w", member.Name, err)
			}
		}
		return nil
	})
}

func (t *Tree) addZipped(member *zip.File) error {
	content, err := member.Open()
	if err != nil {
		return err
	}
	defer func() { _ = content.Close() }()
	e := entry{name: member.Name, mode: member.Mode(), modified: member.Modified}
	switch e.mode.Type() {
	case fs.ModeDir:
		e.mode |= 0o755 // an archive made on Windows does not let it be entered
	case 0:
		if e.mode.Perm() == 0 {
			e.mode = 0o644
		}
	case fs.ModeSymlink:
		target, err := io.ReadAll(io.LimitReader(content, maxLinkTarget))
		if err != nil {
			return err
		}
		e.link = string(target)
	default:
		return nil
	}
	return t.add(e, content)
}

// Unwrap returns what an archive that was unpacked into dir stands for: its top-level entry if it has just one, or else dir.
func Unwrap(dir string) (string, error) {
	entries, err := os.ReadDir(dir)
	if err != nil || len(entries) != 1 {
		return dir, err
	}
	if entries[0].Type() == fs.ModeSymlink {
		return "", fmt.Errorf("the archive holds nothing but the symbolic link %.200q", entries[0].Name())
	}
	return filepath.Join(dir, entries[0].Name()), nil
}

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

// TreeIn returns the tree of a directory that is open.
func TreeIn(root *os.Root) *Tree { return &Tree{root} }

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
