package store_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	"github.com/tiphys-io/tiphys/internal/store"
	"github.com/tiphys-io/tiphys/internal/store/client"
)

func TestAnyTextIsAKey(t *testing.T) {
	keys := []string{"A", "a", "a/b", "a/b/c", `..\..\x`, "...", "%2e%2e/%2F", "q?x=1&y#z", "line\r\nbreak", "日本語/ü ü", "x.json", "x~y.blob", strings.Repeat("n", 1024)}
	slices.Sort(keys)
	eachProvider(t, store.Options{}, func(h *harness) {
		for _, key := range keys {
			must(h, h.tryPut(key, "of "+key))
		}
		if got := h.keys(""); !slices.Equal(got, keys) {
			h.Errorf("the keys are %q", got)
		}
		for _, key := range keys {
			if got, err := h.get(key); got != "of "+key || err != nil {
				h.Errorf("%q holds %q (%v)", key, got, err)
			}
			must(h, h.deleteKey(key))
		}
		h.hasFiles(0)
	})
}

func TestPrefixesAreDirectories(t *testing.T) {
	eachProvider(t, store.Options{}, func(h *harness) {
		// The second is deeper than the store mirrors.
		for _, top := range []string{"run/", strings.Repeat("d/", 12)} {
			for _, key := range []string{"out", "out/a", "out/sub/b", "output/c"} {
				must(h, h.tryPut(top+key, key))
			}
			for _, prefix := range []string{"out", "out/"} {
				if got := h.keys(top + prefix); !slices.Equal(got, []string{top + "out/a", top + "out/sub/b"}) {
					h.Errorf("below %s are %q", top+prefix, got)
				}
			}
			_, err := h.get(top + "output")
			fails(h, err, client.ErrNotFound, "output")
			if code, reply := h.call(http.MethodDelete, namespace+"/artifacts?prefix="+top+"out/sub", ""); code != http.StatusNoContent {
				h.Errorf("deleting a directory gives %d %s", code, reply)
			}
			if got := h.keys(top); len(got) != 3 {
				h.Errorf("after one was deleted there are %q", got)
			}
			must(h, h.DeleteArtifact(h.Context(), namespace, allAt(top+"out")))
			if got := h.keys(top); !slices.Equal(got, []string{top + "output/c"}) {
				h.Errorf("after a file and its directory were deleted there are %q", got)
			}
		}
	})
}

// allAt covers the files with no mark at a key and below it.
func allAt(key string) storeapi.Deletion {
	return storeapi.Deletion{Key: key, Loose: true, UnmarkedUntil: time.Now().Add(time.Hour), Private: true}
}

func TestDeletingArtifactsSparesPackagesAndTheRest(t *testing.T) {
	h := onDisk(t, store.Options{})
	h.upload("model@1", "weights")
	must(t, h.tryPut("kept", "x"))
	for _, key := range []string{"model@1", "model", "packages", "packages/model"} {
		must(t, h.DeleteArtifact(t.Context(), namespace, allAt(key)))
	}
	for _, everything := range []string{"", "/"} {
		if code, reply := h.call(http.MethodDelete, namespace+"/artifacts?prefix="+everything, ""); code != http.StatusBadRequest {
			t.Errorf("deleting all below %q gives %d %s", everything, code, reply)
		}
		if h.DeleteArtifact(t.Context(), namespace, allAt(everything)) == nil {
			t.Errorf("the controller may delete the key %q", everything)
		}
	}
	h.hasFiles(4)
}

func TestReadersSeeAWholeArtifactWhileItIsReplaced(t *testing.T) {
	eachProvider(t, store.Options{}, func(h *harness) {
		must(h, h.tryPut("run/out", strings.Repeat("0", 9000)))
		var working sync.WaitGroup
		for worker := range 4 {
			working.Go(func() {
				for range 20 {
					if err := h.tryPut("run/out", strings.Repeat(fmt.Sprint(worker), 9000)); err != nil {
						h.Error(err)
					}
					// A reader that loses to many writers in a row is asked to try again.
					got, err := h.get("run/out")
					if err != nil {
						fails(h, err, client.ErrRetryable, "keeps being replaced")
					} else if got != strings.Repeat(got[:1], 9000) {
						h.Errorf("read a mixture of %d bytes", len(got))
					}
				}
			})
		}
		working.Wait()
		h.hasFiles(2)
	})
}

func TestDirectoryIsNotPrunedUnderAnUpload(t *testing.T) {
	h := onDisk(t, store.Options{Dir: t.TempDir()})
	var working sync.WaitGroup
	for worker := range 4 {
		working.Go(func() {
			key := fmt.Sprint("run/pod/", worker)
			for range 10 {
				if err := h.tryPut(key, "x"); err != nil {
					t.Error(err)
				}
				if err := h.deleteKey(key); err != nil {
					t.Error(err)
				}
			}
		})
	}
	working.Wait()
	h.hasFiles(0)
}
