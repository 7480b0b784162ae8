package store_test

import (
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/tiphys-io/tiphys/internal/store"
	"github.com/tiphys-io/tiphys/internal/store/client"
)

func TestSizeLimit(t *testing.T) {
	eachProvider(t, store.Options{MaxSize: 1 << 20}, func(h *harness) {
		const refusal = "larger than 1.0 MiB"
		fails(h, h.tryPut("big", noise(1<<20+1)), client.ErrRefused, refusal)
		// The reason arrives although much is still to be sent.
		huge := noise(32 << 20)
		fails(h, h.tryPut("big", huge), client.ErrRefused, refusal)
		_, err := h.admin.PutArtifact(h.Context(), namespace, "big", iotest.HalfReader(strings.NewReader(huge)), int64(len(huge)))
		fails(h, err, client.ErrRefused, refusal)
		h.hasFiles(0)
		must(h, h.tryPut("big", noise(1<<20)))
	})
}

func TestQuotaCountsWhatANamespaceKeeps(t *testing.T) {
	eachProvider(t, store.Options{Quota: 100 << 10}, func(h *harness) {
		h.upload("model@1", noise(60<<10))
		for range 5 { // a replaced artifact gives its room back
			must(h, h.tryPut("out", noise(20<<10)))
		}
		fails(h, h.tryPut("more", noise(20<<10+1)), client.ErrRefused, "quota of namespace team, which uses 80.0 KiB of 100.0 KiB")
		must(h, h.tryPut("more", noise(20<<10)))
		fails(h, h.tryPut("empty", ""), client.ErrRefused, "quota")
		h.upload("model@1", noise(60<<10))
		_, err := h.admin.PutArtifact(h.Context(), "other", "out", strings.NewReader(noise(100<<10)), 0)
		must(h, err)
		must(h, h.admin.DeletePackage(h.Context(), ref("model@1")))
		h.upload("model@2", noise(60<<10))
	})
}

func TestQuotaCountsUploadsUnderWayAndSurvivesARestart(t *testing.T) {
	options := store.Options{Dir: t.TempDir(), Quota: 3 << 20}
	h := onDisk(t, options)
	upload := beginUpload(t, h.admin, "model@1", noise(2<<20))
	eventually(t, "most of it has arrived", func() bool { return receiving(t, h.Dir) > 1<<20 })
	// It states its size, or it could take the room that the rest of the first upload needs.
	_, err := h.admin.PutArtifact(h.Context(), namespace, "out", strings.NewReader(noise(2<<20)), 2<<20)
	fails(t, err, client.ErrRefused, "quota")
	must(t, upload.finish(nil))
	must(t, h.Close())

	h = onDisk(t, options)
	fails(t, h.tryPut("out", noise(2<<20)), client.ErrRefused, "uses 2.0 MiB")
	h.holds("model@1", noise(2<<20))
}

// receiving returns how many bytes of unfinished uploads a directory holds.
func receiving(t *testing.T, dir string) (size int64) {
	entries, err := os.ReadDir(filepath.Join(dir, "incoming"))
	must(t, err)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			size += info.Size()
		}
	}
	return size
}

func TestNamesCannotLeaveTheirPlace(t *testing.T) {
	outer := t.TempDir()
	h := onDisk(t, store.Options{Dir: filepath.Join(outer, "store")})
	var paths []string
	for _, part := range []string{"%2e%2e", "%2e", "..%2f..%2f..%2f..%2fx", "a%2fb", "%2fx", "a%5cb", "a%00", "a%0a", "a~b", ".a", strings.Repeat("a", 129)} {
		paths = append(paths, part+"/packages/model/1", "team/packages/"+part+"/1", "team/packages/model/"+part, part+"/artifact?key=x")
	}
	for _, key := range []string{"", "..", "../x", "a/../../../../x", "/x", "a//b", "a/./b", "a/", "a\x00", "\xff", strings.Repeat("a", 1025)} {
		paths = append(paths, "team/artifact?key="+url.QueryEscape(key))
	}
	for _, path := range paths {
		for _, method := range []string{"PUT", "GET", "DELETE"} {
			if status, reply := h.call(method, path, "x"); status != http.StatusBadRequest || !strings.Contains(reply, "is not valid") {
				t.Errorf("%s %s: %d %s", method, path, status, reply)
			}
		}
	}
	for _, method := range []string{"GET", "DELETE"} {
		if status, reply := h.call(method, "team/artifacts?prefix=../other", ""); status != http.StatusBadRequest {
			t.Errorf("%s of a prefix: %d %s", method, status, reply)
		}
	}
	if beside, err := os.ReadDir(outer); err != nil || len(beside) != 1 {
		t.Errorf("beside the store are %v (%v)", beside, err)
	}
	h.hasFiles(0)
}

func TestLinksDoNotLeadOutOfTheDirectory(t *testing.T) {
	h, outside := onDisk(t, store.Options{}), t.TempDir()
	h.upload("model@1", "weights")
	secret := filepath.Join(outside, "secret")
	must(t, os.WriteFile(secret, []byte("private"), 0o600))
	blob := h.file(".blob")
	must(t, os.Remove(blob))
	must(t, os.Symlink(secret, blob))
	must(t, os.Symlink(outside, filepath.Join(h.Dir, "namespaces", "team", "artifacts")))

	if status, reply := h.call("GET", "team/packages/model/1", ""); status == http.StatusOK {
		t.Errorf("read %q through a link", reply)
	}
	if err := h.tryPut("out", "x"); err == nil {
		t.Error("wrote through a link")
	}
	if got := filesIn(t, outside); len(got) != 1 {
		t.Errorf("outside are %q", got)
	}
}
