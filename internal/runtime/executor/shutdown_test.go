package executor

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
)

// Scripts note what happens in the file "events", and wait for files that the test creates.
const (
	scriptPrelude = `note() { echo "$1" >>events; }; await() { until [ -e "$1" ]; do sleep 0.05; done; }; `
	// server needs leave to exit after SIGTERM, and exits by itself on "quit".
	server = `trap 'note term; await leave; echo result; exit 0' TERM; trap 'note hup' HUP; echo $$ >pid; note ready; await quit`
)

func script(text string) []string { return shell(scriptPrelude + text) }

// A safeStep shuts down safely.
type safeStep struct {
	*step
	controlDir string
}

func newSafeStep(t *testing.T, command, shutdownCommand []string) *safeStep {
	t.Helper()
	t.Parallel()
	// The path is longer than a Unix socket's may be.
	dir := filepath.Join(t.TempDir(), strings.Repeat("d", 200))
	check(t, os.Mkdir(dir, 0o777))
	s := &safeStep{newStep(t, execapi.Run{Result: true, Control: dir, Command: command, ShutdownCommand: shutdownCommand}), dir}
	// A test that fails early must leave no script running.
	s.Cancel = func() error {
		_, err := controlDir(dir).request(killRequest)
		return err
	}
	s.WaitDelay = 10 * time.Second
	t.Cleanup(func() { _ = s.Wait() })
	return s
}

func startServer(t *testing.T, shutdownCommand []string) *safeStep {
	t.Helper()
	s := newSafeStep(t, script(server), shutdownCommand)
	check(t, s.Start())
	s.awaitEvents("ready")
	return s
}

func (s *safeStep) requestShutdown(kill bool) string {
	s.t.Helper()
	request := execapi.ShutdownRequest{Control: s.controlDir, Kill: kill}
	output, err := executor(s.t, request.Args()...).CombinedOutput()
	if err != nil {
		s.t.Fatalf("drain: %v: %s", err, output)
	}
	return strings.TrimSuffix(string(output), "\n")
}

func (s *safeStep) await(want string, observe func() string) {
	s.t.Helper()
	var got string
	waitFor(time.Minute, func() bool {
		got = observe()
		return got == want
	})
	if got != want {
		s.t.Fatalf("got %q, want %q", got, want)
	}
}

func (s *safeStep) awaitState(want string) {
	s.t.Helper()
	s.await(want, func() string { return s.requestShutdown(false) })
}

func (s *safeStep) awaitEvents(want string) {
	s.t.Helper()
	s.await(want, func() string { return s.read("events") })
}

// awaitGone waits for the end of the process whose ID is in a file.
func (s *safeStep) awaitGone(file string) {
	s.t.Helper()
	pid, err := strconv.Atoi(s.read(file))
	check(s.t, err)
	s.await("true", func() string { return strconv.FormatBool(errors.Is(syscall.Kill(pid, 0), syscall.ESRCH)) })
}

func (s *safeStep) read(name string) string {
	data, _ := os.ReadFile(filepath.Join(s.Dir, name)) // it may not be there yet
	return strings.Join(strings.Fields(string(data)), " ")
}

func (s *safeStep) create(name string) {
	s.t.Helper()
	check(s.t, os.WriteFile(filepath.Join(s.Dir, name), nil, 0o644))
}

func TestSlowShutdownRunsOnceAndInOrder(t *testing.T) {
	s := startServer(t, script(`note command; echo handing over; await proceed; note done`))
	s.awaitState(stateCommand)
	s.awaitEvents("ready command")
	check(t, s.Process.Signal(syscall.SIGTERM))
	check(t, s.Process.Signal(syscall.SIGHUP))
	s.awaitEvents("ready command hup")

	s.create("proceed")
	s.awaitState(stateTerminated)
	s.awaitEvents("ready command hup done term")
	check(t, s.Process.Signal(syscall.SIGTERM))
	s.awaitState(stateTerminated)
	s.create("leave")

	outputs, message := s.end(s.Wait(), 0)
	if *outputs.Result != "result" || message != "" || s.stdout.String() != "handing over\nresult\n" {
		t.Errorf("result %q, message %q, log %q", *outputs.Result, message, &s.stdout)
	}
	s.awaitEvents("ready command hup done term")
}

func TestSIGTERMStartsTheShutdown(t *testing.T) {
	s := startServer(t, script(`note command`))
	s.create("leave")
	check(t, s.Process.Signal(syscall.SIGTERM))
	s.end(s.Wait(), 0)
	s.awaitEvents("ready command term")
}

func TestStepThatEndsByItselfRunsNoShutdownCommand(t *testing.T) {
	s := newSafeStep(t, script(`note ran; exit 5`), script(`note command`))
	s.end(s.Run(), 5)
	s.awaitEvents("ran")
}

func TestFailingShutdownCommandKillsNothingAndIsRetried(t *testing.T) {
	s := startServer(t, script(`[ -e tried ] || { : >tried; note failed; exit 3; }; note again; await proceed`))
	const retrying = "the shutdown command failed (exit code 3) and is being retried"
	s.awaitState(retrying)
	s.awaitEvents("ready failed again")
	s.awaitState(retrying)

	s.create("proceed")
	s.create("leave")
	s.end(s.Wait(), 0)
	s.awaitEvents("ready failed again term")
	if !strings.Contains(s.stderr.String(), "failed (exit code 3); trying again in 1s") {
		t.Errorf("log %q", &s.stderr)
	}
}

func TestApplicationThatLeavesBetweenRetriesIsNotClean(t *testing.T) {
	s := startServer(t, []string{"./missing"})
	s.awaitState(`the shutdown command failed (cannot run "./missing": no such file or directory) and is being retried`)
	s.create("quit")
	if _, message := s.end(s.Wait(), exitFailure); !strings.Contains(message, `cannot run "./missing"`) {
		t.Errorf("message %q", message)
	}
	s.awaitEvents("ready")
}

func TestShutdownCommandOutlivesTheApplication(t *testing.T) {
	for code, want := range map[int]struct {
		code    int
		message string
	}{
		0:   {0, ""},
		143: {exitFailure, "the shutdown command failed (exit code 143), and the application has exited with code 0"},
	} {
		t.Run(strconv.Itoa(code), func(t *testing.T) {
			s := startServer(t, script(fmt.Sprintf(`: >quit; await proceed; note done; exit %d`, code)))
			s.awaitState(stateCommand)
			s.awaitGone("pid")
			s.create("proceed")
			if _, message := s.end(s.Wait(), want.code); message != want.message {
				t.Errorf("message %q", message)
			}
			s.awaitEvents("ready done")
		})
	}
}

func TestKillEndsEveryDescendant(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux has subreapers")
	}
	s := newSafeStep(t,
		script(`(sleep 600 & echo $! >orphan); sleep 600 & echo $! >child; echo partial; `+server),
		script(`echo $$ >command; sleep 600 & echo $! >helper; note command; wait`))
	check(t, s.Start())
	s.awaitEvents("ready")
	s.awaitState(stateCommand)
	s.awaitEvents("ready command")

	if first, later := s.requestShutdown(true), s.requestShutdown(false); first != stateKilling || later != stateKilling {
		t.Errorf("states %q and %q", first, later)
	}
	if outputs, _ := s.end(s.Wait(), 137); *outputs.Result != "partial" {
		t.Errorf("result %q", *outputs.Result)
	}
	for _, file := range []string{"pid", "orphan", "child", "command", "helper"} {
		s.awaitGone(file)
	}
	s.awaitEvents("ready command")
}

func TestEarlyRequestIsKeptAndNeedsNoShell(t *testing.T) {
	self, err := os.Executable()
	check(t, err)
	// The executor's own "init" makes a command that succeeds with nothing on PATH.
	tool := filepath.Join(t.TempDir(), execapi.Executable)
	check(t, os.Symlink(self, tool))
	copied := filepath.Join(t.TempDir(), "a copy; $HOME")
	s := newSafeStep(t, []string{"/bin/sleep", "600"}, []string{tool, "init", "--install=" + copied})
	s.Env = []string{"PATH="}

	if state := s.requestShutdown(false); state != stateUnanswered {
		t.Errorf("state %q", state)
	}
	s.end(s.Run(), 143)
	_, err = os.Stat(copied)
	check(t, err)
}

func TestShutdownWithoutACommandIsSIGTERM(t *testing.T) {
	s := startServer(t, nil)
	s.awaitState(stateTerminated)
	s.create("leave")
	s.end(s.Wait(), 0)
	s.awaitEvents("ready term")
}
