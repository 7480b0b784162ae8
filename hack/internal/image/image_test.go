package image

import (
	"archive/tar"
	"bytes"
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// pack returns an opener for the image of a binary last changed at the given time.
func pack(t *testing.T, changed time.Time) (data []byte, open tarball.Opener) {
	t.Helper()
	dir := t.TempDir()
	binary, output := filepath.Join(dir, "tool"), filepath.Join(dir, "dist", "tool.tar")
	check(t, os.WriteFile(binary, []byte("program"), 0o600))
	check(t, os.Chtimes(binary, changed, changed))
	check(t, Write(output, "tool:dev", "arm64", binary))
	data, err := os.ReadFile(output)
	check(t, err)
	return data, func() (io.ReadCloser, error) { return os.Open(output) }
}

func TestSameBinaryGivesSameBytes(t *testing.T) {
	first, _ := pack(t, time.Unix(1e9, 0))
	second, _ := pack(t, time.Unix(2e9, 0))
	if !bytes.Equal(first, second) {
		t.Error("the tarballs differ")
	}
}

func TestImageRunsTheBinaryAsNonRoot(t *testing.T) {
	_, open := pack(t, time.Now())
	manifest, err := tarball.LoadManifest(open)
	check(t, err)
	if tags := manifest[0].RepoTags; !slices.Equal(tags, []string{"tool:dev"}) {
		t.Errorf("tags = %q", tags)
	}
	image, err := tarball.Image(open, nil)
	check(t, err)
	config, err := image.ConfigFile()
	check(t, err)
	if config.OS != "linux" || config.Architecture != "arm64" || config.Config.User != "65532:65532" ||
		!slices.Equal(config.Config.Entrypoint, []string{"/tool"}) {
		t.Errorf("config = %+v", config)
	}

	root := mutate.Extract(image)
	defer func() { _ = root.Close() }()
	files := tar.NewReader(root)
	header, err := files.Next()
	check(t, err)
	content, err := io.ReadAll(files)
	check(t, err)
	if header.Name != "tool" || header.Mode != 0o755 || string(content) != "program" {
		t.Errorf("the image holds %s, mode %o, with %q", header.Name, header.Mode, content)
	}
}
