package cli

import (
	"bytes"
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

const patience = 2 * time.Minute

// TestMain lets the test binary stand in for tiphys when it is called by that name, or by one of kubectl's for it.
func TestMain(m *testing.M) {
	if slices.Contains([]string{"tiphys", "kubectl-tiphys", "kubectl_complete-tiphys"}, os.Args[0]) {
		os.Exit(Main(os.Args[1:]))
	}
	m.Run()
}

type buffer struct {
	mu   sync.Mutex
	data bytes.Buffer
}

func (b *buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.data.Write(p)
}

func (b *buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.data.String()
}

// A process is one run of tiphys, with a temporary directory of its own.
type process struct {
	t              *testing.T
	cmd            *exec.Cmd
	temp           string
	stdout, stderr buffer
	exited         chan struct{}
}

func command(t *testing.T, stdin string, args ...string) *process {
	t.Helper()
	self, err := os.Executable()
	must(t, err)
	// Unlike t.TempDir, this name is short and has nothing in it that a shell would mind.
	temp, err := os.MkdirTemp("", "cli-")
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(temp)) })
	p := &process{t: t, temp: temp, exited: make(chan struct{})}
	p.cmd = &exec.Cmd{
		Path:   self,
		Args:   append([]string{"tiphys"}, args...),
		Env:    append(os.Environ(), "TMPDIR="+temp, "XDG_CACHE_HOME="+t.TempDir()),
		Stdin:  strings.NewReader(stdin),
		Stdout: &p.stdout,
		Stderr: &p.stderr,
	}
	return p
}

// runSpec prepares to run a spec, given as YAML indented by two spaces, whose entrypoint is main.
func runSpec(t *testing.T, spec string, flags ...string) *process {
	t.Helper()
	return command(t, manifestOf(spec), append([]string{"run", "--allow-unconfined", "-"}, flags...)...)
}

func manifestOf(spec string) string {
	return "apiVersion: argoproj.io/v1alpha1\nkind: Workflow\nmetadata: {name: wf}\nspec:\n  entrypoint: main" + spec + "\n"
}

func (p *process) start() *process {
	p.t.Helper()
	must(p.t, p.cmd.Start())
	go func() {
		defer close(p.exited)
		_ = p.cmd.Wait() // The exit code is in ProcessState.
	}()
	p.t.Cleanup(func() {
		_ = p.cmd.Process.Kill() // It has usually exited.
		<-p.exited
		if p.t.Failed() {
			p.t.Logf("stdout:\n%.4000s\nstderr:\n%.4000s", &p.stdout, &p.stderr)
		}
	})
	return p
}

// exits waits for the exit code, and checks that no temporary file is left.
func (p *process) exits(want int) *process {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(patience):
		p.t.Fatal("tiphys did not exit")
	}
	if got := p.cmd.ProcessState.ExitCode(); got != want {
		p.t.Fatalf("tiphys ended with %v, want exit code %d", p.cmd.ProcessState, want)
	}
	if left, err := os.ReadDir(p.temp); err != nil || len(left) > 0 {
		p.t.Errorf("tiphys left %v behind (%v)", left, err)
	}
	return p
}

func (p *process) signal(sig syscall.Signal) *process {
	p.t.Helper()
	must(p.t, p.cmd.Process.Signal(sig))
	return p
}

func (p *process) awaitOutput(text string) *process {
	p.t.Helper()
	eventually(p.t, "tiphys prints "+text, func() bool {
		select {
		case <-p.exited:
			p.t.Fatalf("tiphys exited while we waited for %q", text)
		default:
		}
		return strings.Contains(p.stdout.String(), text)
	})
	return p
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	err := wait.PollUntilContextTimeout(t.Context(), 20*time.Millisecond, patience, true, func(context.Context) (bool, error) {
		return holds(), nil
	})
	if err != nil {
		t.Fatalf("waiting until %s: %v", what, err)
	}
}

// inOrder checks that text holds the parts, one after the other.
func inOrder(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		var found bool
		if _, text, found = strings.Cut(text, part); !found {
			t.Fatalf("%q is missing or out of order", part)
		}
	}
}

// isRunning reports whether a process has marker among its arguments.
func isRunning(t *testing.T, marker string) bool {
	t.Helper()
	files, err := filepath.Glob("/proc/[0-9]*/cmdline")
	must(t, err)
	for _, file := range files {
		if args, _ := os.ReadFile(file); bytes.Contains(args, []byte(marker)) {
			return true
		}
	}
	return false
}

func exists(t *testing.T, path string) bool {
	t.Helper()
	_, err := os.Stat(path)
	if !errors.Is(err, os.ErrNotExist) {
		must(t, err)
	}
	return err == nil
}
