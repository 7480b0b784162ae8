package artifact

import (
	"net/http"
	"os"
	"testing"
	"time"

	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	"github.com/tiphys-io/tiphys/internal/runtime/artifact/archive"
	"github.com/tiphys-io/tiphys/internal/store"
	"github.com/tiphys-io/tiphys/internal/store/s3client"
	"github.com/tiphys-io/tiphys/internal/testing/s3test"
)

// A shelf is a bucket or the built-in store, with a way to collect from it.
type shelf struct {
	*bench
	at      func(key string) string
	collect func(storeapi.Deletion) error
}

func onEachShelf(t *testing.T, test func(*shelf)) {
	t.Run("store", func(t *testing.T) {
		b := newBench(t)
		server := b.startStore(store.Options{})
		test(&shelf{b, inStore, func(d storeapi.Deletion) error { return server.DeleteArtifact(t.Context(), b.Namespace, d) }})
	})
	t.Run("s3", func(t *testing.T) {
		s, _ := s3Shelf(t)
		test(s)
	})
	inEachCloud(t, func(c *cloud) { test(c.shelf) })
}

// bucketShelf takes the fields that locate a key in an object store.
func bucketShelf(b *bench, at func(key string) string) *shelf {
	return &shelf{b, at, func(d storeapi.Deletion) error { return b.Delete(b.Context(), &b.artifact(at("")).ArtifactLocation, d) }}
}

func s3Shelf(t *testing.T) (*shelf, *s3test.Server) {
	b := newBench(t)
	server := b.startS3()
	return bucketShelf(b, func(key string) string { return inS3(server, key, s3Keys) }), server
}

// saveAs saves with no archive. A workflow with no UID leaves no mark, as Argo's executor and other tools do.
func (s *shelf) saveAs(workflowUID, key string, content files) {
	s.Helper()
	s.WorkflowUID = workflowUID
	s.must(s.save(s.at(key)+none, content))
}

func ours(key string) storeapi.Deletion {
	return storeapi.Deletion{Key: key, Loose: true, Mark: storeapi.Mark("ours", key)}
}

func TestCollectionLeavesWhatOthersWroteInTheSameFolder(t *testing.T) {
	onEachShelf(t, func(s *shelf) {
		for _, key := range []string{"reports", "reports/"} {
			s.saveAs("", "reports/by-hand", oneFile)
			s.saveAs("ours", key, directory)
			s.saveAs("ours", "reports/another-artifact", oneFile)
			s.saveAs("theirs", "reports/a", oneFile)

			d := ours(key)
			d.UnmarkedUntil = time.Now().Add(time.Hour)
			for range 2 {
				s.must(s.collect(d))
				s.loads(s.at("reports"), files{"by-hand": "hello", "another-artifact": "hello", "a": "hello"})
			}
		}
	})
}

func TestCollectionLeavesAFileThatWasReplaced(t *testing.T) {
	onEachShelf(t, func(s *shelf) {
		for _, replacer := range []string{"theirs", ""} {
			s.saveAs("ours", "latest", oneFile)
			s.saveAs(replacer, "latest", files{".": "newer"})
			d := ours("latest")
			d.UnmarkedUntil = time.Now().Add(-time.Hour)
			s.must(s.collect(d))
			s.loads(s.at("latest")+none, files{".": "newer"})
		}
		s.saveAs("ours", "latest", files{".": noise(s3client.PartSize + 1)})
		s.must(s.collect(ours("latest")))
		s.notFound(s.loadError(s.at("latest")))
	})
}

func TestFilesWithNoMarkAreCollectedAtTheirKeyOrInAPrivateFolder(t *testing.T) {
	onEachShelf(t, func(s *shelf) {
		for key, content := range map[string]files{"file": oneFile, "wf/pod/dir": directory} {
			s.saveAs("", key, content)
			d := ours(key)
			s.must(s.collect(d))
			s.loads(s.at(key), content)

			d.UnmarkedUntil, d.Private = time.Now().Add(time.Hour), key != "file"
			s.must(s.collect(d))
			s.notFound(s.loadError(s.at(key)))
		}
	})
}

func TestIdentityThatMayOnlyDeleteCollectsAFileButNoSharedFolder(t *testing.T) {
	s, server := s3Shelf(t)
	s.saveAs("ours", "file", oneFile)
	s.saveAs("ours", "dir", files{"a": "1"})
	mayList := false
	server.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		query := r.URL.Query()
		if r.Method == http.MethodDelete || query.Has("location") || mayList && query.Has("list-type") {
			return false
		}
		s3test.Refuse(w, http.StatusForbidden, "AccessDenied")
		return true
	})
	file := ours("file")
	file.UnmarkedUntil = time.Now()
	s.must(s.collect(file))
	mayList = true
	s.fails(s.collect(ours("dir")), "s3:GetObject")
	s.same("keys", server.Keys(), []string{"dir/a"})
}

func TestNamesThatAreNotUTF8SurviveAnArchive(t *testing.T) {
	b := newBench(t)
	b.startStore(store.Options{})
	content, dir := files{"caf\xe9/men\xfa": "latin-1"}, t.TempDir()
	b.write(dir+"/out", content)
	root, err := os.OpenRoot(dir)
	b.must(err)
	defer func() { _ = root.Close() }()
	for _, fields := range []string{inStore("tar"), inStore("zip") + ", archive: {zip: {}}"} {
		b.must(b.Save(t.Context(), b.artifact(fields), archive.RootFS(root), "out", nil))
		b.loads(fields, content)
	}
}
