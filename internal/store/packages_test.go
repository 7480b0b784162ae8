package store_test

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	"github.com/tiphys-io/tiphys/internal/store"
	"github.com/tiphys-io/tiphys/internal/store/client"
)

func TestContentOfAnySizeComesBack(t *testing.T) {
	eachProvider(t, store.Options{}, func(h *harness) {
		// The sizes lie around the checksum's, the buffers' and an S3 part's.
		for _, size := range []int{0, 1, 31, 32, 33, 128 << 10, 256 << 10, 256<<10 + 1, 16 << 20, 16<<20 + 5} {
			content, name := noise(size), fmt.Sprint("data@", size)
			p, err := h.admin.PutPackage(h.Context(), ref(name), strings.NewReader(content), client.Upload{Size: int64(size % 2 * size)})
			must(h, err)
			if want := (storeapi.Content{Size: int64(size), SHA256: fmt.Sprintf("%x", sha256.Sum256([]byte(content)))}); p.Content != want {
				h.Errorf("got %+v, want %+v", p.Content, want)
			}
			h.holds(name, content)
		}
	})
}

func TestVersionsAreImmutable(t *testing.T) {
	eachProvider(t, store.Options{}, func(h *harness) {
		first := h.upload("model@1", "weights")
		if diff := cmp.Diff(first, h.upload("model@1", "weights")); diff != "" {
			h.Errorf("the same content changed the version:\n%s", diff)
		}
		for _, other := range []string{"", "weight", "WEIGHTS", "weights and more", noise(8 << 20)} {
			_, err := h.tryUpload("model@1", other)
			fails(h, err, client.ErrConflict, "team/model@1 exists with other content")
		}
		_, err := h.admin.PutPackage(h.Context(), ref("model@1"), strings.NewReader("weights"), client.Upload{Format: storeapi.FormatTar})
		fails(h, err, client.ErrConflict, "format")
		h.holds("model@1", "weights")
		h.hasFiles(2)
	})
}

func TestLatestIsTheLastUpload(t *testing.T) {
	eachProvider(t, store.Options{}, func(h *harness) {
		latest := func(want string) {
			h.Helper()
			if got, err := h.Latest(h.Context(), namespace, "model"); got != want || err != nil {
				h.Errorf("the latest version is %q (%v), want %q", got, err, want)
			}
		}
		latest("")
		h.upload("model@2", "two")
		h.upload("model@1", "one")
		h.upload("model-b@3", "other")
		h.upload("model@2", "two")
		_, err := h.admin.UpdateMetadata(h.Context(), ref("model@2"), storeapi.MetadataPatch{Contact: new("ops")})
		must(h, err)
		latest("1")
		h.holds("model@latest", "one")
		if got := h.names(h.admin.ListVersions(h.Context(), namespace, "model")); got != "model@1 model@2" {
			h.Errorf("the versions are %s", got)
		}
		if got := h.names(h.admin.ListPackages(h.Context(), namespace)); got != "model@1 model-b@3" {
			h.Errorf("the packages are %s", got)
		}
		_, err = h.tryUpload("model@latest", "x")
		fails(h, err, client.ErrRefused, "name a version")
		fails(h, h.admin.DeletePackage(h.Context(), ref("model@latest")), client.ErrRefused, "name a version")
		must(h, h.admin.DeletePackage(h.Context(), ref("model@1")))
		latest("2")
	})
}

func TestLatestSurvivesAClockThatStepsBack(t *testing.T) {
	h := onDisk(t, store.Options{})
	year := h.upload("model@old", "old").Created.Year()
	record, err := os.ReadFile(h.file(".json"))
	must(t, err)
	ahead := strings.ReplaceAll(string(record), fmt.Sprintf(`"%d-`, year), fmt.Sprintf(`"%d-`, year+4))
	must(t, os.WriteFile(h.file(".json"), []byte(ahead), 0o600))
	h.upload("model@new", "new")
	h.holds("model@latest", "new")
}

func TestMetadataChangesAndContentDoesNot(t *testing.T) {
	eachProvider(t, store.Options{}, func(h *harness) {
		metadata := storeapi.Metadata{Description: "naïve\r\nX: y & z=%41", Contact: "ops", Properties: map[string]string{"a": "1=2;3", "b": "x"}}
		want, err := h.admin.PutPackage(h.Context(), ref("model@1"), strings.NewReader("weights"), client.Upload{Metadata: metadata})
		must(h, err)
		if diff := cmp.Diff(metadata, want.Metadata); diff != "" || want.Uploader != "admin" {
			h.Errorf("uploaded by %q:\n%s", want.Uploader, diff)
		}
		_, err = h.admin.UpdateMetadata(h.Context(), ref("model@latest"), storeapi.MetadataPatch{Contact: new(""), Properties: map[string]*string{"b": nil, "c": new("")}})
		must(h, err)
		_, err = h.admin.UpdateMetadata(h.Context(), ref("model@1"), storeapi.MetadataPatch{Description: new(strings.Repeat("x", 5000))})
		fails(h, err, client.ErrRefused, "the limit is 4096")
		if status, reply := h.call("PATCH", "team/packages/model/1/metadata", `{"sha256": "00"}`); status != http.StatusBadRequest {
			h.Errorf("a patch of the checksum: %d %s", status, reply)
		}

		got, err := h.admin.GetMetadata(h.Context(), ref("model@1"))
		must(h, err)
		if got.Updated.Equal(want.Updated) {
			h.Error("the time of the update is not recorded")
		}
		want.Contact, want.Properties, want.Updated = "", map[string]string{"a": "1=2;3", "c": ""}, got.Updated
		if diff := cmp.Diff(want, got); diff != "" {
			h.Error(diff)
		}
		h.holds("model@1", "weights")
	})
}

func TestDeletedPackageLeavesNoTrace(t *testing.T) {
	eachProvider(t, store.Options{}, func(h *harness) {
		for _, name := range []string{"model@1", "model@1.json"} {
			h.upload(name, "old")
		}
		for _, name := range []string{"model@1", "model@1.json"} {
			must(h, h.admin.DeletePackage(h.Context(), ref(name)))
			fails(h, h.admin.DeletePackage(h.Context(), ref(name)), client.ErrNotFound, name)
		}
		if _, reply := h.call("GET", "team/packages", ""); reply != `{"items":[]}` {
			h.Errorf("the listing is %s", reply)
		}
		_, err := h.admin.ListVersions(h.Context(), namespace, "model")
		fails(h, err, client.ErrNotFound, "team/model")
		_, err = h.download("model@latest")
		fails(h, err, client.ErrNotFound, "team/model@latest")
		h.hasFiles(0)
		h.upload("model@1", "new")
		h.holds("model@1", "new")
	})
}

// race has uploads of one version end at the same moment, spread over replicas. Two send each content.
func race(replicas ...*harness) {
	h := replicas[0]
	content := func(i int) string { return noise(300<<10) + fmt.Sprint(i/2) }
	results := make([]error, 12)
	uploads := make([]*slowUpload, len(results))
	for i := range uploads {
		uploads[i] = beginUpload(h, replicas[i%len(replicas)].admin, "model@1", content(i))
	}
	var racing sync.WaitGroup
	for i, upload := range uploads {
		racing.Go(func() { results[i] = upload.finish(nil) })
	}
	racing.Wait()
	winner, err := h.download("model@1")
	must(h, err)
	for i, err := range results {
		if content(i) == winner {
			must(h, err)
		} else {
			fails(h, err, client.ErrConflict, "other content")
		}
	}
	h.hasFiles(2)
}

func TestOneOfRacingUploadsWins(t *testing.T) {
	eachProvider(t, store.Options{}, func(h *harness) { race(h) })
}

func TestAbortedUploadLeavesNothing(t *testing.T) {
	h := onDisk(t, store.Options{Quota: 3 << 19})
	upload := beginUpload(t, h.admin, "model@1", noise(1<<20))
	eventually(t, "the store writes", func() bool { return len(h.files()) > 0 })
	if got := h.names(h.admin.ListPackages(t.Context(), namespace)); got != "" {
		t.Errorf("%s is listed while it is uploaded", got)
	}
	broken := errors.New("the source broke")
	fails(t, upload.finish(broken), broken, "")
	eventually(t, "the store drops it", func() bool { return len(h.files()) == 0 })
	_, err := h.download("model@1")
	fails(t, err, client.ErrNotFound, "model@1")
	eventually(t, "the version and its room are free", func() bool {
		_, err := h.tryUpload("model@1", noise(3<<19))
		return err == nil
	})
}

// Without a checksum, only the length tells that a body was cut.
func TestShortBodyIsNotPublished(t *testing.T) {
	h := onDisk(t, store.Options{})
	conn, err := net.Dial("tcp", strings.TrimPrefix(h.URL, "http://"))
	must(t, err)
	defer func() { must(t, conn.Close()) }()
	_, err = io.WriteString(conn, "PUT /v1/namespaces/team/packages/model/1 HTTP/1.1\r\nHost: store\r\nTiphys-Token: admin-token\r\nContent-Length: 10\r\n\r\nshort")
	must(t, errors.Join(err, conn.(*net.TCPConn).CloseWrite()))
	if reply, err := io.ReadAll(conn); !strings.Contains(string(reply), "broke off after 5 bytes") {
		t.Errorf("the reply is %q (%v)", reply, err)
	}
	h.hasFiles(0)
}

func TestUploadMustMatchItsChecksum(t *testing.T) {
	eachProvider(t, store.Options{}, func(h *harness) {
		right := fmt.Sprintf("%x", sha256.Sum256([]byte("weights")))
		for _, test := range []struct{ sum, body string }{{right, "weighty"}, {"abc", "weights"}, {storeapi.Appended, ""}, {storeapi.Appended, noise(100)}} {
			if status, reply := h.call("PUT", "team/packages/model/1", test.body, storeapi.HeaderSHA256, test.sum); status != http.StatusBadRequest {
				h.Errorf("%q: %d %s", test, status, reply)
			}
		}
		h.hasFiles(0)
		for _, want := range []int{http.StatusCreated, http.StatusOK} {
			if status, reply := h.call("PUT", "team/packages/model/1", "weights", storeapi.HeaderSHA256, right); status != want {
				h.Errorf("%d %s, want %d", status, reply, want)
			}
		}
	})
}

func TestDamageIsReportedAndCanBeCleared(t *testing.T) {
	write := func(content string) func(string) error {
		return func(path string) error { return os.WriteFile(path, []byte(content), 0o600) }
	}
	for _, test := range []struct {
		name, suffix, want string
		damage             func(path string) error
	}{
		{"changed blob", ".blob", "arrived with", write("weighty")},
		{"cut blob", ".blob", "stored with 7 bytes, and has 3", write("wei")},
		{"missing blob", ".blob", "is missing", os.Remove},
		{"cut record", ".json", "model/1.json is damaged", write(`{"blob":`)},
		{"empty record", ".json", "model/1.json is damaged", write(`{"blob":"A"}`)},
	} {
		t.Run(test.name, func(t *testing.T) {
			h := onDisk(t, store.Options{})
			h.upload("model@1", "weights")
			must(t, test.damage(h.file(test.suffix)))
			_, err := h.download("model@latest")
			fails(t, err, client.ErrCorrupt, test.want)
			must(t, h.admin.DeletePackage(t.Context(), ref("model@1")))
			h.upload("model@1", "weights")
			h.holds("model@1", "weights")
		})
	}
}
