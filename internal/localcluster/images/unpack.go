package images

import (
	"archive/tar"
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	securejoin "github.com/cyphar/filepath-securejoin"
	"github.com/klauspost/compress/zstd"
	"golang.org/x/sys/unix"
)

const (
	whiteoutPrefix = ".wh."
	opaqueMarker   = ".wh..wh..opq"
)

var (
	gzipMagic = []byte{0x1f, 0x8b}
	zstdMagic = []byte{0x28, 0xb5, 0x2f, 0xfd}
)

// A tree is a directory that layers are applied to, lowest first. Every name in a layer is
// resolved as the container will resolve it, with the tree as "/", so none leads outside.
// Nothing else may write to the tree meanwhile.
//
// go-containerregistry's mutate.Extract cannot replace it. That merges layers from the top down, by name alone, so
// it misses a file or whiteout behind a symlinked directory (lib -> usr/lib), and loses the content of a hard link
// whose other name an upper layer replaces. Its output is a tar archive, which would still need confining.
type tree struct {
	root string
	// dirs has each directory's mode and time. They stay writable until finishDirs applies those.
	dirs map[string]dirAttributes
	// inLayer has the paths that the current layer created, and their parents. Whiteouts do not remove those.
	inLayer map[string]bool
}

type dirAttributes struct {
	mode     fs.FileMode
	modified time.Time
}

func newTree(root string) (*tree, error) {
	t := &tree{root: root, dirs: map[string]dirAttributes{}}
	return t, t.makeParents(root)
}

// apply reads a tar archive, which may be compressed whatever its media type says.
func (t *tree) apply(layer io.Reader) error {
	content, err := decompress(bufio.NewReaderSize(layer, 64<<10))
	if err != nil {
		return err
	}
	defer func() { _ = content.Close() }()
	t.inLayer = map[string]bool{}
	for archive := tar.NewReader(content); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil && !errors.Is(err, tar.ErrInsecurePath) {
			return err
		}
		if err := t.applyEntry(header, archive); err != nil {
			return fmt.Errorf("entry %q: %w", header.Name, err)
		}
	}
}

func decompress(r *bufio.Reader) (io.ReadCloser, error) {
	switch head, _ := r.Peek(len(zstdMagic)); { // A failure comes again at the first read.
	case bytes.HasPrefix(head, gzipMagic):
		return gzip.NewReader(r)
	case bytes.HasPrefix(head, zstdMagic):
		decoder, err := zstd.NewReader(r, zstd.WithDecoderConcurrency(1))
		if err != nil {
			return nil, err
		}
		return decoder.IOReadCloser(), nil
	}
	return io.NopCloser(r), nil
}

// locate follows the symbolic links in all of name but its last element.
func (t *tree) locate(name string) (string, error) {
	dir, base := path.Split(path.Join("/", name))
	dir, err := securejoin.SecureJoin(t.root, dir)
	return filepath.Join(dir, base), err
}

func (t *tree) applyEntry(header *tar.Header, content io.Reader) error {
	if header.Typeflag == tar.TypeXGlobalHeader {
		return nil
	}
	target, err := t.locate(header.Name)
	if err != nil {
		return err
	}
	dir, base := filepath.Dir(target), filepath.Base(target)
	switch hidden, isWhiteout := strings.CutPrefix(base, whiteoutPrefix); {
	case target == t.root && header.Typeflag != tar.TypeDir:
		return errors.New("the root must be a directory")
	case base == opaqueMarker:
		if err := t.addToLayer(target); err != nil {
			return err
		}
		return t.dropLowerIn(dir)
	case isWhiteout && (hidden == "" || hidden == "." || hidden == ".."):
		return errors.New("the whiteout names no file")
	case isWhiteout:
		return t.dropLower(filepath.Join(dir, hidden))
	}
	if err := t.addToLayer(target); err != nil {
		return err
	}
	return t.create(target, header, content)
}

// addToLayer creates target's parents, and records it as part of the current layer.
func (t *tree) addToLayer(target string) error {
	for p := target; p != t.root && !t.inLayer[p]; p = filepath.Dir(p) {
		t.inLayer[p] = true
	}
	if target == t.root {
		return nil
	}
	return t.makeParents(filepath.Dir(target))
}

// makeParents creates the directories that a layer implies and does not list.
func (t *tree) makeParents(dir string) error {
	if exists(dir) {
		return nil
	}
	if err := t.makeParents(filepath.Dir(dir)); err != nil {
		return err
	}
	t.dirs[dir] = dirAttributes{mode: 0o755}
	return os.Mkdir(dir, 0o700)
}

// dropLower removes what lower layers have put at target.
func (t *tree) dropLower(target string) error {
	switch {
	case !exists(target):
		return nil
	case !t.inLayer[target]:
		return os.RemoveAll(target)
	case isDir(target):
		return t.dropLowerIn(target)
	}
	return nil
}

func (t *tree) dropLowerIn(dir string) error {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		err = errors.Join(err, t.dropLower(filepath.Join(dir, entry.Name())))
	}
	return err
}

func isDir(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.IsDir()
}

// create replaces whatever is at target, except that a directory keeps a directory's entries.
// A file is never written in place, since it may be a link.
func (t *tree) create(target string, header *tar.Header, content io.Reader) error {
	mode := header.FileInfo().Mode()
	if header.Typeflag == tar.TypeLink {
		return t.link(target, header.Linkname)
	}
	merges := mode.IsDir() && isDir(target)
	if !merges {
		if err := os.RemoveAll(target); err != nil {
			return err
		}
	}
	var err error
	switch mode.Type() {
	case fs.ModeDir:
		t.dirs[target] = dirAttributes{mode, header.ModTime}
		if !merges {
			err = os.Mkdir(target, 0o700)
		}
	case fs.ModeSymlink:
		err = os.Symlink(header.Linkname, target)
	case fs.ModeNamedPipe:
		err = unix.Mkfifo(target, 0o600)
	case 0:
		err = writeFile(target, content)
	default:
		return nil // A container could not open a device of the image.
	}
	if err != nil {
		return err
	}
	return setAttributes(target, header)
}

func (t *tree) link(target, name string) error {
	source, err := t.locate(name)
	switch {
	case err != nil, source == target:
		return err
	case !exists(source):
		return fmt.Errorf("it is a hard link to %q, which the image lacks", name)
	}
	if err := os.RemoveAll(target); err != nil {
		return err
	}
	// The removal may have changed where the name leads.
	if source, err = t.locate(name); err != nil {
		return err
	}
	return unix.Linkat(unix.AT_FDCWD, source, unix.AT_FDCWD, target, 0)
}

func writeFile(target string, content io.Reader) error {
	file, err := os.OpenFile(target, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Close())
}

// setAttributes leaves out set-user-ID and set-group-ID bits, which have no effect in a sandbox.
func setAttributes(target string, header *tar.Header) error {
	if os.Geteuid() == 0 {
		// The root of a user namespace may lack the ID, and then keeps the file as any other user does.
		err := os.Lchown(target, header.Uid, header.Gid)
		if err != nil && !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.EPERM) {
			return err
		}
	}
	mode := header.FileInfo().Mode()
	if mode.IsDir() {
		return nil
	}
	if mode.Type() != fs.ModeSymlink {
		if err := os.Chmod(target, mode.Perm()); err != nil {
			return err
		}
	}
	// Python, for one, compares this time with the one in its compiled files.
	modified := unix.NsecToTimeval(header.ModTime.UnixNano())
	return unix.Lutimes(target, []unix.Timeval{modified, modified})
}

// finishDirs gives dir and the directories beneath it their modes and times, innermost first.
func (t *tree) finishDirs(dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if entry.IsDir() {
			if err := t.finishDirs(filepath.Join(dir, entry.Name())); err != nil {
				return err
			}
		}
	}
	attributes := t.dirs[dir]
	return errors.Join(os.Chtimes(dir, attributes.modified, attributes.modified), os.Chmod(dir, attributes.mode))
}
