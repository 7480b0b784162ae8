package artifact

import (
	"context"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tiphys-io/tiphys/internal/testing/cloudtest"
)

// A cloud is a bucket in GCS or a container in Azure, reached with a key.
type cloud struct {
	*shelf
	*cloudtest.Front

	keys func() []string
}

func inEachCloud(t *testing.T, test func(*cloud)) {
	t.Run("gcs", func(t *testing.T) {
		s, server := gcsShelf(t)
		test(&cloud{s, server.Front, server.Keys})
	})
	t.Run("azure", func(t *testing.T) {
		s, server := azureShelf(t)
		test(&cloud{s, server.Front, server.Keys})
	})
}

// cloudBench fails the test, and connects to nothing, if a library wants any host but this one.
func cloudBench(t *testing.T) *bench {
	b := newBench(t)
	t.Setenv("HOME", t.TempDir()) // where gcloud keeps an identity
	b.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		if !strings.HasPrefix(address, cloudtest.Loopback+":") {
			t.Errorf("a connection to %s was wanted", address)
			return nil, net.ErrClosed
		}
		return (&net.Dialer{}).DialContext(ctx, network, address)
	}
	return b
}

func (b *bench) setenv(variables map[string]string) {
	for name, value := range variables {
		b.Setenv(name, value)
	}
}

func (b *bench) lists(fields string, want ...string) {
	b.Helper()
	keys, err := b.List(b.Context(), &b.artifact(fields).ArtifactLocation)
	b.must(err)
	b.same("the keys of "+fields, append([]string{}, keys...), append([]string{}, want...))
}

func TestListingGivesWholeKeys(t *testing.T) {
	inEachBucket(t, func(b *bench, at func(string) string) {
		b.must(b.save(at("logs")+none, files{"a": "1", "sub/b c": "2"}))
		b.must(b.save(at("other")+none, oneFile))
		b.lists(at("logs/"), "logs/a", "logs/sub/b c")
		b.lists(at("logs/sub"), "logs/sub/b c")
		b.lists(at(""), "logs/a", "logs/sub/b c", "other")
		b.fails(b.loadError(at("")), "key is empty")
		b.fails(b.save(at("")+none, directory), "key is empty")
	})
}

func TestCloudsListByTheStartOfAName(t *testing.T) {
	inEachCloud(t, func(c *cloud) {
		c.must(c.save(c.at("logs")+none, files{"2025-12": "", "2026-01": "", "2026-02": ""}))
		c.lists(c.at("logs/2026-"), "logs/2026-01", "logs/2026-02")
		c.lists(c.at("absent"))
	})
}

func TestMissingBucketIsNotAMissingInput(t *testing.T) {
	inEachCloud(t, func(c *cloud) {
		err := c.loadError(strings.Replace(c.at("k"), c.Name, "absent", 1))
		c.fails(err, map[bool]string{true: "the bucket does not exist", false: "ContainerNotFound"}[strings.HasPrefix(c.at(""), "gcs")])
	})
}

func TestCloudsOutlastPassingFaults(t *testing.T) {
	inEachCloud(t, func(c *cloud) {
		c.RetryFor = time.Second
		var seen sync.Map
		var sent atomic.Int64
		c.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
			sent.Add(max(r.ContentLength, 0))
			if _, again := seen.LoadOrStore(r.Method+r.URL.String()+r.Header.Get("Content-Range"), true); again {
				return false
			}
			_, _ = io.Copy(io.Discard, r.Body)
			if r.URL.Query().Get("alt") == "media" || r.Method == http.MethodGet && r.URL.RawQuery == "" {
				w.Header().Set("Content-Length", "100")
				_, _ = io.WriteString(w, "cut short")
			} else {
				w.WriteHeader(http.StatusServiceUnavailable)
			}
			return true
		})
		large := files{".": noise(17 << 20)}
		c.saveAs("ours", "large", large)
		if most := int64(2*len(large["."]) + 1<<20); sent.Load() > most {
			c.Errorf("%d bytes were sent, so more than the part that failed was repeated", sent.Load())
		}
		c.loads(c.at("large"), large)
		c.must(c.collect(ours("large")))
		c.same("keys", c.keys(), nil)

		c.RetryFor = 10 * time.Millisecond
		c.Intercept(func(w http.ResponseWriter, _ *http.Request) bool {
			w.WriteHeader(http.StatusTooManyRequests)
			return true
		})
		c.fails(c.loadError(c.at("k")), "gave up after")
	})
}

func TestCloudsFollowNoRedirect(t *testing.T) {
	inEachCloud(t, func(c *cloud) {
		elsewhere := c.serve(func(http.ResponseWriter, *http.Request) { c.Error("the credentials went elsewhere") })
		c.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
			http.Redirect(w, r, elsewhere, http.StatusTemporaryRedirect)
			return true
		})
		c.fails(c.loadError(c.at("k")), "redirected with 307")
	})
}

// fake-gcs-server ignores the condition on a deletion, so the front answers as both clouds would.
func TestCollectionLeavesAnObjectThatIsReplacedMeanwhile(t *testing.T) {
	inEachCloud(t, func(c *cloud) {
		c.saveAs("ours", "k", oneFile)
		c.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
			if r.Method != http.MethodDelete || r.Header.Get("If-Match") == "" && !r.URL.Query().Has("ifGenerationMatch") {
				return false
			}
			w.Header().Set("X-Ms-Error-Code", "ConditionNotMet")
			w.WriteHeader(http.StatusPreconditionFailed)
			return true
		})
		c.must(c.collect(ours("k")))
		c.same("keys", c.keys(), []string{"k"})
	})
}

func TestCloudIdentityThatMayOnlyDeleteCollectsAFileButNoSharedFolder(t *testing.T) {
	inEachCloud(t, func(c *cloud) {
		c.saveAs("ours", "file", oneFile)
		c.saveAs("ours", "dir", files{"a": "1"})
		var mayList atomic.Bool
		c.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
			if r.Method == http.MethodDelete || mayList.Load() && r.URL.Query().Has("prefix") {
				return false
			}
			w.Header().Set("X-Ms-Error-Code", "AuthorizationPermissionMismatch")
			http.Error(w, `{"error": {"message": "no", "errors": [{"reason": "forbidden"}]}}`, http.StatusForbidden)
			return true
		})
		file := ours("file")
		file.UnmarkedUntil = time.Now()
		c.must(c.collect(file))
		mayList.Store(true)
		c.fails(c.collect(ours("dir")), "takes the right to read it")
		c.same("keys", c.keys(), []string{"dir/a"})
	})
}

// hidesWhatIsQuoted has the store refuse a request by quoting its credential.
func (b *bench) hidesWhatIsQuoted(front *cloudtest.Front, fields string) {
	b.Helper()
	front.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		quote := "refused " + strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ") + r.URL.Query().Get("sig")
		w.Header().Set("X-Ms-Error-Code", quote)
		http.Error(w, quote, http.StatusBadRequest)
		return true
	})
	defer front.Intercept(nil)
	b.fails(b.loadError(fields), "refused [secret]")
}

func TestUploadThatFailsOrIsStoppedReadsNoFurther(t *testing.T) {
	inEachCloud(t, func(c *cloud) {
		const size = 256 << 20
		d, err := c.driverFor(&c.artifact(c.at("k")).ArtifactLocation)
		c.must(err)
		for _, words := range []string{"the server answered 403", "context canceled"} {
			ctx, cancel := context.WithCancel(c.Context())
			c.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
				_, _ = io.Copy(io.Discard, r.Body)
				if words == "context canceled" {
					cancel()
					<-r.Context().Done()
				}
				w.WriteHeader(http.StatusForbidden)
				return true
			})
			source := &io.LimitedReader{R: rand.NewChaCha8([32]byte{}), N: size}
			content := payload{size: -1, open: func() (io.ReadCloser, error) { return io.NopCloser(source), nil }}
			c.fails(d.(*objects).store.put(ctx, "k", content), words)
			cancel()
			if read := size - source.N; read > 32<<20 {
				c.Errorf("%d MiB were read before %q", read>>20, words)
			}
		}
		c.same("keys", c.keys(), nil)
	})
}

func TestCloudsKeepNothingOfASourceThatBreaks(t *testing.T) {
	inEachCloud(t, func(c *cloud) {
		d, err := c.driverFor(&c.artifact(c.at("k")).ArtifactLocation)
		c.must(err)
		for _, size := range []int{5, 17 << 20} {
			content := produced(func(w io.Writer) error {
				_, _ = w.Write(make([]byte, size))
				return io.ErrUnexpectedEOF
			})
			c.fails(d.(*objects).store.put(c.Context(), "k", content), "unexpected EOF")
			c.same("keys", c.keys(), nil)
		}
	})
}
