package artifact

import (
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tiphys-io/tiphys/internal/protocol/gathered"
	"github.com/tiphys-io/tiphys/internal/store"
)

func (b *bench) entry(fields string) *gathered.Entry {
	a := b.artifact(fields)
	return &gathered.Entry{ArtifactLocation: a.ArtifactLocation, Archive: a.Archive, Optional: a.Optional, SubPath: a.SubPath}
}

func (b *bench) saved(fields string, content files) *gathered.Entry {
	b.Helper()
	b.must(b.save(fields, content))
	return b.entry(fields)
}

func loopOf(items ...*gathered.Entry) *gathered.Entry { return &gathered.Entry{Items: items} }

// listing returns the fields that locate an entry.
func (b *bench) listing(root *gathered.Entry) string {
	l, err := root.Pack()
	b.must(err)
	return fmt.Sprintf("plugin: {name: %s, key: k, configuration: %s}", l.Plugin.Name, l.Plugin.Configuration)
}

func TestGatheredEntriesArriveUnderTheirIndexes(t *testing.T) {
	test := func(b *bench, at func(string) string) {
		two := files{"a": "1", "sub/b": "2"}
		dest := b.loads(b.listing(loopOf(
			b.saved(at("tar-file"), files{".": "tar"}), nil, b.saved(at("tar-directory"), two),
			b.saved(at("zip")+", archive: {zip: {}}", two), b.saved(at("file")+none, files{".": "plain"}), b.saved(at("directory")+none, two),
			loopOf(nil, b.entry(at("tar-file"))), loopOf(),
		)), files{
			"0": "tar", "2/a": "1", "2/sub/b": "2", "3/a": "1", "3/sub/b": "2", "4": "plain", "5/a": "1", "5/sub/b": "2", "6/1": "tar",
		})
		if !isDirectory(dest + "/7") {
			b.Errorf("a loop with no items is no directory")
		}
		b.loads(b.listing(b.entry(at("tar-directory")+", subPath: sub/b")), files{".": "2"})
		b.notFound(b.loadError(b.listing(b.entry(at("tar-directory") + ", subPath: absent"))))
	}
	inEachBucket(t, test)
	t.Run("plugin", func(t *testing.T) {
		b := newBench(t)
		b.withPlugin()
		test(b, onDiskPlugin)
	})
}

func TestALostEntryFailsEvenAnOptionalInput(t *testing.T) {
	b := newBench(t)
	b.startStore(store.Options{})
	first := b.saved(asPackage("first@1"), oneFile)
	b.fails(b.loadError(b.listing(loopOf(first, b.entry(inStore("lost"))))+", optional: true"), `"1": key "lost" of the built-in store: not found`)

	b.fails(b.loadError(b.listing(loopOf(first, b.entry(inStore("empty")+none)))), "may be an empty directory")
	second := b.saved(asPackage("second@1"), files{".": "two"})
	b.loads(b.listing(loopOf(first, b.entry(inStore("empty")+none+", optional: true"), second))+", mode: 0600", files{"0": "hello", "2": "two"})
}

func TestTheModeOfAGatheredInputIsThatOfEachEntry(t *testing.T) {
	b := newBench(t)
	b.startStore(store.Options{})
	dest, err := b.load(b.listing(loopOf(loopOf(b.saved(inStore("k"), oneFile)))) + ", mode: 0640")
	b.must(err)
	for name, want := range map[string]fs.FileMode{"": 0o750, "/0": 0o750, "/0/0": 0o640} {
		info, err := os.Stat(dest + name)
		if b.must(err); info.Mode().Perm() != want {
			t.Errorf("%q has the mode %v, want %v", name, info.Mode(), want)
		}
	}
}

func TestEntriesAreFetchedTogetherOverAFewConnections(t *testing.T) {
	const items = 200
	b := newBench(t)
	b.startS3() // for its keys
	var mu sync.Mutex
	var arrived atomic.Int32
	connections, together := sets.New[string](), make(chan struct{})
	address := b.serve(func(w http.ResponseWriter, r *http.Request) {
		if arrived.Add(1) == entriesAtOnce {
			close(together)
		}
		select { // no request is answered until so many are on their way
		case <-together:
		case <-time.After(time.Minute):
			http.Error(w, "alone", http.StatusForbidden)
		}
		mu.Lock()
		defer mu.Unlock()
		connections.Insert(r.RemoteAddr)
		w.Header().Set("Last-Modified", time.Now().UTC().Format(http.TimeFormat))
		_, _ = io.WriteString(w, path.Base(r.URL.Path))
	})
	root, want := loopOf(), files{}
	for i := range items {
		key := strconv.Itoa(i)
		fields := fmt.Sprintf("s3: {endpoint: %q, bucket: bucket, region: r, key: %q, %s}", strings.TrimPrefix(address, "http://"), key, s3Keys)
		root.Items, want[key] = append(root.Items, b.entry(fields)), key
	}
	b.loads(b.listing(root), want)
	if len(connections) > 2*entriesAtOnce {
		t.Errorf("%d entries took %d connections", items, len(connections))
	}
}
