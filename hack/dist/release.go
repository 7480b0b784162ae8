package main

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"

	"github.com/tiphys-io/tiphys/hack/internal/image"
)

const cli = "tiphys"

// images are the programs that each have an image of their name.
var images = []string{"tiphys-controller", "tiphys-exec", "tiphys-agent"}

// alsoIn names the other programs of an image. The agent's containers deliver
// the executor, and in Argo's Deployment the controller's image stands for all three.
var alsoIn = map[string][]string{"tiphys-agent": {"tiphys-exec"}, "tiphys-controller": {"tiphys-agent", "tiphys-exec"}}

// validVersion is what may be both an image's tag and a file's name.
var validVersion = regexp.MustCompile(`^\w[\w.-]{0,127}$`)

// A release is one version's files, which are made from the source in root and kept in dir.
type release struct {
	root, dir         string
	version, registry string
}

func newRelease(root, version, registry string) (*release, error) {
	if !validVersion.MatchString(version) {
		const want = "up to 128 letters, digits, '_', '.' and '-', with neither of the last two first"
		return nil, fmt.Errorf("VERSION %q cannot be an image's tag: want %s", version, want)
	}
	r := &release{root: root, dir: filepath.Join(root, "dist", version), version: version, registry: registry}
	if _, err := name.NewTag(r.imageName(images[0])); err != nil || strings.Contains(registry, "//") {
		return nil, fmt.Errorf("REGISTRY %q: want host[:port][/path], in lower case", registry)
	}
	return r, nil
}

func (r *release) imageName(program string) string {
	return path.Join(r.registry, program) + ":" + r.version
}

func (r *release) fileName(program string, p platform) string {
	return program + "_" + r.version + "_" + p.os + "_" + p.arch
}

// build replaces an earlier build of this version only once it has all the files.
func (r *release) build(platforms []platform, overlay string, compile compileFunc) error {
	install, err := r.render(overlay)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(r.dir), 0o755); err != nil {
		return err
	}
	work, err := os.MkdirTemp(filepath.Dir(r.dir), ".work-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(work) }() // make clean removes what is left
	out := filepath.Join(work, "out")
	if err := os.Mkdir(out, 0o755); err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(out, "install.yaml"), install, 0o644); err != nil {
		return err
	}
	if err := r.writeChart(out); err != nil {
		return err
	}
	for _, p := range platforms {
		if err := r.buildFor(p, filepath.Join(work, p.os, p.arch), out, compile); err != nil {
			return err
		}
	}
	if err := writeChecksums(out); err != nil {
		return err
	}
	if err := os.RemoveAll(r.dir); err != nil {
		return err
	}
	return os.Rename(out, r.dir)
}

func (r *release) buildFor(p platform, bin, out string, compile compileFunc) error {
	var packed []string
	if p.hasImages() {
		packed = images
	}
	if err := compile(p, bin, append([]string{cli}, packed...)); err != nil {
		return err
	}
	for _, program := range packed {
		file := filepath.Join(out, r.fileName(program, p)+".tar")
		var binaries []string
		for _, name := range append([]string{program}, alsoIn[program]...) {
			binaries = append(binaries, filepath.Join(bin, name))
		}
		if err := image.Write(file, r.imageName(program), p.arch, binaries...); err != nil {
			return err
		}
	}
	return r.writeArchive(out, r.fileName(cli, p), filepath.Join(bin, cli))
}

// writeChecksums lists the files of dir as sha256sum does.
func writeChecksums(dir string) error {
	files, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	var list bytes.Buffer
	for _, file := range files {
		content, err := os.ReadFile(filepath.Join(dir, file.Name()))
		if err != nil {
			return err
		}
		fmt.Fprintf(&list, "%x  %s\n", sha256.Sum256(content), file.Name())
	}
	return os.WriteFile(filepath.Join(dir, "checksums.txt"), list.Bytes(), 0o644)
}
