package store_test

import (
	"cmp"
	"errors"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	"github.com/tiphys-io/tiphys/internal/store"
	"github.com/tiphys-io/tiphys/internal/store/client"
	"github.com/tiphys-io/tiphys/internal/store/provider"
	"github.com/tiphys-io/tiphys/internal/testing/s3test"
)

type bucket struct {
	*s3test.Server
	where provider.S3
	// nextRecord, if set, takes the next PUT of a record. Unlike Intercept, it lets other requests pass meanwhile.
	nextRecord atomic.Pointer[func(http.ResponseWriter, *http.Request)]
}

func newBucket(t *testing.T) *bucket {
	t.Setenv("AWS_ACCESS_KEY_ID", s3test.AccessKey)
	t.Setenv("AWS_SECRET_ACCESS_KEY", "secret")
	b := &bucket{Server: s3test.Start(t, false)}
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		serve := b.Config.Handler.ServeHTTP
		if r.Method == http.MethodPut && strings.HasSuffix(r.URL.Path, ".json") && strings.Contains(r.URL.Path, "/namespaces/") {
			serve = *cmp.Or(b.nextRecord.Swap(nil), &serve)
		}
		serve(w, r)
	}))
	t.Cleanup(front.Close)
	b.where = provider.S3{URL: front.URL + "/" + s3test.Bucket + "/store"}
	return b
}

func (b *bucket) files() []string {
	names := slices.DeleteFunc(b.Keys(), func(name string) bool { return ownFile(strings.TrimPrefix(name, "store/")) })
	return append(names, slices.Repeat([]string{"an unfinished upload"}, b.OpenUploads())...)
}

func twoReplicas(t *testing.T) (b *bucket, one, other *harness) {
	b = newBucket(t)
	return b, inBucket(t, b, store.Options{}), inBucket(t, b, store.Options{})
}

// beforeRecord has something happen between a replica's last look at a record and its write.
func (b *bucket) beforeRecord(t *testing.T, happen func() error) {
	b.nextRecord.Store(new(func(w http.ResponseWriter, r *http.Request) {
		if err := happen(); err != nil {
			t.Error(err)
		}
		b.Config.Handler.ServeHTTP(w, r)
	}))
}

func TestOneOfRacingReplicasWins(t *testing.T) {
	b, one, other := twoReplicas(t)
	race(one, other)

	b.beforeRecord(t, func() error { _, err := other.tryUpload("model@2", "first"); return err })
	_, err := one.tryUpload("model@2", "second")
	fails(t, err, client.ErrConflict, "other content")
	one.holds("model@2", "first")
	one.hasFiles(4)
}

func TestUpdateNeitherUndoesAnotherNorRevivesAPackage(t *testing.T) {
	b, one, other := twoReplicas(t)
	one.upload("model@1", "weights")
	b.beforeRecord(t, func() error {
		_, err := other.admin.UpdateMetadata(t.Context(), ref("model@1"), storeapi.MetadataPatch{Contact: new("ops")})
		return err
	})
	if p, err := one.admin.UpdateMetadata(t.Context(), ref("model@1"), storeapi.MetadataPatch{Description: new("ranks")}); err != nil || p.Contact != "ops" || p.Description != "ranks" {
		t.Errorf("got %+v, %v", p.Metadata, err)
	}
	b.beforeRecord(t, func() error { return other.admin.DeletePackage(t.Context(), ref("model@1")) })
	_, err := one.admin.UpdateMetadata(t.Context(), ref("model@1"), storeapi.MetadataPatch{Description: new("late")})
	fails(t, err, client.ErrNotFound, "model@1")
	one.hasFiles(0)
}

func TestLostReplyDoesNotCostAPublishedBlob(t *testing.T) {
	b := newBucket(t)
	h := inBucket(t, b, store.Options{})
	b.nextRecord.Store(new(func(w http.ResponseWriter, r *http.Request) {
		b.Config.Handler.ServeHTTP(httptest.NewRecorder(), r)
		s3test.Refuse(w, http.StatusInternalServerError, "InternalError")
	}))
	h.upload("model@1", "weights")
	h.holds("model@1", "weights")
}

func TestAbortedMultipartUploadIsDropped(t *testing.T) {
	h := inBucket(t, newBucket(t), store.Options{})
	upload := beginUpload(t, h.admin, "model@1", noise(17<<20))
	eventually(t, "a part is stored", func() bool { return len(h.files()) == 1 })
	broken := errors.New("the source broke")
	fails(t, upload.finish(broken), broken, "")
	eventually(t, "it is dropped", func() bool { return len(h.files()) == 0 })
}

func TestOnlyOldStraysAreSweptFromABucket(t *testing.T) {
	b := newBucket(t)
	const dir = "store/namespaces/team/packages/model/"
	for name, age := range map[string]time.Duration{"1~OLD.blob": 25 * time.Hour, "2~ARRIVING.blob": time.Hour} {
		b.Put(dir+name, "stray")
		b.Backdate(dir+name, age)
	}
	h := inBucket(t, b, store.Options{})
	must(t, h.deleteKey("anything"))
	if got := h.files(); !slices.Equal(got, []string{dir + "2~ARRIVING.blob"}) {
		t.Errorf("the bucket has %q", got)
	}
}

func TestStartChecksTheBucket(t *testing.T) {
	b := newBucket(t)
	b.Put("store/format-version", "2\n")
	refusesToStart(t, store.Options{S3: b.where}, `format version "2"`)
}
