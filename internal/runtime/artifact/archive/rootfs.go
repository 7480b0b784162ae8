package archive

import (
	"io/fs"
	"os"
)

// RootFS is like root.FS, but also opens the files whose names are not UTF-8.
func RootFS(root *os.Root) fs.FS { return rootFS{root} }

type rootFS struct{ root *os.Root }

func (r rootFS) Open(name string) (fs.File, error) {
	file, err := r.root.Open(name)
	if err != nil {
		return nil, err
	}
	return file, nil
}

func (r rootFS) Stat(name string) (fs.FileInfo, error)  { return r.root.Stat(name) }
func (r rootFS) Lstat(name string) (fs.FileInfo, error) { return r.root.Lstat(name) }
func (r rootFS) ReadLink(name string) (string, error)   { return r.root.Readlink(name) }
