package agent

import (
	"io/fs"
	"os"
	"path"

	"github.com/tiphys-io/tiphys/internal/runtime/containersync"
)

// modeFS reports the original permissions of files whose copies were made readable for the agent.
type modeFS struct {
	fsys  fs.FS
	modes containersync.Modes
}

func withModes(fsys fs.FS, modes containersync.Modes) fs.FS {
	if len(modes) == 0 {
		return fsys
	}
	return modeFS{fsys, modes}
}

func (m modeFS) Open(name string) (fs.File, error) {
	file, err := m.fsys.Open(name)
	if real, ok := file.(*os.File); ok && err == nil {
		return modeFile{real, m, name}, nil
	}
	return file, err
}

func (m modeFS) ReadLink(name string) (string, error) { return fs.ReadLink(m.fsys, name) }

func (m modeFS) Lstat(name string) (fs.FileInfo, error) {
	info, err := fs.Lstat(m.fsys, name)
	return m.restore(name, info), err
}

func (m modeFS) restore(name string, info fs.FileInfo) fs.FileInfo {
	if mode, ok := m.modes[name]; ok && info != nil {
		return modeInfo{info, info.Mode()&^fs.ModePerm | mode}
	}
	return info
}

type modeFile struct {
	*os.File
	fsys modeFS
	name string
}

func (f modeFile) Stat() (fs.FileInfo, error) {
	info, err := f.File.Stat()
	return f.fsys.restore(f.name, info), err
}

func (f modeFile) ReadDir(n int) ([]fs.DirEntry, error) {
	entries, err := f.File.ReadDir(n)
	for i, entry := range entries {
		name := path.Join(f.name, entry.Name())
		if _, changed := f.fsys.modes[name]; !changed {
			continue
		}
		info, err := f.fsys.Lstat(name)
		if err != nil {
			return entries[:i], err
		}
		entries[i] = fs.FileInfoToDirEntry(info)
	}
	return entries, err
}

type modeInfo struct {
	fs.FileInfo
	mode fs.FileMode
}

func (i modeInfo) Mode() fs.FileMode { return i.mode }
