package artifact

import (
	"crypto/x509"
	"errors"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"

	"github.com/tiphys-io/tiphys/internal/protocol/artifactcreds"
	"github.com/tiphys-io/tiphys/workflow"
)

var ambient = regexp.MustCompile(`(?i)^(AWS|AZURE|GOOGLE|STORAGE_EMULATOR|SSH|GIT)_|_PROXY$`)

// trusted stands in for the system's roots.
var trusted = x509.NewCertPool()

// TestMain hides the machine's identities and proxies, and switches off the sources of
// credentials that need no setting. A test that wants a source points it at a server of its own.
func TestMain(m *testing.M) {
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		if ambient.MatchString(name) {
			_ = os.Unsetenv(name)
		}
	}
	for name, value := range map[string]string{
		"AWS_EC2_METADATA_DISABLED": "true", "AWS_CONFIG_FILE": os.DevNull, "AWS_SHARED_CREDENTIALS_FILE": os.DevNull,
		"GCE_METADATA_HOST": "127.0.0.1:1", gcsEndpointVariable: "http://127.0.0.1:1", "AZURE_TOKEN_CREDENTIALS": "WorkloadIdentityCredential",
		"GODEBUG":         "x509usefallbackroots=1",
		"SSH_KNOWN_HOSTS": os.DevNull, "GIT_CONFIG_GLOBAL": os.DevNull, "GIT_CONFIG_NOSYSTEM": "1",
	} {
		if err := os.Setenv(name, value); err != nil {
			panic(err)
		}
	}
	x509.SetFallbackRoots(trusted)
	os.Exit(m.Run())
}

// files maps names to contents. The name "." makes it a single file.
type files map[string]string

// A bench is a test with a mover.
type bench struct {
	*testing.T
	*Mover

	// secrets are the keys of the Secret "s".
	secrets map[string]string
	retries atomic.Int32
}

func newBench(t *testing.T) *bench {
	b := &bench{T: t, secrets: map[string]string{}}
	b.Mover = &Mover{
		Namespace: "team", Scratch: t.TempDir(), RetryFor: 50 * time.Millisecond,
		Warn: func(error) { b.retries.Add(1) },
		Secret: func(name, key string) ([]byte, error) {
			if value, ok := b.secrets[key]; ok && name == "s" {
				return []byte(value), nil
			}
			return nil, artifactcreds.ErrNoSecret
		},
	}
	return b
}

func (b *bench) must(err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

// fails checks an error's words, and that `optional` would not excuse it.
func (b *bench) fails(err error, words string) {
	b.Helper()
	if err == nil || !strings.Contains(err.Error(), words) || errors.Is(err, ErrNotFound) {
		b.Errorf("got the error %v, want one with %q", err, words)
	}
}

func (b *bench) notFound(err error) {
	b.Helper()
	if !errors.Is(err, ErrNotFound) {
		b.Errorf("got the error %v, want ErrNotFound", err)
	}
}

// artifact takes fields in YAML's flow style, without the braces. Each secret(KEY) selects a key of the Secret "s".
func (b *bench) artifact(fields string) *workflow.Artifact {
	b.Helper()
	a := &workflow.Artifact{Name: "a"}
	fields = strings.NewReplacer("secret(", "{name: s, key: ", ")", "}").Replace(fields)
	b.must(yaml.UnmarshalStrict([]byte("{"+fields+"}"), a))
	return a
}

func (b *bench) write(root string, content files) {
	b.Helper()
	for name, data := range content {
		name = filepath.Join(root, name)
		b.must(os.MkdirAll(filepath.Dir(name), 0o755))
		b.must(os.WriteFile(name, []byte(data), 0o644))
	}
}

func (b *bench) read(root string) files {
	b.Helper()
	found := files{}
	b.must(filepath.WalkDir(root, func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.Name() == ".git" && entry.IsDir() {
			return fs.SkipDir
		}
		if entry.Type().IsRegular() && entry.Name() != ".git" {
			data, err := os.ReadFile(name)
			relative, _ := filepath.Rel(root, name)
			found[relative] = string(data)
			return err
		}
		return nil
	}))
	return found
}

func (b *bench) save(fields string, content files) error {
	b.Helper()
	dir := b.TempDir()
	b.write(dir+"/out", content)
	return b.Save(b.Context(), b.artifact(fields), os.DirFS(dir), "out", nil)
}

// load also checks that nothing is left beside the artifact, nor anything at all after a failure.
func (b *bench) load(fields string) (dest string, err error) {
	b.Helper()
	dir := b.TempDir()
	err = b.Load(b.Context(), b.artifact(fields), dir+"/in")
	if entries, _ := os.ReadDir(dir); err != nil && len(entries) > 0 || err == nil && len(entries) != 1 {
		b.Errorf("loading left %v, with the error %v", entries, err)
	}
	return dir + "/in", err
}

func (b *bench) loadError(fields string) error {
	b.Helper()
	_, err := b.load(fields)
	return err
}

func (b *bench) loads(fields string, want files) (dest string) {
	b.Helper()
	dest, err := b.load(fields)
	b.must(err)
	b.holds(dest, want)
	return dest
}

func (b *bench) holds(root string, want files) {
	b.Helper()
	if got := b.read(root); !maps.Equal(got, want) {
		b.Errorf("got the files %.60q, want %.60q", got, want)
	}
}

func (b *bench) same(what string, got, want []string) {
	b.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		b.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// noise does not compress.
func noise(size int) string {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return string(data)
}

var (
	oneFile   = files{".": "hello"}
	directory = files{"a": "1", "empty": "", "sub/b c+%é?#": "2", "sub/deep/d": "3", "z": "4"}
)
