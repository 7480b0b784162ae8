package images

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/compression"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/internal/testing/imagetest"
)

// A bench is a registry that the user is logged in to, and a cache.
type bench struct {
	*imagetest.Registry
	t             *testing.T
	cache, docker string

	mu     sync.Mutex
	events []Event
}

func newBench(t *testing.T) *bench {
	b := &bench{Registry: imagetest.NewRegistry(t), t: t, cache: tempDir(t), docker: t.TempDir()}
	t.Setenv("DOCKER_CONFIG", b.docker)
	b.configure(b.DockerConfig(imagetest.Password))
	return b
}

func (b *bench) configure(config string) {
	must(b.t, os.WriteFile(filepath.Join(b.docker, "config.json"), []byte(config), 0o600))
}

// open returns a store that shares nothing with others but the directory, as another process would.
func (b *bench) open(pin bool) *Store {
	s, err := Open(Options{Dir: b.cache, Pin: pin, Notify: func(e Event) {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.events = append(b.events, e)
	}})
	must(b.t, err)
	b.t.Cleanup(s.Close)
	return s
}

func (b *bench) stages() (stages []Stage) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, e := range b.events {
		stages = append(stages, e.Stage)
	}
	return slices.Compact(stages)
}

func (b *bench) layer(name, content string, options ...tarball.LayerOption) v1.Layer {
	return imagetest.Layer(b.t, []imagetest.Entry{imagetest.File(name, 0o644, content)}, options...)
}

func (b *bench) version(content string) v1.Image {
	return imagetest.Image(b.t, v1.Config{Cmd: []string{content}}, b.layer("version", content))
}

func (b *bench) expect(s *Store, name string, policy corev1.PullPolicy, version string) *Image {
	b.t.Helper()
	image, err := s.Pull(b.t.Context(), Request{Image: name, Policy: policy})
	must(b.t, err)
	if got, err := os.ReadFile(image.Root + "/version"); string(got) != version {
		b.t.Errorf("with policy %q, %s is version %q, want %q (%v)", policy, name, got, version, err)
	}
	return image
}

func (b *bench) drafts() []string {
	drafts, err := filepath.Glob(b.cache + "/*/*" + draftSuffix)
	must(b.t, err)
	return drafts
}

func indexOf(t *testing.T, architectures ...string) (index v1.ImageIndex) {
	index = empty.Index
	for _, architecture := range architectures {
		layer := imagetest.Layer(t, []imagetest.Entry{imagetest.File("version", 0o644, architecture)})
		index = mutate.AppendManifests(index, mutate.IndexAddendum{
			Add:        imagetest.ImageFor(t, architecture, v1.Config{}, layer),
			Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: architecture}},
		})
	}
	return index
}

func digestOf(t *testing.T, of interface{ Digest() (v1.Hash, error) }) string {
	digest, err := of.Digest()
	must(t, err)
	return digest.String()
}

func TestEveryCompressionAndThisMachinesPlatform(t *testing.T) {
	b := newBench(t)
	plain := static.NewLayer(imagetest.Tar(t, imagetest.File("plain", 0o644, "p")), types.OCIUncompressedLayer)
	zstd := b.layer("version", "z", tarball.WithCompression(compression.ZStd), tarball.WithMediaType(types.OCILayerZStd))
	image := b.expect(b.open(false), b.Push("mixed:1", imagetest.Image(t, v1.Config{}, b.layer("gzip", "g"), plain, zstd, plain)), "", "z")
	if got := listing(t, image.Root); len(got) != 3 {
		t.Errorf("the image holds %q", got)
	}
	last := b.events[slices.IndexFunc(b.events, func(e Event) bool { return e.Stage == Unpacking })-1]
	if got := b.stages(); !slices.Equal(got, []Stage{Downloading, Unpacking, Pulled}) || last.Done != last.Total || last.Total == 0 {
		t.Errorf("the stages were %v, and the download ended at %+v", got, last)
	}
	b.expect(b.open(false), b.Push("multi:1", indexOf(t, "mips", runtime.GOARCH, "s390x")), "", runtime.GOARCH)
}

func TestConcurrentPullsDownloadEachLayerOnce(t *testing.T) {
	b := newBench(t)
	base := b.layer("base", strings.Repeat("x", 1<<20))
	names := []string{
		b.Push("a:1", imagetest.Image(t, v1.Config{}, base, b.layer("version", "0"))),
		b.Push("b:1", imagetest.Image(t, v1.Config{}, base, b.layer("version", "1"))),
	}
	var pulls sync.WaitGroup
	for range 3 {
		s := b.open(true)
		for i := range 20 {
			pulls.Go(func() { b.expect(s, names[i%2], corev1.PullAlways, fmt.Sprint(i%2)) })
		}
	}
	pulls.Wait()
	if layers, lookups := b.Count("GET", digestOf(t, base)), b.Count("GET", "/manifests/"); layers != 1 || lookups > 3*len(names) {
		t.Errorf("the common layer was downloaded %d times, and names were looked up %d times", layers, lookups)
	}
}

func TestPullPolicies(t *testing.T) {
	b := newBench(t)
	s, pinning, old := b.open(false), b.open(true), b.version("old")
	fixed, latest := b.Push("tool:1", old), b.Push("tool", old)
	byDigest := latest + "@" + digestOf(t, old)
	if _, err := s.Pull(t.Context(), Request{Image: fixed, Policy: corev1.PullNever}); !strings.Contains(fmt.Sprint(err), "not in the cache") {
		t.Errorf("Never gives %v", err)
	}
	for _, name := range []string{fixed, latest, byDigest} {
		b.expect(s, name, "", "old")
	}
	b.expect(pinning, latest, "", "old")

	b.Push("tool:1", b.version("new"))
	b.Push("tool", b.version("new"))
	b.expect(s, fixed, "", "old")
	b.expect(s, latest, corev1.PullIfNotPresent, "old")
	b.expect(s, latest, corev1.PullNever, "old")
	b.expect(s, byDigest, corev1.PullAlways, "old")
	b.expect(pinning, latest, corev1.PullAlways, "old")
	if n := b.Count("GET", "/") + b.Count("HEAD", "/"); n > 0 {
		t.Errorf("the registry was asked %d times", n)
	}
	if config, err := s.Inspect(t.Context(), Request{Image: latest}); err != nil || config.Cmd[0] != "new" {
		t.Errorf("Inspect gives %v, %v", config.Cmd, err)
	}
	b.expect(s, latest, "", "new")
	b.expect(s, fixed, corev1.PullAlways, "new")

	b.configure(b.DockerConfig("wrong"))
	if _, err := s.Pull(t.Context(), Request{Image: latest}); !strings.Contains(fmt.Sprint(err), "refused") {
		t.Errorf("a refusal gives %v", err)
	}
	b.Stop()
	b.events = nil
	b.expect(b.open(false), latest, corev1.PullAlways, "new")
	if got := b.stages(); !slices.Equal(got, []Stage{Offline}) {
		t.Errorf("offline, the stages were %v", got)
	}
}

func TestCredentialHelper(t *testing.T) {
	b := newBench(t)
	name := b.Push("tool:1", b.version("1"))
	b.configure(`{"credsStore": "test"}`)
	if _, err := b.open(false).Pull(t.Context(), Request{Image: name}); !strings.Contains(fmt.Sprint(err), "docker-credential-test") {
		t.Errorf("a missing helper gives %v", err)
	}
	helper := fmt.Sprintf("#!/bin/sh\necho '{\"Username\": %q, \"Secret\": %q}'\n", imagetest.User, imagetest.Password)
	must(t, os.WriteFile(filepath.Join(b.docker, "docker-credential-test"), []byte(helper), 0o700))
	t.Setenv("PATH", b.docker)
	b.expect(b.open(false), name, "", "1")
}

// onLayer answers the requests for one layer.
func onLayer(t *testing.T, l v1.Layer, answer func(w http.ResponseWriter, r *http.Request, content []byte)) func(http.ResponseWriter, *http.Request) bool {
	body, err := l.Compressed()
	must(t, err)
	content, err := io.ReadAll(body)
	must(t, err)
	digest := digestOf(t, l)
	return func(w http.ResponseWriter, r *http.Request) bool {
		if !strings.HasSuffix(r.URL.Path, digest) {
			return false
		}
		w.Header().Set("Content-Length", fmt.Sprint(len(content)))
		answer(w, r, content)
		return true
	}
}

func stall(w http.ResponseWriter, r *http.Request, content []byte) {
	_, _ = w.Write(content[:10])
	w.(http.Flusher).Flush()
	<-r.Context().Done()
}

func TestFailedPullSaysWhyAndLeavesNothing(t *testing.T) {
	b := newBench(t)
	top := b.layer("version", "1")
	good := b.Push("tool:1", imagetest.Image(t, v1.Config{}, top))
	here := "this machine is linux/" + runtime.GOARCH
	fails := func(s *Store, name, want string) {
		t.Helper()
		b.events = nil
		_, err := s.Pull(t.Context(), Request{Image: name})
		if text := fmt.Sprint(err); !strings.Contains(text, want) || !strings.Contains(text, name) || strings.Contains(text, imagetest.Password) {
			t.Errorf("got %v, want %q", err, want)
		}
		if !slices.Contains(b.stages(), Failed) || b.drafts() != nil {
			t.Errorf("%s: the stages were %v, and %q is left", want, b.stages(), b.drafts())
		}
	}
	s := b.open(false)
	fails(s, b.Host+"/tool:2", "does not have it")
	fails(s, b.Host+"/Not Valid", "not a valid image name")
	fails(s, b.Push("others:1", indexOf(t, "mips", "s390x")), "built for linux/mips, linux/s390x, and "+here)
	fails(s, b.Push("other:1", imagetest.ImageFor(t, "mips", v1.Config{})), "built for linux/mips, and "+here)
	fails(s, b.Push("chart:1", mutate.ConfigMediaType(b.version("1"), "application/x-chart")), "not a container image")
	fails(s, b.Push("junk:1", imagetest.Image(t, v1.Config{}, static.NewLayer(bytes.Repeat([]byte("junk"), 999), types.DockerLayer))), "unpack layer")

	b.Inject(onLayer(t, top, func(w http.ResponseWriter, _ *http.Request, content []byte) {
		_, _ = w.Write(make([]byte, len(content)))
	}))
	fails(s, good, "corrupt")
	b.Inject(onLayer(t, top, func(w http.ResponseWriter, _ *http.Request, content []byte) { _, _ = w.Write(content[:10]) }))
	fails(s, good, "after 10 of")

	impatient := b.open(true)
	_, err := impatient.Inspect(t.Context(), Request{Image: good})
	must(t, err)
	impatient.idleTimeout = 100 * time.Millisecond
	b.Inject(onLayer(t, top, stall))
	fails(impatient, good, "sent nothing for")
	b.Inject(func(_ http.ResponseWriter, r *http.Request) bool { <-r.Context().Done(); return true })
	fails(impatient, b.Host+"/tool:3", "sent nothing for")
	b.Inject(nil)

	b.configure(b.DockerConfig("wrong"))
	fails(s, good, "docker login "+b.Host)
	b.configure(b.DockerConfig(imagetest.Password))
	b.expect(s, good, "", "1")
	b.Stop()
	fails(s, b.Host+"/tool:2", "connection refused")
}

func TestInterruptedPullResumes(t *testing.T) {
	b := newBench(t)
	base, damaged, top := b.layer("base", "b"), b.layer("damaged", "d"), b.layer("version", "1")
	name := b.Push("tool:1", imagetest.Image(t, v1.Config{}, base, damaged, top))
	b.Inject(onLayer(t, top, stall))
	s, done := b.open(false), make(chan error)
	go func() {
		_, err := s.Pull(t.Context(), Request{Image: name})
		done <- err
	}()
	blob := func(l v1.Layer) string { return b.cache + "/layers/" + strings.Replace(digestOf(t, l), ":", "-", 1) }
	for !exists(blob(base)) || !exists(blob(damaged)) || !exists(blob(top)+draftSuffix) {
		select {
		case err := <-done:
			t.Fatal("the pull ended:", err)
		case <-time.After(5 * time.Millisecond):
		}
	}
	if b.open(false); b.drafts() == nil {
		t.Error("another process removed the draft of a live pull")
	}
	s.Close()
	if err := <-done; !errors.Is(err, context.Canceled) || b.drafts() != nil || slices.Contains(b.stages(), Failed) {
		t.Errorf("got %v, stages %v, and %q is left", err, b.stages(), b.drafts())
	}

	// What a kill or a crash would have left.
	must(t, os.MkdirAll(b.cache+"/roots/abandoned"+draftSuffix+"/usr", 0o700))
	must(t, os.Truncate(blob(damaged), 3))
	b.Inject(nil)
	b.expect(b.open(false), name, "", "1")
	if kept, again := b.Count("GET", digestOf(t, base)), b.Count("GET", digestOf(t, damaged)); kept != 1 || again != 2 || b.drafts() != nil {
		t.Errorf("the whole layer was downloaded %d times and the damaged one %d, and %q is left", kept, again, b.drafts())
	}
}
