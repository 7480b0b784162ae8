package cli

import (
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/tiphys-io/tiphys/internal/base/version"
	"github.com/tiphys-io/tiphys/workflow"
)

// onTerminal starts a process with a pseudo-terminal as its stdout. The function waits for the last of the output.
func (p *process) onTerminal(env ...string) (drained func() string) {
	p.t.Helper()
	master, terminal := p.openTerminal()
	return p.startOn(master, terminal, env...)
}

// atTerminal starts a process with a pseudo-terminal as its stdin and stdout, and returns where to type.
func (p *process) atTerminal() io.Writer {
	p.t.Helper()
	master, terminal := p.openTerminal()
	p.cmd.Stdin = terminal
	p.startOn(master, terminal)
	return master
}

func (p *process) openTerminal() (master, terminal *os.File) {
	p.t.Helper()
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0)
	must(p.t, err)
	p.t.Cleanup(func() { _ = master.Close() })
	must(p.t, unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(master.Fd()), unix.TIOCGPTN)
	must(p.t, err)
	terminal, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|syscall.O_NOCTTY, 0)
	must(p.t, err)
	return master, terminal
}

func (p *process) startOn(master, terminal *os.File, env ...string) (drained func() string) {
	p.t.Helper()
	p.cmd.Stdout, p.cmd.Env = terminal, append(append(p.cmd.Env, "TERM=xterm", "NO_COLOR="), env...)
	p.start()
	must(p.t, terminal.Close())
	copied := make(chan struct{})
	go func() {
		defer close(copied)
		_, _ = io.Copy(&p.stdout, master) // It ends with EIO when the process does.
	}()
	return func() string {
		<-copied
		return p.stdout.String()
	}
}

func coloursAndEscapes(s *site) {
	const green, title = "\x1b[32m", "\x1b]0;"
	s.create("name: wf", `
  arguments: {parameters: [{name: p, value: "\e]0;parameter\a"}]}
  templates:
  - {name: main, steps: [[{name: ask, template: ask, withItems: ["\e]0;item\a"]}]]}
  - {name: ask, suspend: {}}`)
	watch := s.command("watch", "wf")
	watched := watch.onTerminal()
	watch.awaitOutput("To approve: ")
	s.succeeds("approve", "wf", "-m", title+"note\a")
	watch.exits(0)
	plain := s.command("get", "wf", "-o", "wide")
	got := plain.onTerminal("NO_COLOR=1")
	plain.exits(0)

	inOrder(s.T, watched(), "\x1b[J", green+"✔", "]0;item", `\x1b]0;note`)
	if strings.Contains(watched(), title) {
		s.Error("the workflow's text reached the terminal as an escape sequence")
	}
	for _, out := range []string{got(), s.succeeds("get", "wf")} {
		if inOrder(s.T, out, `p=\x1b]0;parameter`, "✔"); strings.Contains(out, "\x1b") {
			s.Errorf("the output is not plain: %q", out)
		}
	}
}

func completionAndPlugin(s *site) {
	s.create("name: asking", "\n  templates: [{name: main, steps: [[{name: review, template: ask}]]}, {name: ask, suspend: {}}]")
	s.create("name: broken", "\n  templates: []")
	s.await("asking", workflow.Running)
	s.await("broken", workflow.Failed)
	as := func(program string, args ...string) string {
		p := command(s.T, "", args...)
		p.cmd.Args[0], p.cmd.Env = program, append(p.cmd.Env, "KUBECONFIG="+s.kubeconfig)
		return p.start().exits(0).stdout.String()
	}
	for want, got := range map[string]string{
		"broken\tFailed\n@latest\tthe newest workflow\n": as("tiphys", "__complete", "retry", "-n", s.namespace, ""),
		s.namespace + "\n": as("tiphys", "__complete", "list", "-n", s.namespace[:len(s.namespace)-1]),
		"review\n":         as("kubectl_complete-tiphys", "approve", "-n", s.namespace, "asking", ""),
	} {
		if choices, _, _ := strings.Cut(got, ":"); choices != want {
			s.Errorf("completed %q, want %q", choices, want)
		}
	}
	inOrder(s.T, as("kubectl-tiphys", "-n", s.namespace, "why", "asking"), "To approve: kubectl tiphys approve -n "+s.namespace+" asking review\n")
	inOrder(s.T, as("kubectl-tiphys", "logs", "--help"), "kubectl tiphys logs NAME", "  kubectl tiphys logs @latest")
}

func TestVersionAndCompletionScript(t *testing.T) {
	t.Parallel()
	inOrder(t, command(t, "", "version").start().exits(0).stdout.String(), "tiphys "+version.String()+" (go")
	inOrder(t, command(t, "", "completion", "bash").start().exits(0).stdout.String(), "complete ", "__start_tiphys tiphys")
}
