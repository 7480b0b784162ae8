package store_test

import (
	"crypto/md5"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sirupsen/logrus/hooks/test"

	"github.com/tiphys-io/tiphys/internal/store"
	"github.com/tiphys-io/tiphys/internal/store/api"
	"github.com/tiphys-io/tiphys/internal/store/client"
	"github.com/tiphys-io/tiphys/internal/store/provider"
)

// bucket is as much of S3 as the store uses, in memory.
type bucket struct {
	where provider.S3

	mu      sync.Mutex
	objects map[string]object
	// parts holds the multipart uploads under way, whose parts come in order.
	parts         map[string][]byte
	unconditional bool
	// intercept, if set, answers the next PUT of a record in place of serve.
	intercept func(w http.ResponseWriter, serve func(http.ResponseWriter))
}

type object struct {
	data     []byte
	modified time.Time
}

func (o object) etag() string { return fmt.Sprintf(`"%x"`, md5.Sum(o.data)) }

func newBucket(t *testing.T) *bucket {
	t.Setenv("AWS_ACCESS_KEY_ID", "id")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "secret")
	b := &bucket{objects: map[string]object{}, parts: map[string][]byte{}}
	server := httptest.NewServer(b)
	t.Cleanup(server.Close)
	b.where = provider.S3{URL: server.URL + "/bucket/store", Region: "test"}
	return b
}

func (b *bucket) edit(change func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	change()
}

func (b *bucket) files() (names []string) {
	b.edit(func() { names = slices.AppendSeq(slices.Sorted(maps.Keys(b.objects)), maps.Keys(b.parts)) })
	return slices.DeleteFunc(names, func(name string) bool { return name == "store/format-version" })
}

func (b *bucket) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return
	}
	serve := func(w http.ResponseWriter) { b.edit(func() { b.serve(w, r, body) }) }
	var intercept func(http.ResponseWriter, func(http.ResponseWriter))
	if r.Method == http.MethodPut && strings.HasSuffix(r.URL.Path, ".json") {
		b.edit(func() { intercept, b.intercept = b.intercept, nil })
	}
	if intercept != nil {
		intercept(w, serve)
	} else {
		serve(w)
	}
}

func refuse(w http.ResponseWriter, status int, code string) {
	w.WriteHeader(status)
	_, _ = fmt.Fprintf(w, "<Error><Code>%s</Code><Message>%[1]s</Message></Error>", code)
}

func (b *bucket) serve(w http.ResponseWriter, r *http.Request, body []byte) {
	key, query := strings.TrimPrefix(r.URL.Path, "/bucket/"), r.URL.Query()
	current, exists := b.objects[key]
	switch match := r.Header.Get("If-Match"); {
	case query.Has("list-type"):
		b.list(w, query.Get("prefix"))
	case query.Has("uploads") || query.Has("uploadId"):
		b.multipart(w, r, key, body)
	case r.Method == http.MethodDelete:
		delete(b.objects, key)
		w.WriteHeader(http.StatusNoContent)
	case !exists && (r.Method == http.MethodGet || match != ""):
		refuse(w, http.StatusNotFound, "NoSuchKey")
	case r.Method == http.MethodGet:
		w.Header().Set("ETag", current.etag())
		http.ServeContent(w, r, "", current.modified, strings.NewReader(string(current.data)))
	case !b.unconditional && (exists && r.Header.Get("If-None-Match") == "*" || match != "" && match != current.etag()):
		refuse(w, http.StatusPreconditionFailed, "PreconditionFailed")
	default:
		b.objects[key] = object{body, time.Now()}
	}
}

func (b *bucket) list(w io.Writer, prefix string) {
	reply := "<ListBucketResult>"
	for key, o := range b.objects {
		if strings.HasPrefix(key, prefix) {
			reply += fmt.Sprintf("<Contents><Key>%s</Key><Size>%d</Size><LastModified>%s</LastModified></Contents>", key, len(o.data), o.modified.Format(time.RFC3339))
		}
	}
	_, _ = io.WriteString(w, reply+"</ListBucketResult>")
}

func (b *bucket) multipart(w http.ResponseWriter, r *http.Request, key string, body []byte) {
	switch {
	case r.URL.Query().Has("uploads"):
		b.parts[key] = nil
		_, _ = io.WriteString(w, "<InitiateMultipartUploadResult><UploadId>1</UploadId></InitiateMultipartUploadResult>")
	case r.Method == http.MethodPut:
		b.parts[key] = append(b.parts[key], body...)
	case r.Method == http.MethodPost:
		b.objects[key] = object{b.parts[key], time.Now()}
		delete(b.parts, key)
		_, _ = io.WriteString(w, "<CompleteMultipartUploadResult><Bucket>bucket</Bucket></CompleteMultipartUploadResult>")
	default:
		delete(b.parts, key)
		w.WriteHeader(http.StatusNoContent)
	}
}

func twoReplicas(t *testing.T) (b *bucket, one, other *harness) {
	b = newBucket(t)
	return b, inBucket(t, b, store.Options{}), inBucket(t, b, store.Options{})
}

// beforeRecord has something happen between a replica's last look at a record and its write.
func (b *bucket) beforeRecord(t *testing.T, happen func() error) {
	b.edit(func() {
		b.intercept = func(w http.ResponseWriter, serve func(http.ResponseWriter)) {
			if err := happen(); err != nil {
				t.Error(err)
			}
			serve(w)
		}
	})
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
		_, err := other.admin.UpdateMetadata(t.Context(), ref("model@1"), api.MetadataPatch{Contact: new("ops")})
		return err
	})
	if p, err := one.admin.UpdateMetadata(t.Context(), ref("model@1"), api.MetadataPatch{Description: new("ranks")}); err != nil || p.Contact != "ops" || p.Description != "ranks" {
		t.Errorf("got %+v, %v", p.Metadata, err)
	}
	b.beforeRecord(t, func() error { return other.admin.DeletePackage(t.Context(), ref("model@1")) })
	_, err := one.admin.UpdateMetadata(t.Context(), ref("model@1"), api.MetadataPatch{Description: new("late")})
	fails(t, err, client.ErrNotFound, "model@1")
	one.hasFiles(0)
}

func TestLostReplyDoesNotCostAPublishedBlob(t *testing.T) {
	b := newBucket(t)
	h := inBucket(t, b, store.Options{})
	b.edit(func() {
		b.intercept = func(w http.ResponseWriter, serve func(http.ResponseWriter)) {
			serve(httptest.NewRecorder())
			refuse(w, http.StatusInternalServerError, "InternalError")
		}
	})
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
	b.objects[dir+"1~OLD.blob"] = object{modified: time.Now().Add(-25 * time.Hour)}
	b.objects[dir+"2~ARRIVING.blob"] = object{modified: time.Now().Add(-time.Hour)}
	h := inBucket(t, b, store.Options{})
	must(t, h.admin.DeleteArtifact(t.Context(), namespace, "anything"))
	if got := h.files(); !slices.Equal(got, []string{dir + "2~ARRIVING.blob"}) {
		t.Errorf("the bucket has %q", got)
	}
}

func TestStartChecksTheBucket(t *testing.T) {
	b := newBucket(t)
	for _, unconditional := range []bool{false, true} {
		b.edit(func() { b.unconditional = unconditional })
		log, logged := test.NewNullLogger()
		inBucket(t, b, store.Options{Log: log})
		if warned := len(logged.AllEntries()) > 0; warned != unconditional {
			t.Errorf("conditions are ignored: %t, and it warned: %t", unconditional, warned)
		}
	}
	b.edit(func() { b.objects["store/format-version"] = object{[]byte("2\n"), time.Now()} })
	refusesToStart(t, store.Options{S3: b.where}, `format version "2"`)
}
