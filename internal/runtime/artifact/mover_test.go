package artifact

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tiphys-io/tiphys/internal/store"
	"github.com/tiphys-io/tiphys/internal/testing/s3test"
	"github.com/tiphys-io/tiphys/internal/testing/storetest"
)

func (b *bench) startStore(options store.Options) *storetest.Store {
	s := storetest.Start(b.T, options)
	b.StoreURL, b.StoreCA, b.StoreTokenFile = s.URL, s.CA, s.TokenFile(b.T, b.Namespace)
	return s
}

func inStore(key string) string { return fmt.Sprintf("plugin: {name: packages, key: %q}", key) }

// inEachBucket gives a test the fields that locate a key.
func inEachBucket(t *testing.T, test func(b *bench, at func(key string) string)) {
	t.Run("store", func(t *testing.T) {
		b := newBench(t)
		b.startStore(store.Options{})
		test(b, inStore)
	})
	t.Run("s3", func(t *testing.T) {
		b := newBench(t)
		server := b.startS3()
		test(b, func(key string) string { return inS3(server, key, s3Keys) })
	})
	inEachCloud(t, func(c *cloud) { test(c.bench, c.at) })
}

const none = ", archive: {none: {}}"

func TestFilesAndDirectoriesArriveAsTheyLeft(t *testing.T) {
	inEachBucket(t, func(b *bench, at func(string) string) {
		for i, strategy := range []string{"", ", archive: {tar: {compressionLevel: 0}}", ", archive: {zip: {}}", none} {
			for j, content := range []files{oneFile, {".": ""}, directory, {"only": "one"}} {
				fields := at(fmt.Sprintf("wf/%d %d+é", i, j)) + strategy
				b.must(b.save(fields, content))
				b.loads(fields, content)
			}
		}
	})
}

func TestInputIsUnpackedOnlyIfItIsATgzOrSaysSo(t *testing.T) {
	inEachBucket(t, func(b *bench, at func(string) string) {
		b.must(b.save(at("tgz")+", archive: {tar: {compressionLevel: 9}}", directory))
		b.must(b.save(at("zip")+", archive: {zip: {}}", directory))
		b.must(b.save(at("text")+none, files{".": strings.Repeat("text", 200)}))
		b.loads(at("tgz"), directory)
		for fields, magic := range map[string]string{at("tgz") + none: "\x1f\x8b", at("zip"): "PK"} {
			dest, err := b.load(fields)
			b.must(err)
			if !strings.HasPrefix(b.read(dest)["."], magic) {
				b.Errorf("%s was not kept as it is", fields)
			}
		}
		b.fails(b.loadError(at("text")+", archive: {tar: {}}"), "unpacking it as a tar archive")
		b.fails(b.loadError(at("text")+", archive: {zip: {}}"), "unpacking it as a zip archive")
	})
}

func TestDirectoryWithoutArchiveIsAPrefix(t *testing.T) {
	inEachBucket(t, func(b *bench, at func(string) string) {
		dir := b.TempDir()
		b.write(dir, directory)
		b.must(os.Symlink("/nowhere", dir+"/dangling"))
		b.must(syscall.Mkfifo(dir+"/pipe", 0o600))
		b.must(b.Save(b.Context(), b.artifact(at("wf/parts/")+none), os.DirFS(dir), ".", nil))
		b.must(b.save(at("wf/parts-2")+none, oneFile))

		b.loads(at("wf/parts"), directory)
		b.loads(at("wf/parts/sub/deep/d"), files{".": "3"})
		b.loads(at("wf/parts/sub/deep/"), files{"d": "3"})
		b.notFound(b.loadError(at("wf/part")))
	})
}

func TestBadOutputsFailByName(t *testing.T) {
	inEachBucket(t, func(b *bench, at func(string) string) {
		if !strings.HasPrefix(at(""), "gcs") { // where the key is cleaned
			b.fails(b.save(at("dir/"), oneFile), "ends in a slash")
		}
		b.fails(b.save(at("k")+", archive: {tar: {compressionLevel: 12}}", oneFile), "compressionLevel 12")
		dir := b.TempDir()
		b.must(syscall.Mkfifo(dir+"/pipe", 0o600))
		b.fails(b.Save(b.Context(), b.artifact(at("k")), os.DirFS(dir), "pipe", nil), "not a regular file")
		b.notFound(b.Save(b.Context(), b.artifact(at("k")), os.DirFS(dir), "absent", nil))

		b.write(dir, directory)
		b.fails(b.Save(b.Context(), b.artifact(at("k")), lacking{os.DirFS(dir), "z"}, ".", nil), "open z")
		b.notFound(b.loadError(at("k")))
		if b.retries.Load() > 0 {
			b.Error("one of them was retried")
		}
	})
}

// lacking lists a file that is gone by the time that it is opened.
type lacking struct {
	fs.FS

	name string
}

func (l lacking) Open(name string) (fs.File, error) {
	if name == l.name {
		return nil, &fs.PathError{Op: "open", Path: name, Err: fs.ErrNotExist}
	}
	return l.FS.Open(name)
}

func TestModeAppliesToTheTopOrToAllButLinks(t *testing.T) {
	b := newBench(t)
	b.startStore(store.Options{})
	dir, outside := b.TempDir(), b.TempDir()
	b.write(dir, directory)
	b.write(outside, files{"f": ""})
	b.must(os.Symlink(outside+"/f", dir+"/link"))
	b.must(b.Save(b.Context(), b.artifact(inStore("k")), os.DirFS(dir), ".", nil))
	top := b.loads(inStore("k")+", mode: 0700", directory)
	all := b.loads(inStore("k")+", mode: 0770, recurseMode: true", directory)
	raw := b.loads("raw: {data: hello}, mode: 0555", oneFile)
	for name, want := range map[string]fs.FileMode{top: 0o700, top + "/a": 0o644, all: 0o770, all + "/sub/deep/d": 0o770, outside + "/f": 0o644, raw: 0o555} {
		if info, err := os.Stat(name); err != nil || info.Mode().Perm() != want {
			t.Errorf("%s: got %v (%v), want the mode %v", name, info, err, want)
		}
	}
}

func TestInputMergesIntoWhatIsThere(t *testing.T) {
	b := newBench(t)
	b.startStore(store.Options{})
	b.must(b.save(inStore("k"), files{"a": "new", "sub/b": "new", "link/c": "new"}))
	dest, outside := b.TempDir(), b.TempDir()
	b.write(dest, files{"a": "old", "sub/kept": "old"})
	b.must(os.Symlink(outside, dest+"/link"))
	b.must(b.Load(b.Context(), b.artifact(inStore("k")), dest))
	b.must(b.Load(b.Context(), b.artifact("raw: {data: newer}"), dest+"/a"))
	b.fails(b.Load(b.Context(), b.artifact("raw: {data: x}"), dest+"/sub"), "a file cannot take the place of the directory")
	b.holds(dest, files{"a": "newer", "sub/b": "new", "sub/kept": "old", "link/c": "new"})
	b.holds(outside, files{})
}

func TestUnusableLocationsFailByName(t *testing.T) {
	b := newBench(t)
	for fields, words := range map[string]string{
		"":                              "no location",
		"oss: {bucket: b}":              "kind oss",
		"gcs: {key: k}":                 "gcs needs a bucket",
		"azure: {}":                     "azure needs an endpoint and a container",
		"plugin: {name: other, key: k}": `plugin "other"`,
		inStore("k"):                    "no built-in store",
		"s3: {key: k}":                  "an endpoint and a bucket",
		"http: {url: 'file:///etc'}":    "http.url",
		"git: {repo: /a/local/path}":    "git.repo",
	} {
		b.fails(b.loadError(fields), words)
	}
	b.fails(b.save("raw: {data: x}", oneFile), "inputs only")
}

func TestWaitingForARetryEndsWithTheContext(t *testing.T) {
	b := newBench(t)
	server := b.startS3()
	server.Intercept(refusing(503, "SlowDown"))
	ctx, cancel := context.WithCancel(t.Context())
	b.RetryFor, b.Warn = 1000*time.Hour, func(error) { cancel() }
	b.fails(b.Load(ctx, b.artifact(inS3(server, "k", s3Keys)), t.TempDir()+"/in"), "context canceled, after: SlowDown")
}

func (b *bench) startS3() *s3test.Server {
	b.secrets["id"], b.secrets["key"] = s3test.AccessKey+"\n", "secret"
	return s3test.Start(b.T, false)
}

func TestInputsHaveArgosModes(t *testing.T) {
	b := newBench(t)
	b.startStore(store.Options{})
	dir := b.TempDir()
	b.write(dir+"/out", files{"private/a": "1"})
	b.must(os.Chmod(dir+"/out/private", 0o700))
	b.must(b.Save(b.Context(), b.artifact(inStore("tar")), os.DirFS(dir), "out", nil))
	b.must(b.save(inStore("file")+none, oneFile))
	for _, c := range []struct {
		fields, name string
		want         fs.FileMode
	}{
		{inStore("tar"), "private", 0o755}, {inStore("file"), "", 0o644},
		{"raw: {data: x}", "", 0o666}, {"raw: {data: x}, mode: 0400", "", 0o400},
	} {
		dest, err := b.load(c.fields)
		b.must(err)
		info, err := os.Stat(filepath.Join(dest, c.name))
		b.must(err)
		if got := info.Mode().Perm(); got != c.want {
			t.Errorf("%s: the mode is %o, want %o", c.fields, got, c.want)
		}
	}
}
