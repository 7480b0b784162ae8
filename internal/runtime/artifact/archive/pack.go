// Package archive owns the packing and unpacking of tar and zip archives. Both
// stream, and unpacking writes nothing outside the directory that it is given.
package archive

import (
	"archive/tar"
	"archive/zip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
	"time"

	"github.com/klauspost/compress/flate"
	"github.com/klauspost/compress/gzip"
)

// DefaultLevel is the compression level of an archive that names none.
const DefaultLevel = gzip.DefaultCompression

const bufferSize = 256 << 10

// Source is a file or a directory to pack. Links inside it are packed as links; devices, pipes and sockets are left out.
type Source struct {
	FS   fs.FS
	Name string
	// Top names the archive's one top-level entry.
	Top string
	// Modes has, by their names in FS, the permissions to record in place of those that files have there.
	Modes map[string]fs.FileMode
	// Reproducible leaves out times, and all of a mode but whether the owner may
	// execute, so that the same content always gives the same bytes.
	Reproducible bool
}

// entry is one member of an archive. Its name is clean and slash-separated.
type entry struct {
	name     string
	mode     fs.FileMode
	modified time.Time
	size     int64
	// link is the target of a symbolic link or, if the mode is regular, of a hard link.
	link string
}

// WriteTar writes a gzipped tar archive.
func (s Source) WriteTar(w io.Writer, level int) error {
	if level < gzip.HuffmanOnly || level > gzip.BestCompression {
		return fmt.Errorf("compressionLevel %d is not from %d to %d", level, gzip.HuffmanOnly, gzip.BestCompression)
	}
	compressed, err := gzip.NewWriterLevel(w, level)
	if err != nil {
		return err
	}
	archive := tar.NewWriter(compressed)
	err = s.walk(func(e entry) (io.Writer, error) {
		header := &tar.Header{
			Typeflag: tar.TypeReg, Name: e.name, Mode: int64(e.mode.Perm()), Size: e.size,
			ModTime: e.modified.Truncate(time.Second),
		}
		switch e.mode.Type() {
		case fs.ModeDir:
			header.Typeflag = tar.TypeDir
			header.Name = e.name + "/"
		case fs.ModeSymlink:
			header.Typeflag = tar.TypeSymlink
			header.Linkname = e.link
		}
		return archive, archive.WriteHeader(header)
	})
	if err != nil {
		return err
	}
	if err := archive.Close(); err != nil {
		return err
	}
	return compressed.Close()
}

// WriteZip writes a zip archive.
func (s Source) WriteZip(w io.Writer) error {
	archive := zip.NewWriter(w)
	deflater, err := flate.NewWriter(nil, DefaultLevel)
	if err != nil {
		return err
	}
	archive.RegisterCompressor(zip.Deflate, func(w io.Writer) (io.WriteCloser, error) {
		deflater.Reset(w)
		return deflater, nil
	})
	err = s.walk(func(e entry) (io.Writer, error) {
		header := &zip.FileHeader{Name: e.name, Method: zip.Deflate, Modified: e.modified}
		header.SetMode(e.mode)
		if e.mode.IsDir() {
			header.Name += "/"
		}
		member, err := archive.CreateHeader(header)
		if err == nil && e.link != "" {
			_, err = io.WriteString(member, e.link)
		}
		return member, err
	})
	if err != nil {
		return err
	}
	return archive.Close()
}

// walk adds the entries in the order of their names, and copies each file to the writer that add returns.
func (s Source) walk(add func(entry) (io.Writer, error)) error {
	buffer := make([]byte, bufferSize)
	return fs.WalkDir(s.FS, s.Name, func(name string, found fs.DirEntry, err error) error {
		if err != nil || found.Type()&^(fs.ModeDir|fs.ModeSymlink) != 0 {
			return err
		}
		e, err := s.describe(name, found)
		if err != nil {
			return err
		}
		content, err := add(e)
		if err != nil || !e.mode.IsRegular() {
			return err
		}
		file, err := s.FS.Open(name)
		if err != nil {
			return err
		}
		n, err := io.CopyBuffer(content, io.LimitReader(file, e.size), buffer)
		if err == nil && n < e.size {
			err = fmt.Errorf("%s shrank while it was read", name)
		}
		return errors.Join(err, file.Close())
	})
}

func (s Source) describe(name string, found fs.DirEntry) (entry, error) {
	info, err := found.Info()
	if err != nil {
		return entry{}, err
	}
	e := entry{
		name: path.Join(s.Top, Below(s.Name, name)), mode: info.Mode() & (fs.ModeType | fs.ModePerm), modified: info.ModTime(),
	}
	if permissions, ok := s.Modes[name]; ok {
		e.mode = e.mode.Type() | permissions
	}
	if s.Reproducible {
		permissions := fs.FileMode(0o644)
		if e.mode&0o100 != 0 {
			permissions = 0o755
		}
		e.mode = e.mode.Type() | permissions
		e.modified = time.Time{}
	}
	switch e.mode.Type() {
	case 0:
		e.size = info.Size()
	case fs.ModeSymlink:
		e.link, err = fs.ReadLink(s.FS, name)
	}
	return e, err
}

// Below returns a name that fs.WalkDir gave, relative to the root of the walk.
func Below(root, name string) string {
	if name == root {
		return "."
	}
	return strings.TrimPrefix(name, root+"/")
}

// RootFS is like root.FS, but also opens the files whose names are not UTF-8.
func RootFS(root *os.Root) fs.FS { return rootFS{root} }

type rootFS struct{ root *os.Root }

func (r rootFS) Open(name string) (fs.File, error)      { return r.root.Open(name) }
func (r rootFS) Stat(name string) (fs.FileInfo, error)  { return r.root.Stat(name) }
func (r rootFS) Lstat(name string) (fs.FileInfo, error) { return r.root.Lstat(name) }
func (r rootFS) ReadLink(name string) (string, error)   { return r.root.Readlink(name) }
