package executor

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
	"github.com/tiphys-io/tiphys/internal/runtime/containersync"
)

// A pod is executors that share a directory, and a working directory for their scripts.
type pod struct {
	t            *testing.T
	shared, work string
}

func newPod(t *testing.T) *pod {
	t.Parallel()
	return &pod{t: t, shared: t.TempDir(), work: t.TempDir()}
}

// start runs a script in the working directory. It may wait for the file "quit", which the test's end creates.
func (p *pod) start(name string, request execapi.Run, text string) *step {
	p.t.Helper()
	request.Peers, request.Name = p.shared, name
	request.Command = []string{"sh", "-c", `cd "$0"; ` + scriptPrelude + text, p.work}
	s := newStep(p.t, request)
	s.Cancel, s.WaitDelay = func() error { return os.WriteFile(filepath.Join(p.work, "quit"), nil, 0o644) }, 10*time.Second
	check(p.t, s.Start())
	p.t.Cleanup(func() { _ = s.Wait() })
	return s
}

func (p *pod) touch(name string) { check(p.t, os.WriteFile(filepath.Join(p.work, name), nil, 0o644)) }

func (p *pod) events() string {
	data, _ := os.ReadFile(filepath.Join(p.work, "events"))
	return strings.Join(strings.Fields(string(data)), " ")
}

func (p *pod) until(what string, holds func() bool) {
	p.t.Helper()
	if waitFor(time.Minute, holds); !holds() {
		p.t.Fatalf("waiting until %s; events: %s", what, p.events())
	}
}

func (p *pod) awaitEvent(event string) {
	p.t.Helper()
	p.until(event, func() bool { return slices.Contains(strings.Fields(p.events()), event) })
}

func (p *pod) awaitShared(name string) {
	p.t.Helper()
	p.until(name+" exists", func() bool {
		_, err := os.Lstat(filepath.Join(p.shared, name))
		return err == nil
	})
}

func (p *pod) wantEvents(want string) {
	p.t.Helper()
	if got := p.events(); got != want {
		p.t.Errorf("events %q, want %q", got, want)
	}
}

func coordinated(c execapi.Coordination) execapi.Run { return execapi.Run{Coordination: c} }

func TestMemberWaitsForAllItsDependencies(t *testing.T) {
	p := newPod(t)
	last := p.start("last", coordinated(execapi.Coordination{After: []string{"a", "b"}}), "note last")
	a := p.start("a", execapi.Run{}, "note a")
	a.end(a.Wait(), 0)
	p.awaitShared("last.lock")
	b := p.start("b", execapi.Run{}, "note b")
	b.end(b.Wait(), 0)
	last.end(last.Wait(), 0)
	p.wantEvents("a b last")
}

func TestFailureSkipsDependentsAndStopsTheRest(t *testing.T) {
	p := newPod(t)
	other := p.start("other", coordinated(execapi.Coordination{Members: []string{"a", "next"}, Grace: time.Hour}), "note other; await quit")
	next := p.start("next", coordinated(execapi.Coordination{After: []string{"a"}, Members: []string{"a", "other"}}), "note next")
	p.awaitEvent("other")
	a := p.start("a", execapi.Run{}, "exit 3")
	a.end(a.Wait(), 3)
	if _, message := next.end(next.Wait(), execapi.ExitSkipped); message != `not run, because container "a" exited with code 3` {
		t.Errorf("message %q", message)
	}
	other.end(other.Wait(), exitTerminated)
	p.wantEvents("other")
}

func TestWaitingMemberEndsOnSIGTERM(t *testing.T) {
	p := newPod(t)
	s := p.start("b", coordinated(execapi.Coordination{After: []string{"a"}}), "note b")
	p.awaitShared("b.lock")
	check(t, s.Process.Signal(syscall.SIGTERM))
	s.end(s.Wait(), exitTerminated)
	p.wantEvents("")
}

func TestRetries(t *testing.T) {
	const thirdTime = `note try; n=$(wc -l <events); echo $n; [ $n -eq 3 ] || exit 7`
	for name, tc := range map[string]struct {
		attempts, code int
		events, result string
	}{"until it succeeds": {5, 0, "try try try", "3"}, "until none is left": {2, 7, "try try", "2"}} {
		t.Run(name, func(t *testing.T) {
			p := newPod(t)
			s := p.start("a", execapi.Run{Attempts: tc.attempts, RetryDelay: time.Millisecond, Result: true}, thirdTime)
			if outputs, _ := s.end(s.Wait(), tc.code); *outputs.Result != tc.result {
				t.Errorf("result %q, want the last attempt's", *outputs.Result)
			}
			p.wantEvents(tc.events)
		})
	}
}

func TestStoppedCommandIsNotRetried(t *testing.T) {
	p := newPod(t)
	s := p.start("a", execapi.Run{Attempts: 5}, "note try; await quit")
	p.awaitEvent("try")
	check(t, s.Process.Signal(syscall.SIGTERM))
	s.end(s.Wait(), exitTerminated)
	p.wantEvents("try")
}

func TestSidecarIsStoppedWhenMainEnds(t *testing.T) {
	for name, tc := range map[string]struct {
		trap  string
		grace time.Duration
		code  int
	}{"it heeds SIGTERM": {"exit 5", time.Hour, 5}, "it does not": {"", 10 * time.Millisecond, exitKilled}} {
		t.Run(name, func(t *testing.T) {
			p := newPod(t)
			sidecar := p.start("db", coordinated(execapi.Coordination{Serves: []string{"main"}, Grace: tc.grace}), "trap '"+tc.trap+"' TERM; note ready; await quit")
			p.awaitEvent("ready")
			main := p.start("main", execapi.Run{}, "note main")
			main.end(main.Wait(), 0)
			sidecar.end(sidecar.Wait(), tc.code)
		})
	}
}

func TestSidecarOutlastsASafeShutdown(t *testing.T) {
	p := newPod(t)
	main := p.start("main", execapi.Run{}, "note main; until [ -e leave ] || [ -e quit ]; do sleep 0.05; done; note left")
	p.awaitEvent("main")
	sidecar := p.start("db", coordinated(execapi.Coordination{Serves: []string{"main"}, Outlast: true, Grace: time.Hour}),
		"trap 'note term; exit 0' TERM; trap 'note winch' WINCH; note ready; await quit")
	p.awaitEvent("ready")
	// Signals are delivered in the order of their numbers, so the second shows that the first has been dealt with.
	check(t, sidecar.Process.Signal(syscall.SIGTERM))
	check(t, sidecar.Process.Signal(syscall.SIGWINCH))
	p.awaitEvent("winch")
	p.touch("leave")
	main.end(main.Wait(), 0)
	sidecar.end(sidecar.Wait(), 0)
	p.wantEvents("main ready winch left term")
}

func TestMainReadsSharedOutputsAfterTheOtherMembers(t *testing.T) {
	p := newPod(t)
	request := coordinated(execapi.Coordination{Members: []string{"writer"}, Linger: true})
	request.Parameters = []execapi.Parameter{{Name: "out", Path: filepath.Join(p.work, "out")}}
	main := p.start("main", request, "true")
	p.awaitShared("main.exit")
	p.start("writer", coordinated(execapi.Coordination{After: []string{"main"}}), "echo late >out")
	if outputs, _ := main.end(main.Wait(), 0); outputs.Parameters["out"] != "late" {
		t.Errorf("outputs %+v", outputs)
	}
}

func TestSuddenDeathIsSeenOnlyOfOneSeenAlive(t *testing.T) {
	p := newPod(t)
	watcher, err := containersync.Join(p.shared, "wait")
	check(t, err)
	seen, unseen := p.start("seen", execapi.Run{}, "note seen; await quit"), p.start("unseen", execapi.Run{}, "note unseen; await quit")
	p.awaitEvent("seen")
	p.awaitEvent("unseen")
	if watcher.AllDone([]string{"seen"}) {
		t.Fatal("a running container has left")
	}
	for _, s := range []*step{seen, unseen} {
		check(t, s.Process.Kill())
	}
	p.until("the death is seen", func() bool { return watcher.AllDone([]string{"seen"}) })
	p.touch("quit") // for their orphans
	_, _ = seen.Wait(), unseen.Wait()
	if code, ended := watcher.Exit("seen"); code != exitKilled || !ended {
		t.Errorf("exit code %d, ended %t", code, ended)
	}
	// Where containers share no locks, this is how every running one looks.
	if watcher.AllDone([]string{"unseen"}) {
		t.Error("a free lock alone was taken for a death")
	}
	watcher.MarkStopping()
	p.until("a stopping pod gives up", func() bool { return watcher.AllDone([]string{"unseen", "unstarted"}) })
}

func TestOutputsAreCopiedOnlyIfTheAgentCannotReadThem(t *testing.T) {
	p := newPod(t)
	volume := filepath.Join(p.work, "volume")
	want := map[string]containersync.Staging{
		"volume/open": containersync.InPlace, "volume/private": containersync.Copied, "volume/private/key": containersync.Copied, "volume/link": containersync.Copied,
		"own": containersync.Copied, "volume/absent": containersync.Missing, "own/below": containersync.Missing,
		"fifo": containersync.Staging(filepath.Join(p.work, "fifo") + " is neither a regular file nor a directory"),
	}
	names, request := slices.Sorted(maps.Keys(want)), coordinated(execapi.Coordination{Reader: "wait"})
	for _, name := range names {
		output := execapi.Output{Path: filepath.Join(p.work, name)}
		if strings.HasPrefix(name, "volume/") {
			output.Mount = volume
		}
		request.Artifacts = append(request.Artifacts, output)
	}
	s := p.start("main", request, `umask 022; mkdir -p volume/open volume/private; mkfifo fifo; echo own >own
		echo key | tee volume/open/file >volume/private/key; chmod 700 volume/private; ln -s "$PWD/own" volume/link; exit 1`)
	s.end(s.Wait(), 1)

	agent, err := containersync.Join(p.shared, "wait")
	check(t, err)
	for i, name := range names {
		if got := agent.Staging(i); got != want[name] {
			t.Errorf("%s is %q, want %q", name, got, want[name])
		}
	}
	if data, err := fs.ReadFile(agent.Root().FS(), containersync.CopyName(slices.Index(names, "volume/link"), "link")); string(data) != "own\n" {
		t.Errorf("the link's copy holds %q: %v", data, err)
	}
	index := slices.Index(names, "volume/private")
	copied := containersync.CopyName(index, "private")
	info, err := fs.Stat(agent.Root().FS(), copied)
	check(t, err)
	if modes, err := agent.Modes(index); info.Mode().Perm() != 0o755 || !maps.Equal(modes, containersync.Modes{copied: 0o700}) {
		t.Errorf("the copy has mode %v, and the originals %v: %v", info.Mode(), modes, err)
	}
}

func TestInputsThatTheAgentLeftAsideArePlaced(t *testing.T) {
	p := newPod(t)
	aside := t.TempDir()
	check(t, os.WriteFile(filepath.Join(aside, "file"), []byte("new"), 0o640))
	check(t, os.Mkdir(filepath.Join(p.work, "dir"), 0o755))
	p.touch("dir/file")
	p.touch("dir/kept")
	s := p.start("main", execapi.Run{Result: true, Place: []execapi.Move{
		{From: aside, To: filepath.Join(p.work, "dir")},
		{From: filepath.Join(aside, "file"), To: filepath.Join(p.work, "a/b")},
		{From: filepath.Join(aside, "in place already"), To: filepath.Join(p.work, "untouched")},
	}}, `echo $(cat dir/file) $(cat a/b) * dir/*`)
	if outputs, _ := s.end(s.Wait(), 0); *outputs.Result != "new new a dir dir/file dir/kept" {
		t.Errorf("the command saw %q", *outputs.Result)
	}
}
