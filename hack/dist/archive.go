package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"
)

// shipped is what an archive contains besides the CLI, so that the README's links and commands work in it.
var shipped = []string{"LICENSE", "README.md", "docs", "examples", "manifests"}

// modified is the time of every entry. GNU tar warns of the epoch itself.
var modified = time.Date(2000, time.January, 1, 0, 0, 0, 0, time.UTC)

// An archive takes nothing from its files but their names and content, and so is reproducible.
type archive struct {
	tar *tar.Writer
	top string
}

// writeArchive writes dir/top.tar.gz, whose entries are all in the directory top.
func (r *release) writeArchive(dir, top, binary string) error {
	return pack(filepath.Join(dir, top+".tar.gz"), top, func(a archive) error { return r.fill(a, binary) })
}

func pack(name, top string, fill func(archive) error) error {
	file, err := os.Create(name)
	if err != nil {
		return err
	}
	zipped := gzip.NewWriter(file)
	a := archive{tar: tar.NewWriter(zipped), top: top}
	return errors.Join(fill(a), a.tar.Close(), zipped.Close(), file.Close())
}

func (r *release) fill(a archive, binary string) error {
	program, err := os.ReadFile(binary)
	if err != nil {
		return err
	}
	err = errors.Join(
		a.add(tar.Header{Typeflag: tar.TypeDir, Mode: 0o755}, nil),
		a.add(tar.Header{Name: cli, Mode: 0o755}, program),
		a.link("kubectl-"+cli), a.link("kubectl_complete-"+cli))
	for _, tree := range shipped {
		edit := bytes.Clone
		if tree == "manifests" {
			edit = r.stamp
		}
		err = errors.Join(err, a.addTree(os.DirFS(r.root), tree, edit))
	}
	return err
}

// addTree leaves out hidden files and those that only tests use.
func (a archive) addTree(source fs.FS, tree string, edit func([]byte) []byte) error {
	return fs.WalkDir(source, tree, func(name string, entry fs.DirEntry, err error) error {
		switch hidden := name != "." && strings.HasPrefix(path.Base(name), "."); {
		case err != nil:
			return err
		case entry.IsDir() && (hidden || entry.Name() == "testdata"):
			return fs.SkipDir
		case entry.IsDir():
			return a.add(tar.Header{Name: name, Typeflag: tar.TypeDir, Mode: 0o755}, nil)
		case hidden || path.Ext(name) == ".go":
			return nil
		}
		content, err := fs.ReadFile(source, name)
		if err != nil {
			return err
		}
		return a.add(tar.Header{Name: name, Mode: 0o644}, edit(content))
	})
}

// link gives the CLI another name, under which kubectl looks for a plugin or for its completion.
func (a archive) link(name string) error {
	return a.add(tar.Header{Name: name, Typeflag: tar.TypeSymlink, Linkname: cli, Mode: 0o777}, nil)
}

func (a archive) add(header tar.Header, content []byte) error {
	header.Name = path.Join(a.top, header.Name)
	header.Size = int64(len(content))
	header.ModTime = modified
	if header.Typeflag == tar.TypeDir {
		header.Name += "/"
	}
	if err := a.tar.WriteHeader(&header); err != nil {
		return err
	}
	_, err := a.tar.Write(content)
	return err
}
