package cli

import (
	"bytes"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
)

// An author has a directory of files, and a cache that lasts from one command to the next.
type author struct {
	t          *testing.T
	dir, cache string
}

func newAuthor(t *testing.T, files map[string]string) *author {
	a := &author{t: t, dir: t.TempDir(), cache: t.TempDir()}
	for name, content := range files {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(a.dir, name)), 0o700))
		must(t, os.WriteFile(filepath.Join(a.dir, name), []byte(content), 0o600))
	}
	return a
}

func (a *author) command(args ...string) *process {
	p := command(a.t, "", append(args, "--allow-unconfined")...)
	p.cmd.Dir, p.cmd.Env = a.dir, append(p.cmd.Env, "XDG_CACHE_HOME="+a.cache)
	return p
}

func (a *author) edit(file, from, to string) {
	content, err := os.ReadFile(filepath.Join(a.dir, file))
	must(a.t, err)
	inOrder(a.t, string(content), from)
	must(a.t, os.WriteFile(filepath.Join(a.dir, file), bytes.Replace(content, []byte(from), []byte(to), 1), 0o600))
}

// kept returns the paths that match a pattern in each kept run.
func (a *author) kept(pattern string) []string {
	paths, err := filepath.Glob(filepath.Join(a.cache, "tiphys", "runs", "*", pattern))
	must(a.t, err)
	return paths
}

// mendable passes values in every way that steps can. Only the last step fails.
const mendable = `
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {generateName: mend-}
spec:
  entrypoint: main
  onExit: bye
  activeDeadlineSeconds: 600
  artifactGC: {strategy: OnWorkflowCompletion}
  volumeClaimTemplates: [{metadata: {name: hold}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}]
  templates:
  - name: main
    dag:
      tasks:
      - {name: draw, template: draw}
      - {name: post, template: post}
      - {name: ask, template: ask, depends: draw}
      - {name: stow, template: stow}
      - {name: after, template: bye, depends: stow}
      - name: last
        depends: ask && post && after
        templateRef: {name: library, template: last}
        arguments:
          parameters: [{name: all, value: "{{tasks.ask.outputs.parameters.port}} {{tasks.post.outputs.result}} {{=len(workflow.outputs.parameters.long)}}"}]
          artifacts: [{name: lot, from: "{{tasks.draw.outputs.artifacts.lot}}"}]
  - name: draw
    retryStrategy: {limit: 1}
    container:
      image: busybox
      command: [sh, -ec, 'test {{retries}} = 1; echo $(date +%N) {{workflow.uid}} | tee /mnt/hold/lot > /mnt/out/lot; head -c 9000 /dev/urandom | base64 -w0 > /mnt/out/long']
      env: [{name: TOKEN, valueFrom: {secretKeyRef: {name: token, key: token}}}, {name: A, valueFrom: {configMapKeyRef: {name: words, key: a}}}]
      volumeMounts: [{name: hold, mountPath: /mnt/hold}, {name: out, mountPath: /mnt/out}]
    volumes: [{name: out, emptyDir: {}}]
    outputs:
      parameters: [{name: long, globalName: long, valueFrom: {path: /mnt/out/long}}]
      artifacts: [{name: lot, path: /mnt/out/lot}]
  - {name: post, http: {url: "URL", method: POST}}
  - {name: ask, suspend: {}, outputs: {parameters: [{name: port, valueFrom: {supplied: {}}}]}}
  - name: stow
    memoize: {key: same, cache: {configMap: {name: memo}}}
    container: {image: busybox, command: [sh, -c, 'echo $B'], env: [{name: B, valueFrom: {configMapKeyRef: {name: words, key: b}}}]}
  - {name: bye, container: {image: busybox, command: [echo, bye]}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: words}, data: {a: oars, b: sails}}
---
{apiVersion: v1, kind: Secret, metadata: {name: token}, stringData: {token: golden-fleece}}`

const mendableLibrary = `
apiVersion: argoproj.io/v1alpha1
kind: WorkflowTemplate
metadata: {name: library}
spec:
  templates:
  - name: last
    inputs: {parameters: [{name: all}], artifacts: [{name: lot, path: /mnt/in/lot}]}
    container:
      image: busybox
      command: [sh, -ec, 'cmp /mnt/in/lot /mnt/hold/lot; echo {{inputs.parameters.all}} $(cat /mnt/in/lot); exit 3']
      volumeMounts: [{name: hold, mountPath: /mnt/hold}]`

func TestRetryRunsOnlyWhatFailedOrChanged(t *testing.T) {
	t.Parallel()
	var posts atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, "post-", posts.Add(1)) }))
	defer server.Close()
	a := newAuthor(t, map[string]string{"wf.yaml": strings.Replace(mendable, "URL", server.URL, 1), "library.yaml": mendableLibrary})

	first := a.command("run", "wf.yaml", "library.yaml", "--approve", "ask:port=Lemnos").start().exits(1)
	values := submatches(t, `last \| (Lemnos post-1 12000 .+\n)`, first.stdout.String())[0]
	inOrder(t, first.stderr.String(), a.cache, "    tiphys run wf.yaml library.yaml --approve ask:port=Lemnos --allow-unconfined --retry\n")
	objects, err := os.ReadFile(a.kept("objects.json")[0])
	must(t, err)
	if !bytes.Contains(objects, []byte(`"persistentvolumeclaims/`)) || bytes.Contains(objects, []byte(`"secrets/`)) {
		t.Errorf("want the claim and no Secret among the kept objects: %.2000s", objects)
	}

	a.edit("wf.yaml", "b: sails", "b: masts")
	out := a.command("run", "wf.yaml", "library.yaml", "--retry").start().exits(1).stdout.String()
	inOrder(t, out, "stow runs again: its definition or its inputs have changed", "stow | masts", "after runs again: it follows", "last | "+values)
	inOrder(t, out, "draw(0) Succeeded after ", ": reused", "onExit | bye", "(3 steps reused)")

	a.edit("library.yaml", "exit 3", "exit 0")
	out = a.command("run", "wf.yaml", "library.yaml", "--rerun", "after").start().exits(0).stdout.String()
	inOrder(t, out, "after runs again: --rerun names it", "last | "+values, "(4 steps reused)")
	if left := a.kept(""); len(left) > 0 || posts.Load() != 1 {
		t.Errorf("the request was sent %d times, and these are still kept: %v", posts.Load(), left)
	}
}

func TestRunEndsAtAnApprovalAndItsAdviceGoesOn(t *testing.T) {
	t.Parallel()
	a := newAuthor(t, nil)
	must(t, os.CopyFS(filepath.Join(a.dir, "etl"), os.DirFS("../../examples/etl")))
	first := a.command("run", "etl", "--scheduled-time", "2026-03-01T02:00").start().exits(1)
	inOrder(t, first.stdout.String(), "extracted the cargo of 2026-03-01")
	inOrder(t, first.stderr.String(), "waits for approval at review", "pass --approve review")

	advice := strings.Fields(submatches(t, `\n    tiphys (run .*)`, first.stderr.String())[0])
	inOrder(t, a.command(advice...).start().exits(0).stdout.String(), `loaded ["100","25","1"] into staging`, "(4 steps reused)")
}

func TestRunThatOutgrowsKeepIsNotKept(t *testing.T) {
	t.Parallel()
	a := newAuthor(t, map[string]string{"wf.yaml": manifestOf(`
  templates:
  - {name: main, steps: [[{name: make, template: make}, {name: nap, inline: {suspend: {duration: "0"}}}], [{name: ask, template: ask}]]}
  - {name: ask, suspend: {}}
  - {name: make, container: {image: busybox}, outputs: {artifacts: [{name: big, path: /big, archive: {none: {}}}]}}`),
		"big": strings.Repeat("x", 12<<10),
	})
	p := a.command("run", "wf.yaml", "--stub", "make:big=big", "--reject", "ask", "--keep", "10Ki").start().exits(1)
	inOrder(t, p.stdout.String(), "ask Failed after ", ": rejected")
	inOrder(t, p.stderr.String(), "The run is not kept: its files take ", "--keep allows 10.0 KiB", "runs every step")
	if left := a.kept(""); len(left) > 0 {
		t.Errorf("these are kept: %v", left)
	}
}

// unseen has a step that reads a volume after each kind of writer from which no edge of the status leads to it.
const unseen = `
  arguments: {parameters: [{name: word, value: old}]}
  volumeClaimTemplates: [{metadata: {name: hold}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}]
  templates:
  - name: main
    dag:
      tasks:
      - {name: attempt, template: retried}
      - {name: hook, template: idle, hooks: {exit: {template: write, arguments: {parameters: [{name: file, value: hook}]}}}}
      - {name: inner, template: inner, hooks: {exit: {template: read, arguments: {parameters: [{name: file, value: inner}]}}}}
      - {name: failure, template: fail}
      - {name: a, depends: attempt, template: read, arguments: {parameters: [{name: file, value: attempt}]}}
      - {name: b, depends: hook, template: read, arguments: {parameters: [{name: file, value: hook}]}}
      - {name: c, depends: failure.Failed, template: read, arguments: {parameters: [{name: file, value: failure}]}}
      - {name: last, depends: a && b && c && inner, template: last}
  - {name: retried, retryStrategy: {limit: 1}, steps: [[{name: w, template: write, arguments: {parameters: [{name: file, value: attempt}]}}]]}
  - {name: inner, steps: [[{name: w, template: write, arguments: {parameters: [{name: file, value: inner}]}}]]}
  - {name: idle, container: {image: busybox, command: ["true"]}}
  - name: write
    inputs: {parameters: [{name: file}]}
    container: {image: busybox, command: [sh, -c, "echo {{workflow.parameters.word}} > /mnt/hold/{{inputs.parameters.file}}"], HOLD}
  - name: fail
    inputs: {artifacts: [{name: word, path: /mnt/in/word, http: {url: "URL"}}]}
    container: {image: busybox, command: [sh, -c, "cp /mnt/in/word /mnt/hold/failure; false"], HOLD}
  - name: read
    inputs: {parameters: [{name: file}]}
    container: {image: busybox, command: [sh, -c, "cd /mnt/hold; cp {{inputs.parameters.file}} {{inputs.parameters.file}}.seen"], HOLD}
  - {name: last, container: {image: busybox, command: [sh, -c, "cd /mnt/hold; echo $(grep . *.seen); false"], HOLD}}`

func TestRetryRunsAgainWhatFollowsAChangeThatNoEdgeShows(t *testing.T) {
	t.Parallel()
	var word atomic.Value
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprintln(w, word.Load()) }))
	defer server.Close()
	spec := strings.NewReplacer("HOLD", "volumeMounts: [{name: hold, mountPath: /mnt/hold}]", "URL", server.URL).Replace(unseen)
	a := newAuthor(t, map[string]string{"wf.yaml": manifestOf(spec)})
	word.Store("old")
	inOrder(t, a.command("run", "wf.yaml").start().exits(1).stdout.String(), "attempt.seen:old failure.seen:old hook.seen:old inner.seen:old")
	word.Store("new")
	out := a.command("run", "wf.yaml", "-p", "word=new", "--retry").start().exits(1).stdout.String()
	inOrder(t, out, "attempt.seen:new failure.seen:new hook.seen:new inner.seen:new", "(1 step reused)")
	inOrder(t, a.command("run", "wf.yaml", "-p", "word=new", "--retry").start().exits(1).stdout.String(), "(7 steps reused)")
}
