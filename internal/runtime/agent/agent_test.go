package agent

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/internal/protocol/agenttask"
	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
	"github.com/tiphys-io/tiphys/internal/runtime/containersync"
	"github.com/tiphys-io/tiphys/internal/runtime/executor"
	"github.com/tiphys-io/tiphys/workflow"
)

// TestMain makes the test binary the agent or the executor when it is called by that name.
func TestMain(m *testing.M) {
	switch filepath.Base(os.Args[0]) {
	case execapi.AgentExecutable:
		os.Exit(Main(os.Args[1:]))
	case execapi.Executable:
		os.Exit(executor.Main(os.Args[1:]))
	}
	os.Exit(m.Run())
}

const password = "open-sesame"

// A pod is the directories of one, and a repository that asks for the password.
type pod struct {
	*testing.T
	shared, work, volume, inputs, access string
	url                                  string
	// users holds the user of each program, if not the test's own.
	users map[string]uint32

	mu     sync.Mutex
	stored map[string]string
}

func newPod(t *testing.T) *pod {
	t.Parallel()
	p := &pod{T: t, shared: t.TempDir(), work: t.TempDir(), volume: t.TempDir(), inputs: t.TempDir(), access: t.TempDir(), stored: map[string]string{}}
	p.must(os.MkdirAll(filepath.Dir(p.passwordFile()), 0o755))
	p.must(os.WriteFile(p.passwordFile(), []byte(password), 0o644))
	server := httptest.NewServer(p)
	t.Cleanup(server.Close)
	p.url = server.URL
	return p
}

func (p *pod) passwordFile() string { return filepath.Join(p.access, "secrets/repository/password") }

func (p *pod) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	key := strings.TrimPrefix(r.URL.Path, "/")
	_, given, _ := r.BasicAuth()
	p.mu.Lock()
	defer p.mu.Unlock()
	switch content, found := p.stored[key]; {
	case err != nil || given != password && r.Header.Get("Password") != password:
		http.Error(w, "refused", http.StatusForbidden)
	case r.Method == http.MethodPut:
		p.stored[key] = string(body)
	case !found:
		http.Error(w, "no such key", http.StatusNotFound)
	default:
		_, _ = io.WriteString(w, content)
	}
}

func (p *pod) put(key, content string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stored[key] = content
}

func (p *pod) repository() map[string]string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return maps.Clone(p.stored)
}

func (p *pod) must(err error) {
	p.Helper()
	if err != nil {
		p.Fatal(err)
	}
}

func same[T any](p *pod, what string, got, want T) {
	p.Helper()
	if got, want := fmt.Sprint(got), fmt.Sprint(want); got != want {
		p.Errorf("%s is %.500q, want %.500q", what, got, want)
	}
}

var passwordKey = &corev1.SecretKeySelector{LocalObjectReference: corev1.LocalObjectReference{Name: "repository"}, Key: "password"}

// item is stored as it is, under its name. A path on the volume is marked as one.
func (p *pod) item(name, path string) agenttask.Item {
	item := agenttask.Item{Artifact: workflow.Artifact{Name: name, Path: path, Archive: &workflow.ArchiveStrategy{None: &workflow.Empty{}}}}
	item.HTTP = &workflow.HTTPArtifact{URL: p.url + "/" + name, Auth: &workflow.HTTPAuth{BasicAuth: workflow.BasicAuth{PasswordSecret: passwordKey}}}
	if relative, ok := strings.CutPrefix(path, p.volume+"/"); ok {
		item.Volume = &agenttask.Place{Path: relative}
	}
	return item
}

func optional(item agenttask.Item) agenttask.Item {
	item.Optional = true
	return item
}

func packed(item agenttask.Item) agenttask.Item {
	item.Archive = nil
	return item
}

func (p *pod) mainLog() []agenttask.Log {
	return []agenttask.Log{{Artifact: packed(p.item("main-logs", "")).Artifact, Container: "main"}}
}

// A container is a process with a termination log.
type container struct {
	peers string
	*exec.Cmd
	pod            *pod
	terminationLog string
	log            bytes.Buffer
}

func (p *pod) launch(program string, args func(terminationLog string) []string, env []execapi.Variable) *container {
	p.Helper()
	self, err := os.Executable()
	p.must(err)
	c := &container{pod: p, terminationLog: filepath.Join(p.TempDir(), "termination-log")}
	c.Cmd = exec.CommandContext(p.Context(), self, args(c.terminationLog)...)
	c.Args[0], c.Dir, c.Stdout, c.Stderr, c.WaitDelay = program, p.work, &c.log, &c.log, 10*time.Second
	c.Env = append(os.Environ(), "VOLUME="+p.volume)
	for _, variable := range env {
		c.Env = append(c.Env, variable.Name+"="+variable.Value)
	}
	if user, other := p.users[program]; other {
		// The binary's directory is closed to others.
		c.Path, c.SysProcAttr = "/proc/self/exe", &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: user, Gid: user}}
		p.must(os.Chmod(filepath.Dir(c.terminationLog), 0o777))
	}
	p.must(c.Start())
	p.Cleanup(func() { _ = c.Wait() })
	return c
}

func (p *pod) agent(verb string, work agenttask.Task) *container {
	p.Helper()
	command := agenttask.Command{Verb: verb, Limit: execapi.MessageLimit(3), Access: p.access, Scratch: p.TempDir(), Inputs: p.inputs, Mounts: []string{p.volume}}
	if verb == agenttask.Save {
		command.Peers, command.Name, work.Await = p.shared, "wait", []string{"main"}
	}
	if verb == agenttask.Act {
		command.Peers, command.Name = p.TempDir(), "main"
	}
	env, err := work.Variables()
	p.must(err)
	c := p.launch(execapi.AgentExecutable, func(log string) []string {
		command.TerminationLog = log
		return command.Args()
	}, env)
	c.peers = command.Peers
	return c
}

// main runs a script under the executor, which hands the outputs over.
func (p *pod) main(outputs []agenttask.Item, script string) *container {
	p.Helper()
	run := execapi.Run{Limit: execapi.MaxMessage, Command: []string{"sh", "-c", script}, Coordination: execapi.Coordination{Peers: p.shared, Name: "main", KeepLog: true, Reader: "wait"}}
	for _, output := range outputs {
		staged := execapi.Output{Path: output.Path}
		if output.Volume != nil {
			staged.Mount = p.volume
		}
		run.Artifacts = append(run.Artifacts, staged)
	}
	return p.launch(execapi.Executable, func(log string) []string {
		run.TerminationLog = log
		return run.Args()
	}, nil)
}

// end waits for the container, and returns its report and its message.
func (c *container) end(wantCode int) (*execapi.Report, string) {
	p := c.pod
	p.Helper()
	if err, exit := c.Wait(), new(exec.ExitError); !errors.As(err, &exit) {
		p.must(err)
	}
	if code := c.ProcessState.ExitCode(); code != wantCode {
		p.Fatalf("exit code %d, want %d; log: %.2000s", code, wantCode, &c.log)
	}
	termination, err := os.ReadFile(c.terminationLog)
	p.must(err)
	envelope, err := execapi.Find(string(termination))
	p.must(err)
	var sealed []byte
	if envelope.Sealed() { // the courier would print it
		sealed, err = os.ReadFile(filepath.Join(c.peers, "main.report"))
		p.must(err)
	}
	outputs, err := envelope.Open(sealed)
	p.must(err)
	return outputs, execapi.Text(string(termination))
}

func (p *pod) awaitFile(path string) {
	p.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
		if _, err := os.Lstat(path); err == nil || time.Now().After(deadline) {
			p.must(err)
			return
		}
	}
}

func (p *pod) read(path ...string) string {
	p.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	p.must(err)
	return string(data)
}

// list describes each entry of a stored archive.
func (p *pod) list(key string) (entries []string) {
	p.Helper()
	plain, err := gzip.NewReader(strings.NewReader(p.repository()[key]))
	p.must(err)
	for archive := tar.NewReader(plain); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return entries
		}
		p.must(err)
		content, err := io.ReadAll(archive)
		p.must(err)
		entries = append(entries, fmt.Sprintf("%s:%o:%s%s", header.Name, header.Mode, header.Linkname, content))
	}
}

func TestLoad(t *testing.T) {
	p := newPod(t)
	p.put("a", "first")
	p.put("b", "second")
	p.agent(agenttask.Load, agenttask.Task{Inputs: []agenttask.Item{
		p.item("a", "/in/a"), optional(p.item("absent", "/in/absent")), p.item("b", p.volume+"/deep/b"),
	}}).end(0)
	same(p, "the input of its own", p.read(p.inputs, agenttask.InputName(0)), "first")
	same(p, "the input on the volume", p.read(p.volume, "deep/b"), "second")
	entries, err := os.ReadDir(p.inputs)
	p.must(err)
	same(p, "the number of files left aside", len(entries), 1)

	_, message := p.agent(agenttask.Load, agenttask.Task{Inputs: []agenttask.Item{p.item("absent", "/in")}}).end(exitFailure)
	same(p, "the message", message, "inputs.artifacts.absent: "+p.url+"/absent: not found")
}

func TestLoadStaysOnTheVolume(t *testing.T) {
	p := newPod(t)
	p.put("a", "content")
	outside := t.TempDir()
	p.must(os.Symlink(outside, filepath.Join(p.volume, "link")))
	input := p.item("a", p.volume+"/link/a")
	if _, message := p.agent(agenttask.Load, agenttask.Task{Inputs: []agenttask.Item{input}}).end(exitFailure); !strings.Contains(message, "cannot write "+input.Path) {
		t.Errorf("message %q", message)
	}
	input.Volume.Fallback = true
	p.agent(agenttask.Load, agenttask.Task{Inputs: []agenttask.Item{input}}).end(0)
	same(p, "what is left for the executor", p.read(p.inputs, agenttask.InputName(0)), "content")
	entries, err := os.ReadDir(outside)
	p.must(err)
	same(p, "the number of files outside", len(entries), 0)
}

func TestSaveAfterAFailure(t *testing.T) {
	p := newPod(t)
	outputs := []agenttask.Item{
		packed(p.item("tree", "tree")), p.item("missing", "/no/such"), optional(p.item("spare", p.volume+"/spare")), p.item("shared", p.volume+"/file"),
	}
	wait := p.agent(agenttask.Save, agenttask.Task{Outputs: outputs, Logs: p.mainLog()})
	p.main(outputs, `umask 022; mkdir -m 750 tree; printf k >tree/key; chmod 600 tree/key; printf t >tree/text; ln -s /nowhere tree/link
		printf shared >"$VOLUME/file"; echo said; echo warned >&2; exit 3`).end(3)
	saved, message := wait.end(exitFailure)
	same(p, "the message", message, "outputs.artifacts.missing: /no/such does not exist")
	same(p, "what was saved", saved.Saved, []bool{true, false, false, true, true})
	same(p, "the archive", p.list("tree"), []string{"tree/:750:", "tree/key:600:k", "tree/link:777:/nowhere", "tree/text:644:t"})
	same(p, "the file from the volume", p.repository()["shared"], "shared")
	same(p, "the log", slices.Sorted(slices.Values(strings.Fields(p.repository()["main-logs"]))), []string{"said", "warned"})
}

func TestAgentAndStepAreDifferentUsers(t *testing.T) {
	p := newPod(t)
	// Only root can give a file away, and only to users that its namespace has.
	if runtime.GOOS != "linux" || os.Chown(p.volume, 1000, 1000) != nil || os.Chown(p.inputs, 65532, 65532) != nil {
		t.Skip("needs to be root on Linux")
	}
	p.users = map[string]uint32{execapi.AgentExecutable: 65532, execapi.Executable: 1000}
	for dir, mode := range map[string]os.FileMode{filepath.Dir(p.work): 0o755, p.access: 0o755, p.volume: 0o755, p.shared: 0o777, p.work: 0o777} {
		p.must(os.Chmod(dir, mode))
	}
	p.put("in", "content")
	input := p.item("in", p.volume+"/in")
	input.Volume.Fallback = true
	p.agent(agenttask.Load, agenttask.Task{Inputs: []agenttask.Item{input}}).end(0)
	same(p, "what is left for the executor", p.read(p.inputs, agenttask.InputName(0)), "content")

	outputs := []agenttask.Item{packed(p.item("own", "own")), packed(p.item("private", p.volume+"/private")), p.item("open", p.volume+"/open")}
	wait := p.agent(agenttask.Save, agenttask.Task{Outputs: outputs, Logs: p.mainLog()})
	p.main(outputs, `umask 077; mkdir own; printf a >own/key; cd "$VOLUME"; printf b >private; printf c >open; chmod 644 open; echo said`).end(0)
	wait.end(0)
	same(p, "the archives", slices.Concat(p.list("own"), p.list("private")), []string{"own/:700:", "own/key:600:a", "private:600:b"})
	same(p, "the open file and the log", p.repository()["open"]+p.repository()["main-logs"], "csaid\n")
}

func TestSaveOutlivesAStop(t *testing.T) {
	p := newPod(t)
	outputs := []agenttask.Item{p.item("state", "state")}
	wait := p.agent(agenttask.Save, agenttask.Task{Outputs: outputs})
	main := p.main(outputs, `trap 'printf last >state; exit 143' TERM; : >ready; while [ -e ready ]; do sleep 0.05; done`)
	p.awaitFile(filepath.Join(p.work, "ready"))
	p.awaitFile(filepath.Join(p.shared, "wait.lock"))
	p.must(errors.Join(wait.Process.Signal(syscall.SIGTERM), main.Process.Signal(syscall.SIGTERM)))
	main.end(exitTerminated)
	wait.end(0)
	same(p, "the repository", p.repository(), map[string]string{"state": "last"})
}

func TestSaveFailsIfItIsStoppedBeforeTheStepStarts(t *testing.T) {
	p := newPod(t)
	wait := p.agent(agenttask.Save, agenttask.Task{Outputs: []agenttask.Item{optional(p.item("state", "state"))}})
	p.awaitFile(filepath.Join(p.shared, "wait.lock"))
	p.must(wait.Process.Signal(syscall.SIGTERM))
	_, message := wait.end(exitFailure)
	same(p, "the message", message, "stopped before main had started")
}

func TestVolumeAndLogOutliveAKilledContainer(t *testing.T) {
	p := newPod(t)
	outputs := []agenttask.Item{p.item("own", "own"), p.item("shared", p.volume+"/file")}
	wait := p.agent(agenttask.Save, agenttask.Task{Outputs: outputs, Logs: p.mainLog()})
	main := p.main(outputs, `: >own; printf shared >"$VOLUME/file"; echo said; until [ -s "`+p.shared+`/main.log" ]; do sleep 0.05; done; kill -KILL $PPID`)
	_ = main.Wait()
	p.awaitFile(filepath.Join(p.shared, "wait.lock"))
	_ = wait.Process.Signal(syscall.SIGTERM) // for when it did not see main alive
	_, message := wait.end(exitFailure)
	same(p, "the message", message, "outputs.artifacts.own: own does not exist any more: its container was killed")
	same(p, "the repository", p.repository(), map[string]string{"shared": "shared", "main-logs": "said\n"})
}

// The test stands in for a main container that writes what it likes wherever it can.
func TestLinksDoNotLeadTheAgentToItsCredentials(t *testing.T) {
	p := newPod(t)
	main, err := containersync.Join(p.shared, "main")
	p.must(err)
	link := func(target string, at ...string) {
		p.must(os.MkdirAll(filepath.Dir(filepath.Join(at...)), 0o755))
		p.must(os.Symlink(target, filepath.Join(at...)))
	}
	relative, err := filepath.Rel(p.volume, p.passwordFile())
	p.must(err)
	outputs := []agenttask.Item{
		p.item("absolute", p.volume+"/absolute"), p.item("relative", p.volume+"/relative"), p.item("parent", p.volume+"/parent/password"),
		packed(p.item("inside", p.volume+"/inside")), p.item("copy", "/copy"), p.item("state", "/state"),
	}
	link(p.passwordFile(), p.volume, "absolute")
	link(relative, p.volume, "relative")
	link(filepath.Dir(p.passwordFile()), p.volume, "parent")
	link(p.passwordFile(), p.volume, "inside/link")
	link(p.passwordFile(), p.shared, containersync.CopyName(4, "/copy"))
	link(p.passwordFile(), p.shared, containersync.LogName("main"))
	for i, staging := range []containersync.Staging{containersync.InPlace, containersync.InPlace, containersync.InPlace, containersync.InPlace, containersync.Copied, containersync.Staging(p.passwordFile())} {
		p.must(main.SetStaging(i, staging))
	}
	p.must(main.MarkDone())

	wait := p.agent(agenttask.Save, agenttask.Task{Outputs: outputs, Logs: p.mainLog()})
	saved, message := wait.end(exitFailure)
	same(p, "what was saved", saved.Saved, []bool{false, false, false, true, false, false, false})
	same(p, "the repository's keys", slices.Collect(maps.Keys(p.repository())), []string{"inside"})
	same(p, "the archive's link", p.list("inside")[1:], []string{"inside/link:777:" + p.passwordFile()})
	if strings.Contains(message+wait.log.String(), password) {
		t.Error("the password is in the agent's message or log")
	}
}

func TestHTTPStep(t *testing.T) {
	p := newPod(t)
	random, letters := rand.New(rand.NewPCG(1, 2)), make([]byte, 200<<10)
	for i := range letters {
		letters[i] = byte('a' + random.IntN(26))
	}
	request := func(method, key, body string) *workflow.HTTPRequest {
		return &workflow.HTTPRequest{Method: method, URL: p.url + "/" + key, Body: body, Headers: []workflow.HTTPHeader{
			{Name: "Password", ValueFrom: &workflow.HTTPHeaderFrom{SecretKeyRef: passwordKey}},
		}}
	}
	// The body is too long for one variable, and the result for a termination message.
	p.agent(agenttask.Act, agenttask.Task{HTTP: request(http.MethodPut, "large", string(letters))}).end(0)
	outputs, _ := p.agent(agenttask.Act, agenttask.Task{HTTP: request(http.MethodGet, "large", "")}).end(0)
	same(p, "the result", *outputs.Result, string(letters))

	outputs, message := p.agent(agenttask.Act, agenttask.Task{HTTP: request(http.MethodGet, "absent", ""), Logs: p.mainLog()}).end(exitFailure)
	same(p, "the result of a failure", strings.TrimSpace(*outputs.Result), "no such key")
	same(p, "what was saved", outputs.Saved, []bool{true})
	if !strings.Contains(message, "404") || !strings.Contains(p.repository()["main-logs"], message) {
		t.Errorf("message %q, archived log %q", message, p.repository()["main-logs"])
	}
}

func TestBadCommandLinesAreRefused(t *testing.T) {
	for want, args := range map[string]string{
		"no command": "", `unknown command "fetch"`: "fetch", "--scratch": "act --termination-log=x",
		"--inputs": "load --termination-log=x --scratch=y", "--peers": "save --termination-log=x --scratch=y",
	} {
		if _, err := agenttask.ParseCommand(strings.Fields(args)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: error %v, want one with %q", args, err, want)
		}
	}
}
