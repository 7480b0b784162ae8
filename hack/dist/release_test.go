package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"log"
	"maps"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

const root = "../.."

var everywhere = []platform{{"linux", "amd64"}, {"linux", "arm64"}, {"darwin", "arm64"}}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// label stands in for the compiler, which takes minutes. .ci/run installs and runs a real build.
func label(p platform, dir string, programs []string) error {
	err := os.MkdirAll(dir, 0o700)
	for _, program := range programs {
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, program), []byte(program+" for "+p.String()), 0o700))
	}
	return err
}

func built(t *testing.T, source, registry, overlay string) *release {
	t.Helper()
	r, err := newRelease(source, "v1.2.3", registry)
	must(t, err)
	r.dir = filepath.Join(t.TempDir(), "dist", r.version)
	must(t, r.build(everywhere, overlay, label))
	return r
}

func (r *release) read(t *testing.T, file string) []byte {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(r.dir, file))
	must(t, err)
	return content
}

// entries gives each file's mode, link and content.
func entries(t *testing.T, archive io.Reader) map[string]string {
	t.Helper()
	found := map[string]string{}
	for files := tar.NewReader(archive); ; {
		header, err := files.Next()
		if errors.Is(err, io.EOF) {
			return found
		}
		must(t, err)
		content, err := io.ReadAll(files)
		must(t, err)
		found[header.Name] = fmt.Sprintf("%o %s%s", header.Mode, header.Linkname, content)
	}
}

func TestChecksumsCoverEveryFile(t *testing.T) {
	r := built(t, root, "", "manifests/base")
	var want strings.Builder
	for _, file := range []string{
		"install.yaml",
		"tiphys-agent_v1.2.3_linux_amd64.tar", "tiphys-agent_v1.2.3_linux_arm64.tar",
		"tiphys-chart_v1.2.3.tgz",
		"tiphys-controller_v1.2.3_linux_amd64.tar", "tiphys-controller_v1.2.3_linux_arm64.tar",
		"tiphys-exec_v1.2.3_linux_amd64.tar", "tiphys-exec_v1.2.3_linux_arm64.tar",
		"tiphys_v1.2.3_darwin_arm64.tar.gz", "tiphys_v1.2.3_linux_amd64.tar.gz", "tiphys_v1.2.3_linux_arm64.tar.gz",
	} {
		fmt.Fprintf(&want, "%x  %s\n", sha256.Sum256(r.read(t, file)), file)
	}
	if got := string(r.read(t, "checksums.txt")); got != want.String() {
		t.Errorf("got\n%swant\n%s", got, &want)
	}
}

func TestArchiveHoldsTheCLIAndWhatItsREADMEUses(t *testing.T) {
	const top = "tiphys_v1.2.3_linux_arm64"
	archive, err := gzip.NewReader(bytes.NewReader(built(t, root, "example.com/crew", "manifests/base").read(t, top+".tar.gz")))
	must(t, err)
	files := entries(t, archive)
	for file, want := range map[string]string{
		"tiphys": "755 tiphys for linux/arm64", "kubectl-tiphys": "777 tiphys", "kubectl_complete-tiphys": "777 tiphys",
		"LICENSE": "Apache License", "README.md": "644 # Tiphys", "examples/dag.yaml": "kind: Workflow", "docs/install.md": "make dist",
		"manifests/base/deployment.yaml": "--agent-image=example.com/crew/tiphys-agent:v1.2.3\n",
	} {
		if got := files[top+"/"+file]; !strings.Contains(got, want) {
			t.Errorf("%s lacks %q: %.80q", file, want, got)
		}
	}
	for file, content := range files {
		if !strings.HasPrefix(file, top+"/") || strings.HasSuffix(file, ".go") {
			t.Errorf("the archive holds %s", file)
		}
		if strings.HasPrefix(file, top+"/manifests/") && strings.Contains(content, ":dev") {
			t.Errorf("%s names a development image", file)
		}
	}
}

func TestChartHasTheReleasesImagesAndAVersionThatHelmTakes(t *testing.T) {
	archive, err := gzip.NewReader(bytes.NewReader(built(t, root, "example.com/crew", "manifests/base").read(t, "tiphys-chart_v1.2.3.tgz")))
	must(t, err)
	files := entries(t, archive)
	for file, want := range map[string]string{
		"Chart.yaml": "\nversion: 1.2.3\nappVersion: \"v1.2.3\"\n", "values.yaml": "agent: example.com/crew/tiphys-agent:v1.2.3\n",
		"templates/_helpers.tpl": "define", "files/crds/workflows.yaml": "CustomResourceDefinition",
	} {
		if got := files["tiphys/"+file]; !strings.Contains(got, want) {
			t.Errorf("%s lacks %q: %.80q", file, want, got)
		}
	}
	for version, want := range map[string]string{"v2.0.0-rc.1": "2.0.0-rc.1", "0123abc": "0.0.0+0123abc", "v1.02_x": "0.0.0+v1-02-x"} {
		if got := (&release{version: version}).chartVersion(); got != want {
			t.Errorf("%s becomes %s, want %s", version, got, want)
		}
	}
}

func TestInstallNamesTheReleasesImagesEverywhere(t *testing.T) {
	install := string(built(t, root, "example.com:5000/crew/", "e2e/manifests").read(t, "install.yaml"))
	for text, want := range map[string]int{
		"image: example.com:5000/crew/tiphys-controller:v1.2.3\n":     2, // one is the init container
		"--executor-image=example.com:5000/crew/tiphys-exec:v1.2.3\n": 1,
		"--agent-image=example.com:5000/crew/tiphys-agent:v1.2.3\n":   1,
		":dev": 0,
	} {
		if got := strings.Count(install, text); got != want {
			t.Errorf("%q is there %d times, want %d", text, got, want)
		}
	}
	if first, _, _ := strings.Cut(install, "\n---\n"); !strings.Contains(first, "kind: Namespace\n") {
		t.Errorf("the namespace must come first, not:\n%s", first)
	}
}

func TestCopyOfTheSourceGivesTheSameBytes(t *testing.T) {
	elsewhere := t.TempDir()
	for _, tree := range shipped {
		if content, err := os.ReadFile(filepath.Join(root, tree)); err == nil {
			must(t, os.WriteFile(filepath.Join(elsewhere, tree), content, 0o700))
		} else {
			must(t, os.CopyFS(filepath.Join(elsewhere, tree), os.DirFS(filepath.Join(root, tree))))
		}
	}
	must(t, os.WriteFile(filepath.Join(elsewhere, "examples", ".DS_Store"), nil, 0o600))
	first, second := built(t, root, "", "manifests/base").read(t, "checksums.txt"), built(t, elsewhere, "", "manifests/base").read(t, "checksums.txt")
	if !bytes.Equal(first, second) {
		t.Errorf("the releases differ:\n%s\n%s", first, second)
	}
}

func TestFailedBuildLeavesTheEarlierOne(t *testing.T) {
	r := built(t, root, "", "manifests/base")
	before, broken := r.read(t, "checksums.txt"), errors.New("it does not compile")
	if err := r.build(everywhere, "manifests/overlays/store", func(platform, string, []string) error { return broken }); !errors.Is(err, broken) {
		t.Fatalf("got %v", err)
	}
	left, err := os.ReadDir(filepath.Dir(r.dir))
	must(t, err)
	if len(left) != 1 || !bytes.Equal(before, r.read(t, "checksums.txt")) || bytes.Contains(r.read(t, "install.yaml"), []byte("--packages-dir")) {
		t.Errorf("dist changed, and holds %v", left)
	}
}

func TestPushedTagServesEachArchitecture(t *testing.T) {
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	r := built(t, root, server.Listener.Addr().String()+"/crew", "manifests/base")
	must(t, r.push(io.Discard))
	for _, program := range images {
		tag, err := name.NewTag(r.imageName(program))
		must(t, err)
		for _, arch := range []string{"amd64", "arm64"} {
			image, err := remote.Image(tag, remote.WithPlatform(v1.Platform{OS: "linux", Architecture: arch}))
			must(t, err)
			files := mutate.Extract(image)
			want := map[string]string{program: "755 " + program + " for linux/" + arch}
			if program != "tiphys-exec" {
				want["tiphys-exec"] = "755 tiphys-exec for linux/" + arch
			}
			if program == "tiphys-controller" {
				want["tiphys-agent"] = "755 tiphys-agent for linux/" + arch
				want["usr/local/bin/workflow-controller"] = "777 /tiphys-controller"
			}
			if got := entries(t, files); !maps.Equal(got, want) {
				t.Errorf("got %q, want %q", got, want)
			}
			must(t, files.Close())
		}
	}
	r.registry += "/other"
	if err := r.push(io.Discard); err == nil || !strings.Contains(err.Error(), "REGISTRY") {
		t.Errorf("pushing under a name that install.yaml lacks: %v", err)
	}
}

func TestBadSettingsAreNamed(t *testing.T) {
	create := func(version, registry string) error { _, err := newRelease(root, version, registry); return err }
	parse := func(list string) error { _, err := parsePlatforms(list); return err }
	r := &release{root: root, dir: t.TempDir(), version: "v1"}
	render := func(overlay string) error { _, err := r.render(overlay); return err }
	for want, errs := range map[string][]error{
		"VERSION":   {create("", ""), create("..", ""), create("a/b", ""), create("v1+dirty", ""), create("v1 -X x=y", "")},
		"REGISTRY":  {create("v1", "https://example.com"), create("v1", "example.com/Crew"), r.push(io.Discard)},
		"PLATFORMS": {parse(""), parse("linux"), parse("windows/amd64"), parse("linux/amd64,linux/arm64")},
		"OVERLAY":   {render("absent"), render("manifests/crds")},
	} {
		if i := slices.IndexFunc(errs, func(err error) bool { return err == nil || !strings.Contains(err.Error(), want) }); i >= 0 {
			t.Errorf("%s, case %d: got %v", want, i, errs[i])
		}
	}
}

func TestMacOSCLILeavesOutTheEmbeddedCluster(t *testing.T) {
	for system, want := range map[string]bool{"linux": true, "darwin": false} {
		list := exec.CommandContext(t.Context(), "go", "list", "-deps", "../../cmd/"+cli)
		list.Env = append(os.Environ(), "GOOS="+system)
		packages, err := list.Output()
		must(t, err)
		if got := bytes.Contains(packages, []byte("tiphys/internal/localcluster")); got != want {
			t.Errorf("the CLI for %s imports internal/localcluster: %t, want %t", system, got, want)
		}
	}
}
