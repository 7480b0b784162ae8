package execapi

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"
)

// Executable is the executor's file name. A binary that embeds the executor
// knows by this name that it is to act as one.
const Executable = "tiphys-exec"

// AgentExecutable is the agent's file name, at the root of its image.
const AgentExecutable = "tiphys-agent"

// Run is the command line of "tiphys-exec run". Every path is in it as plain
// text, so that a node which cannot mount volumes can rewrite them.
type Run struct {
	TerminationLog string
	// Limit is the size that the termination message must fit.
	Limit int
	// LogsOnError stands in for the policy FallbackToLogsOnError, which the
	// kubelet applies only to an empty termination message.
	LogsOnError bool
	// Result asks for the command's standard output.
	Result     bool
	Parameters []Parameter
	// Control is a writable directory through which ShutdownRequest reaches the executor.
	// Setting it switches safe shutdown on.
	Control string
	// ShutdownCommand must succeed before a safe shutdown sends SIGTERM.
	ShutdownCommand []string
	// Attempts is how often a failing command runs in all, with RetryDelay in between. 0 means 1.
	Attempts   int
	RetryDelay time.Duration
	// Place lists input artifacts to copy before the command starts, if the agent had to leave them elsewhere.
	Place []Move
	// Own lists paths that a command which runs as root must own, as git demands of a checkout.
	Own []string
	// Pause is the directory of the files "before" and "after", which end the pauses of PauseBefore and PauseAfter.
	Pause string
	Coordination
	Command []string
}

// The variables that, if "true", pause a container for debugging before or after its command.
const (
	PauseBefore = "ARGO_DEBUG_PAUSE_BEFORE"
	PauseAfter  = "ARGO_DEBUG_PAUSE_AFTER"
)

// Progress is the executor's command that prints the last line of the file that it is given.
const Progress = "progress"

// ExitSkipped is the exit code, as in Argo, of a member of a container set whose dependency failed.
const ExitSkipped = 64

// Move is a file or directory and the place where it belongs.
type Move struct{ From, To string }

// Parameter is an output parameter and the file that holds its value.
type Parameter struct{ Name, Path string }

// Args returns the executor's arguments, from "run" on.
func (r *Run) Args() []string {
	args := make([]string, 0, 7+len(r.Parameters)+len(r.ShutdownCommand)+len(r.Command))
	args = append(args, "run", "--termination-log="+r.TerminationLog, "--limit="+strconv.Itoa(r.Limit))
	if r.LogsOnError {
		args = append(args, "--logs-on-error")
	}
	if r.Result {
		args = append(args, "--result")
	}
	for _, p := range r.Parameters {
		args = append(args, "--parameter="+p.Name+"="+p.Path)
	}
	if r.Control != "" {
		args = append(args, "--control="+r.Control)
	}
	args = appendEach(args, "--shutdown-command=", r.ShutdownCommand)
	if r.Attempts > 1 {
		args = append(args, "--attempts="+strconv.Itoa(r.Attempts), "--retry-delay="+r.RetryDelay.String())
	}
	for _, move := range r.Place {
		args = append(args, "--place="+move.From, "--at="+move.To)
	}
	if r.Pause != "" {
		args = append(args, "--pause="+r.Pause)
	}
	args = r.appendArgs(appendEach(args, "--own=", r.Own))
	return append(append(args, "--"), r.Command...)
}

// ParseRun parses the arguments that follow "run".
func ParseRun(args []string) (*Run, error) {
	r := &Run{}
	flags := newFlags()
	flags.StringVar(&r.TerminationLog, "termination-log", "", "")
	flags.IntVar(&r.Limit, "limit", MaxMessage, "")
	flags.BoolVar(&r.LogsOnError, "logs-on-error", false, "")
	flags.BoolVar(&r.Result, "result", false, "")
	flags.Func("parameter", "", func(value string) error {
		name, file, ok := strings.Cut(value, "=")
		if !ok {
			return errors.New("want NAME=PATH")
		}
		r.Parameters = append(r.Parameters, Parameter{Name: name, Path: file})
		return nil
	})
	flags.StringVar(&r.Control, "control", "", "")
	listVar(flags, &r.ShutdownCommand, "shutdown-command")
	flags.IntVar(&r.Attempts, "attempts", 0, "")
	flags.DurationVar(&r.RetryDelay, "retry-delay", 0, "")
	flags.Func("place", "", func(from string) error {
		r.Place = append(r.Place, Move{From: from})
		return nil
	})
	flags.Func("at", "", func(to string) error {
		if len(r.Place) == 0 {
			return errors.New("it must follow --place")
		}
		r.Place[len(r.Place)-1].To = to
		return nil
	})
	listVar(flags, &r.Own, "own")
	flags.StringVar(&r.Pause, "pause", "", "")
	r.addFlags(flags)
	if err := flags.Parse(args); err != nil {
		return nil, err
	}
	if r.TerminationLog == "" {
		return nil, errors.New("--termination-log is required")
	}
	if r.Control == "" && len(r.ShutdownCommand) > 0 {
		return nil, errors.New("--shutdown-command needs --control")
	}
	r.Command = flags.Args()
	return r, r.check()
}

// ShutdownRequest is the command line of "tiphys-exec drain", which runs in a step's container and asks its executor for a safe
// shutdown. It is idempotent, and prints the shutdown's state in one line.
type ShutdownRequest struct {
	// Control is the step's Run.Control.
	Control string
	// Kill ends the step and its shutdown command at once.
	Kill bool
}

// Args returns the executor's arguments, from "drain" on.
func (d *ShutdownRequest) Args() []string {
	args := []string{"drain", "--control=" + d.Control}
	if d.Kill {
		args = append(args, "--kill")
	}
	return args
}

// ParseShutdownRequest parses the arguments that follow "drain".
func ParseShutdownRequest(args []string) (*ShutdownRequest, error) {
	d := &ShutdownRequest{}
	flags := newFlags()
	flags.StringVar(&d.Control, "control", "", "")
	flags.BoolVar(&d.Kill, "kill", false, "")
	switch err := flags.Parse(args); {
	case err != nil:
		return nil, err
	case flags.NArg() > 0:
		return nil, fmt.Errorf("unexpected argument %q", flags.Arg(0))
	case d.Control == "":
		return nil, errors.New("--control is required")
	}
	return d, nil
}

// Init is the command line of "tiphys-exec init".
type Init struct {
	// Install is where the executor copies itself, if anywhere.
	Install string
	// Files are the paths to write. The content of Files[i] is in StageFile(i, ...).
	Files []string
}

// Args returns the executor's arguments, from "init" on.
func (i *Init) Args() []string {
	args := []string{"init"}
	if i.Install != "" {
		args = append(args, "--install="+i.Install)
	}
	return append(args, i.Files...)
}

// ParseInit parses the arguments that follow "init".
func ParseInit(args []string) (*Init, error) {
	i := &Init{}
	flags := newFlags()
	flags.StringVar(&i.Install, "install", "", "")
	if err := flags.Parse(args); err != nil {
		return nil, err
	}
	i.Files = flags.Args()
	return i, nil
}

func newFlags() *flag.FlagSet {
	flags := flag.NewFlagSet(Executable, flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	return flags
}

// listVar defines a flag that may be repeated.
func listVar(flags *flag.FlagSet, list *[]string, name string) {
	flags.Func(name, "", func(value string) error {
		*list = append(*list, value)
		return nil
	})
}

func appendEach(args []string, prefix string, values []string) []string {
	for _, value := range values {
		args = append(args, prefix+value)
	}
	return args
}
