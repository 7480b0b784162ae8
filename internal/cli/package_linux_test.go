package cli

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
)

// A shelf is the store of a running cluster, and a directory in which commands run.
type shelf struct {
	*testing.T
	kubeconfig, data, namespace, dir string
}

func (s *shelf) command(stdin string, args ...string) *process {
	s.Helper()
	p := command(s.T, stdin, append([]string{"package", "--kubeconfig", s.kubeconfig, "-n", s.namespace}, args...)...)
	p.cmd.Dir = s.dir
	return p
}

func (s *shelf) succeeds(args ...string) string {
	s.Helper()
	return s.command("", args...).start().exits(0).stdout.String()
}

func (s *shelf) fails(want string, args ...string) {
	s.Helper()
	inOrder(s.T, s.command("", args...).start().exits(1).stderr.String(), want)
}

func (s *shelf) write(name, content string) {
	s.Helper()
	must(s.T, os.MkdirAll(filepath.Dir(filepath.Join(s.dir, name)), 0o755))
	must(s.T, os.WriteFile(filepath.Join(s.dir, name), []byte(content), 0o755))
}

func (s *shelf) has(name, want string) {
	s.Helper()
	if got, err := os.ReadFile(filepath.Join(s.dir, name)); string(got) != want || err != nil {
		s.Errorf("%s holds %q (%v), want %q", name, got, err, want)
	}
}

func (s *shelf) stored(pattern string) []string {
	s.Helper()
	found, err := filepath.Glob(filepath.Join(s.data, "*", pattern))
	must(s.T, err)
	return found
}

func TestPackageCommands(t *testing.T) {
	t.Parallel()
	data := filepath.Join(t.TempDir(), "data")
	up := command(t, "", "up", "--allow-unconfined", "--dir", data).start().awaitOutput("\n")
	kubeconfig := submatches(t, `^export KUBECONFIG='?([^'\n]+)'?\n$`, up.stdout.String())[0]
	for namespace, test := range map[string]func(*shelf){
		"files": packagesOfFiles, "directories": packagesOfDirectories, "metadata": packageMetadata,
		"corrupt": corruptPackage, "interrupted": interruptedUpload, "usage": packageUsage,
	} {
		t.Run(namespace, func(t *testing.T) {
			test(&shelf{T: t, kubeconfig: kubeconfig, data: data, namespace: namespace, dir: t.TempDir()})
		})
	}
	up.signal(syscall.SIGINT).exits(0)
}

func packagesOfFiles(s *shelf) {
	s.write("in", "abc")
	inOrder(s.T, s.succeeds("upload", "model@1", "in"), "files/model@1 uploaded: 3 B, SHA-256 ba7816bf8f01cfea")
	s.command("piped", "upload", "model@2", "-").start().exits(0)
	s.fails("versions are immutable", "upload", "model@2", "in")
	inOrder(s.T, s.succeeds("list"), "NAME", "\nmodel", "2", "5 B")
	inOrder(s.T, s.succeeds("list-versions", "model", "-o", "name"), "files/model@2\nfiles/model@1\n")

	inOrder(s.T, s.succeeds("download", "model"), "files/model@2 downloaded to model", "verified")
	s.fails("model exists", "download", "files/model@1")
	s.has("model", "piped")
	s.succeeds("download", "files/model@1", "--force")
	s.has("model", "abc")
	if got := s.succeeds("download", "model@1", "-"); got != "abc" {
		s.Errorf("stdout is %q", got)
	}

	inOrder(s.T, s.succeeds("delete", "model", "--all-versions"), "model@1 deleted", "model@2 deleted")
	s.fails("files/model@1 does not exist", "delete", "model@1")
	if got := s.succeeds("list"); got != "" {
		s.Errorf("the listing is %q", got)
	}
}

func packagesOfDirectories(s *shelf) {
	for _, dir := range []string{"src", "elsewhere"} { // neither its name nor its times count
		s.write(dir+"/bin/run.sh", "echo hello")
		s.succeeds("upload", "code@1", dir)
	}
	s.succeeds("download", "code", "out/here")
	s.has("out/here/bin/run.sh", "echo hello")
	if info, err := os.Stat(filepath.Join(s.dir, "out/here/bin/run.sh")); err != nil || info.Mode()&0o100 == 0 {
		s.Errorf("the script cannot be run: %v, %v", info, err)
	}
	s.write("code/mine", "kept")
	s.fails("is not a plain file", "download", "code", "--force")
	s.has("code/mine", "kept")
	s.succeeds("download", "code", "code.tgz", "--raw")
	s.has("code.tgz", s.succeeds("download", "code", "-"))
}

func packageMetadata(s *shelf) {
	s.succeeds("upload", "model@1", "-", "--description", "ranks", "--contact", "ops", "-p", `tags=a,b="c"`, "-p", "draft=yes")
	inOrder(s.T, s.command("", "upload", "model@1", "-", "--contact", "other").start().exits(0).stderr.String(), "keeps its metadata")
	inOrder(s.T, s.succeeds("update-metadata", "model", "--contact", "", "-p", "stage=live", "--remove-property", "draft"), "metadata/model@1", "ranks", "stage=live")
	var p storeapi.Package
	must(s.T, json.Unmarshal([]byte(s.succeeds("get-metadata", "model@1", "-o", "json")), &p))
	if p.Description != "ranks" || p.Contact != "" || len(p.Properties) != 2 || p.Properties["tags"] != `a,b="c"` {
		s.Errorf("got %+v", p)
	}
}

func corruptPackage(s *shelf) {
	s.command("weights", "upload", "model@1", "-").start().exits(0)
	must(s.T, os.WriteFile(s.stored("namespaces/corrupt/packages/model/*.blob")[0], []byte("weighty"), 0o600))
	s.write("model", "earlier")
	s.fails("corrupt/model@1 is corrupt", "download", "model@1", "--force")
	s.fails("is corrupt", "download", "model@1", "-")
	s.has("model", "earlier")
	if left, err := os.ReadDir(s.dir); len(left) != 1 {
		s.Errorf("the directory has %v (%v)", left, err)
	}
}

func interruptedUpload(s *shelf) {
	r, w, err := os.Pipe()
	must(s.T, err)
	defer func() { _, _ = r.Close(), w.Close() }()
	p := s.command("", "upload", "model@1", "-")
	p.cmd.Stdin = r
	p.start()
	_, err = w.WriteString(strings.Repeat("x", 1<<20))
	must(s.T, err)
	eventually(s.T, "the upload arrives", func() bool { return len(s.stored("incoming/*")) == 1 })
	p.signal(syscall.SIGINT).exits(130)
	eventually(s.T, "the store drops it", func() bool { return len(s.stored("incoming/*")) == 0 })
	s.fails("does not exist", "get-metadata", "model@1")
}

func packageUsage(s *shelf) {
	for line, want := range map[string]string{
		"upload model -":              "give the upload a version",
		"upload model@1":              "usage: tiphys package upload NAME@VERSION PATH",
		"upload model@1 absent":       "absent: no such file",
		"upload Model@1 -":            `package name "Model" is not valid`,
		"upload model@../1 -":         `version "../1" is not valid`,
		"upload other/model@1 -":      "is not in namespace usage",
		"upload model@1 - -p nothing": "want name=value",
		"delete model":                "--all-versions",
		"update-metadata model@1":     "at least one of the flags",
		"unknown":                     "unknown command",
	} {
		s.fails(want, strings.Fields(line)...)
	}
}
