package imagetest

import (
	"archive/tar"
	"bytes"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// An Entry is one member of a layer.
type Entry struct {
	tar.Header
	Content string
}

// File returns a regular file.
func File(name string, mode int64, content string) Entry {
	return Entry{tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: mode, Size: int64(len(content))}, content}
}

// Dir returns a directory.
func Dir(name string, mode int64) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeDir, Name: name, Mode: mode}}
}

// Symlink returns a symbolic link.
func Symlink(name, target string) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target}}
}

// HardLink returns a further name of a file.
func HardLink(name, target string) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeLink, Name: name, Linkname: target}}
}

// OwnedBy gives the entry a user and a group of one number.
func (e Entry) OwnedBy(id int) Entry {
	e.Uid, e.Gid = id, id
	return e
}

// Tar returns the archive of entries.
func Tar(t testing.TB, entries ...Entry) []byte {
	t.Helper()
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, entry := range entries {
		must(t, w.WriteHeader(&entry.Header))
		_, err := io.WriteString(w, entry.Content)
		must(t, err)
	}
	must(t, w.Close())
	return archive.Bytes()
}

// Layer returns the layer of entries, compressed with gzip unless options say otherwise.
func Layer(t testing.TB, entries []Entry, options ...tarball.LayerOption) v1.Layer {
	t.Helper()
	archive := Tar(t, entries...)
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(archive)), nil }
	layer, err := tarball.LayerFromOpener(open, append(options, tarball.WithCompressedCaching)...)
	must(t, err)
	return layer
}

// Image returns an image for this machine.
func Image(t testing.TB, config v1.Config, layers ...v1.Layer) v1.Image {
	t.Helper()
	return ImageFor(t, runtime.GOARCH, config, layers...)
}

// ImageFor returns an image for an architecture.
func ImageFor(t testing.TB, architecture string, config v1.Config, layers ...v1.Layer) v1.Image {
	t.Helper()
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: architecture, Config: config})
	must(t, err)
	image, err = mutate.AppendLayers(image, layers...)
	must(t, err)
	return image
}

var libraryPath = regexp.MustCompile(`(/\S+) \(0x`)

// Programs returns copies of this machine's programs, in /bin, and of their libraries. It skips
// the test if one is missing.
func Programs(t testing.TB, names ...string) []Entry {
	t.Helper()
	var entries []Entry
	added := map[string]bool{}
	add := func(name, source string) {
		if !added[name] {
			content, err := os.ReadFile(source)
			must(t, err)
			added[name] = true
			entries = append(entries, File(name, 0o755, string(content)))
		}
	}
	for _, name := range names {
		path, err := exec.LookPath(name)
		if err != nil {
			t.Skip("an image cannot be built from this machine's programs:", err)
		}
		add(filepath.Join("/bin", name), path)
		listing, _ := exec.Command("ldd", path).Output() // It fails for a static program.
		for _, library := range libraryPath.FindAllStringSubmatch(string(listing), -1) {
			add(library[1], library[1])
		}
	}
	return entries
}
