package artifact

import (
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	"github.com/tiphys-io/tiphys/internal/store"
	"github.com/tiphys-io/tiphys/internal/store/client"
	"github.com/tiphys-io/tiphys/internal/testing/storetest"
)

func asPackage(key string) string {
	return fmt.Sprintf(`plugin: {name: packages, key: %q, configuration: "kind: package"}`, key)
}

func TestPublishingAgainSucceedsOnlyWithTheSameContent(t *testing.T) {
	b := newBench(t)
	b.startStore(store.Options{})
	for i, strategy := range []string{"", ", archive: {zip: {}}"} {
		key := fmt.Sprintf("model@%d", i)
		b.must(b.save(asPackage(key)+strategy+", path: /one", directory))
		b.must(b.save(asPackage(key)+strategy+", path: /another", directory))
		b.fails(b.save(asPackage(key)+strategy, files{"a": "other"}), "package team/"+key)
		b.loads(asPackage(key), directory)
	}
	b.loads(asPackage("model"), directory)
	b.loads(asPackage("model@0/sub/deep"), files{"d": "3"})
	b.notFound(b.loadError(asPackage("model@0/absent")))
	b.notFound(b.loadError(asPackage("model@2")))
	b.fails(b.loadError(asPackage("model@0/../..")), "leads outside")
	b.fails(b.loadError(asPackage("Model@0")), "package name")
	b.fails(b.save(asPackage("model"), oneFile), "name@version")
	b.fails(b.save(asPackage("model@3")+none, directory), "takes one file")
}

func TestPackageThatIsAFileIsTakenAsItIs(t *testing.T) {
	b := newBench(t)
	person := b.startStore(store.Options{}).Client(t, storetest.AdminToken)
	b.must(b.save(inStore("k"), directory))
	dest, err := b.load(inStore("k") + none)
	b.must(err)
	tgz := b.read(dest)

	_, err = person.PutPackage(t.Context(), storeapi.Ref{Namespace: b.Namespace, Name: "code", Version: "1"}, strings.NewReader(tgz["."]), client.Upload{})
	b.must(err)
	b.loads(asPackage("code@1"), tgz)
	b.loads(asPackage("code@1")+", archive: {tar: {}}", directory)
	b.must(b.save(asPackage("code@1"), tgz)) // what a step publishes is what a person would upload
}

func TestCorruptContentNeverArrives(t *testing.T) {
	b := newBench(t)
	s := b.startStore(store.Options{})
	content := noise(100_000)
	b.must(b.save(inStore("k")+none, files{".": content}))
	b.must(filepath.WalkDir(s.Dir, func(name string, entry fs.DirEntry, err error) error {
		if data, _ := os.ReadFile(name); err == nil && strings.Contains(string(data), content) {
			data[len(data)/2]++
			b.must(os.Chmod(name, 0o600))
			return os.WriteFile(name, data, 0o600)
		}
		return err
	}))
	b.fails(b.loadError(inStore("k")), "corrupt")
}

func TestRefusalsOfTheStoreAreNotRetried(t *testing.T) {
	b := newBench(t)
	b.startStore(store.Options{MaxSize: 1000})
	b.fails(b.save(inStore("k"), files{".": noise(5000)}), `key "k" of the built-in store`)
	b.fails(b.loadError(inStore("../k")), "is not valid")
	b.Namespace = "another"
	b.fails(b.loadError(inStore("k")), "another")
	if b.retries.Load() > 0 {
		t.Error("a refusal was retried")
	}
}

func TestTransfersOutlastAStoreThatIsAway(t *testing.T) {
	b := newBench(t)
	target, err := url.Parse(b.startStore(store.Options{}).URL)
	b.must(err)
	var requests atomic.Int32
	flaky := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if requests.Add(1)%3 != 0 {
			_, _ = io.CopyN(io.Discard, r.Body, 1000)
			panic(http.ErrAbortHandler)
		}
		httputil.NewSingleHostReverseProxy(target).ServeHTTP(w, r)
	}))
	defer flaky.Close()
	b.StoreURL = flaky.URL
	content := files{"big": noise(1 << 20)}
	for _, fields := range []string{inStore("k"), asPackage("p@1")} {
		b.must(b.save(fields, content))
		b.loads(fields, content)
	}
	if b.retries.Load() == 0 {
		t.Error("nothing was retried")
	}
}

func TestMemoryDoesNotGrowWithTheArtifact(t *testing.T) {
	const size = 96 << 20
	b := newBench(t)
	b.startStore(store.Options{})
	dir := t.TempDir()
	b.write(dir, files{"big": ""})
	b.must(os.Truncate(dir+"/big", size))
	for _, strategy := range []string{none, ", archive: {tar: {compressionLevel: 0}}", ", archive: {zip: {}}"} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		b.must(b.Save(t.Context(), b.artifact(inStore("k")+strategy), os.DirFS(dir), "big", nil))
		b.must(b.Load(t.Context(), b.artifact(inStore("k")+strategy), dir+"/copy"))
		runtime.ReadMemStats(&after)
		info, err := os.Stat(dir + "/copy")
		b.must(err)
		if allocated := after.TotalAlloc - before.TotalAlloc; allocated > size/4 || info.Size() != size {
			t.Errorf("%s: moving %d bytes of %d allocated %d, the store's share included", strategy, info.Size(), size, allocated)
		}
	}
}
