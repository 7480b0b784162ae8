package cli

import (
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/internal/testing/s3test"
	"github.com/tiphys-io/tiphys/workflow"
)

// holds checks all the files in a directory, given as NAME=CONTENT, and that only their owner may change them.
func (s *site) holds(dir string, want ...string) {
	s.Helper()
	var got []string
	must(s.T, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		must(s.T, err)
		info, err := entry.Info()
		if must(s.T, err); info.Mode()&0o022 != 0 {
			s.Errorf("%s has the mode %v", name, info.Mode())
		}
		if !entry.IsDir() {
			content, err := os.ReadFile(filepath.Join(dir, name))
			must(s.T, err)
			got = append(got, name+"="+strings.TrimSpace(string(content)))
		}
		return nil
	}))
	if !slices.Equal(got, want) {
		s.Errorf("the directory holds %q, want %q", got, want)
	}
}

func copyArtifacts(s *site) {
	scratch := s.TempDir() // A confined step has to make its own.
	s.create("name: wf", strings.ReplaceAll(`
  templates:
  - {name: main, steps: [[{name: make, template: make, withItems: [../../up]}]]}
  - name: make
    container: {image: busybox, command: [sh, -c, "mkdir -p DIR/sub; echo a >DIR/a; echo b >DIR/sub/b; chmod -R a+w DIR"]}
    outputs: {artifacts: [{name: packed, path: DIR}, {name: loose, path: DIR, archive: {none: {}}}, {name: one, path: DIR/a}]}`,
		"DIR", scratch+"/made"))
	s.await("wf", workflow.Succeeded)
	inOrder(s.T, s.succeeds("get", "wf"), "artifact packed wf/", "artifact one ", "tiphys cp -n "+s.namespace+" wf\n")
	s.succeeds("delete", "wf")

	out := filepath.Join(s.TempDir(), "out")
	inOrder(s.T, s.succeeds("cp", "wf", out), "make(0)/packed downloaded: ", "make(0)/one downloaded: ")
	all := []string{"make(0)/loose/a=a", "make(0)/loose/sub/b=b", "make(0)/one=a", "make(0)/packed/a=a", "make(0)/packed/sub/b=b"}
	s.holds(out, all...)

	must(s.T, os.WriteFile(filepath.Join(out, "make(0)", "one"), []byte("mine"), 0o600))
	inOrder(s.T, s.fails("cp", "wf", "make", out, "--artifact", "one"), "one exists", "--force")
	s.holds(out, slices.Replace(slices.Clone(all), 2, 3, "make(0)/one=mine")...)
	s.succeeds("cp", "wf", "make", out, "--force")
	s.holds(out, all...)

	inOrder(s.T, s.fails("cp", "wf", "mak"), `did you mean "make"?`, "write ./mak")
	inOrder(s.T, s.fails("cp", "wf", out, "--artifact", "two"), "there are loose, one, packed")
}

// A cache hit has none of the loop's nodes, so its gathered output is all that there is to download.
func copyGathered(s *site) {
	spec := strings.ReplaceAll(`
  templates:
  - name: main
    memoize: {key: k, cache: {configMap: {name: cache}}}
    steps: [[{name: make, template: make, withItems: [a, b]}]]
    outputs: {artifacts: [{name: all, from: "{{steps.make.outputs.artifacts.part}}"}]}
  - name: make
    container: {image: busybox, command: [sh, -c, "mkdir -p DIR; echo made >DIR/{{pod.name}}"]}
    outputs: {artifacts: [{name: part, path: "DIR/{{pod.name}}"}]}`, "DIR", s.TempDir()+"/made")
	for _, name := range []string{"first", "second"} {
		s.create("name: "+name, spec)
		s.await(name, workflow.Succeeded)
	}
	inOrder(s.T, s.succeeds("get", "second"), "artifact all (2 gathered)")
	out := filepath.Join(s.TempDir(), "out")
	s.succeeds("cp", "first", out)
	s.succeeds("cp", "second", out)
	s.holds(out, "all/0=made", "all/1=made", "make(0)/part=made", "make(1)/part=made")
}

// The log is longer than what the history keeps of it, so its beginning can only come from the bucket.
func filesInABucket(s *site) {
	bucket := s3test.Start(s, false)
	keys := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "keys"}, StringData: map[string]string{"id": s3test.AccessKey, "secret": "hidden"}}
	_, err := s.core.Secrets(s.namespace).Create(s.Context(), keys, metav1.CreateOptions{})
	must(s.T, err)
	s.create("name: wf", fmt.Sprintf(`
  podGC: {strategy: OnPodCompletion, deleteDelayDuration: 0s}
  templates:
  - name: main
    archiveLocation:
      archiveLogs: true
      s3: {endpoint: %q, bucket: %s, key: run, insecure: true, accessKeySecret: {name: keys, key: id}, secretKeySecret: {name: keys, key: secret}}
    container: {image: busybox, command: [sh, -c, "echo first; yes $(printf %%01000d 0) | head -n 1500; echo last"]}`,
		bucket.Endpoint(), s3test.Bucket))
	s.await("wf", workflow.Succeeded)
	s.awaitNoPods("wf")
	inOrder(s.T, s.succeeds("logs", "wf"), "first\n", "last\n")
	out := s.TempDir()
	s.succeeds("cp", "wf", out)
	if !exists(s.T, filepath.Join(out, "main-logs")) {
		s.Error("cp has left out the log")
	}

	bucket.Intercept(func(w http.ResponseWriter, _ *http.Request) bool {
		s3test.Refuse(w, http.StatusForbidden, "AccessDenied")
		return true
	})
	inOrder(s.T, s.fails("cp", "wf", out, "--force"), "artifact main-logs", "the test server says no")
	p := s.start("logs", "wf").exits(0)
	inOrder(s.T, p.stdout.String(), "last\n")
	inOrder(s.T, p.stderr.String(), "the history has only the end")
}
