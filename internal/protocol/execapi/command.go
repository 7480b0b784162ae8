package execapi

import (
	"errors"
	"fmt"
	"slices"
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

// ProgressVariable names that file to the step.
const ProgressVariable = "ARGO_PROGRESS_FILE"

// Await is the executor's command that exits once the file that it is given exists.
const Await = "await"

// ExitSkipped is the exit code, as in Argo, of a member of a container set whose dependency failed.
const ExitSkipped = 64

// Move is a file or directory and the place where it belongs.
type Move struct{ From, To string }

// Parameter is an output parameter and the file that holds its value.
type Parameter struct{ Name, Path string }

// Coordination is the part of Run that coordinates with the pod's other containers, which it refers to by name.
type Coordination struct {
	// Peers is the directory that they share (see containersync), and Name this container's. All else needs both.
	Peers, Name string
	// After must all succeed before the command starts.
	After []string
	// Members, this one aside, make up a container set. The failure of any stops the command.
	Members []string
	// Serves makes the command a sidecar, which is stopped once all of these have ended.
	Serves []string
	// Outlast makes a sidecar ignore SIGTERM until the containers that it serves have ended.
	Outlast bool
	// KillCommand, if set, stops the command in place of SIGTERM.
	KillCommand []string
	// Grace is the time from the executor's own SIGTERM to its SIGKILL.
	Grace time.Duration
	// Linger delays reading the outputs until Members have ended, since they may write them.
	Linger bool
	// KeepLog leaves a copy of the command's output for the agent.
	KeepLog bool
	// Artifacts are put where the container named Reader can read them.
	Artifacts []Output
	Reader    string
}

// Output is where an output artifact is.
type Output struct {
	Path string
	// Mount, if set, is the mount path of a volume that holds Path and that the agent has too.
	Mount string
}

func (r *Run) flags() *Flags {
	f := NewFlags("run")
	f.String("termination-log", &r.TerminationLog)
	f.Int("limit", &r.Limit)
	f.bool("logs-on-error", &r.LogsOnError)
	f.bool("result", &r.Result)
	f.set.Func("parameter", "", r.addParameter)
	for _, p := range r.Parameters {
		f.write("parameter", p.Name+"="+p.Path)
	}
	f.String("control", &r.Control)
	f.list("shutdown-command", &r.ShutdownCommand)
	f.set.IntVar(&r.Attempts, "attempts", r.Attempts, "")
	f.set.DurationVar(&r.RetryDelay, "retry-delay", r.RetryDelay, "")
	if r.Attempts > 1 {
		f.write("attempts", strconv.Itoa(r.Attempts))
		f.write("retry-delay", r.RetryDelay.String())
	}
	pairs(f, "place", "at", &r.Place, func(m *Move) (_, _ *string) { return &m.From, &m.To })
	f.String("pause", &r.Pause)
	f.list("own", &r.Own)

	f.String("peers", &r.Peers)
	f.String("name", &r.Name)
	f.list("after", &r.After)
	f.list("member", &r.Members)
	f.list("serves", &r.Serves)
	f.list("kill-command", &r.KillCommand)
	f.duration("grace", &r.Grace)
	f.bool("outlast", &r.Outlast)
	f.bool("linger", &r.Linger)
	f.bool("keep-log", &r.KeepLog)
	f.String("reader", &r.Reader)
	pairs(f, "artifact", "on", &r.Artifacts, func(o *Output) (_, _ *string) { return &o.Path, &o.Mount })
	return f
}

func (r *Run) addParameter(value string) error {
	name, file, ok := strings.Cut(value, "=")
	if !ok {
		return errors.New("want NAME=PATH")
	}
	r.Parameters = append(r.Parameters, Parameter{Name: name, Path: file})
	return nil
}

// Args returns the executor's arguments, from "run" on.
func (r Run) Args() []string {
	if r.Peers == "" {
		r.Coordination = Coordination{}
	}
	return slices.Concat(r.flags().Args, []string{"--"}, r.Command)
}

// ParseRun parses the arguments that follow "run".
func ParseRun(args []string) (r *Run, err error) {
	r = &Run{Limit: MaxMessage}
	r.Command, err = r.flags().Parse(args)
	coordinates := len(r.After)+len(r.Members)+len(r.Serves)+len(r.Artifacts) > 0 || r.Outlast || r.Linger || r.KeepLog
	switch {
	case err != nil:
		return nil, err
	case r.TerminationLog == "":
		return nil, errors.New("--termination-log is required")
	case r.Control == "" && len(r.ShutdownCommand) > 0:
		return nil, errors.New("--shutdown-command needs --control")
	case (coordinates || r.Peers != "" || r.Name != "") && (r.Peers == "" || r.Name == ""):
		return nil, errors.New("--peers and --name are required in a pod of several containers")
	}
	return r, nil
}

// ShutdownRequest is the command line of "tiphys-exec drain", which runs in a step's container and asks its executor for a
// safe shutdown. It is idempotent, and prints the shutdown's state in one line.
type ShutdownRequest struct {
	// Control is the step's Run.Control.
	Control string
	// Kill ends the step and its shutdown command at once.
	Kill bool
}

func (s *ShutdownRequest) flags() *Flags {
	f := NewFlags("drain")
	f.String("control", &s.Control)
	f.bool("kill", &s.Kill)
	return f
}

// Args returns the executor's arguments, from "drain" on.
func (s ShutdownRequest) Args() []string { return s.flags().Args }

// ParseShutdownRequest parses the arguments that follow "drain".
func ParseShutdownRequest(args []string) (*ShutdownRequest, error) {
	s := &ShutdownRequest{}
	switch rest, err := s.flags().Parse(args); {
	case err != nil:
		return nil, err
	case len(rest) > 0:
		return nil, fmt.Errorf("unexpected argument %q", rest[0])
	case s.Control == "":
		return nil, errors.New("--control is required")
	}
	return s, nil
}

// Init is the command line of "tiphys-exec init".
type Init struct {
	// Install is where the executor copies itself, if anywhere. That file appears last, and whole.
	Install string
	// Files are the paths to write. The content of Files[i] is in StageFile(First+i, ...).
	Files []string
	// First leaves the lower numbers to Then: the agent's task is file 0.
	First int
	// Then is the command, if any, that takes over the process afterwards.
	Then []string
}

func (i *Init) flags() *Flags {
	f := NewFlags("init")
	f.String("install", &i.Install)
	f.set.IntVar(&i.First, "first", i.First, "")
	if i.First > 0 {
		f.write("first", strconv.Itoa(i.First))
	}
	return f
}

// Args returns the executor's arguments, from "init" on.
func (i Init) Args() []string {
	args := append(i.flags().Args, i.Files...)
	if len(i.Then) > 0 {
		args = slices.Concat(args, []string{"--"}, i.Then)
	}
	return args
}

// ParseInit parses the arguments that follow "init".
func ParseInit(args []string) (i *Init, err error) {
	i = &Init{}
	if at := slices.Index(args, "--"); at >= 0 {
		args, i.Then = args[:at], args[at+1:]
	}
	i.Files, err = i.flags().Parse(args)
	return i, err
}

// Courier is the command line of "tiphys-exec carry". Its container prints a report that is too
// large for a termination message. Nothing else writes to that log, so it is never rotated.
type Courier struct {
	// Peers is the directory that the pod's containers share, and Name this container's name.
	Peers, Name string
	// From is the container whose report it carries.
	From string
	// Dismiss tells the running courier to exit, because the report is no longer needed.
	Dismiss bool
	// Print asks only for the report that the running courier has printed, for a controller that may not read logs.
	Print bool
}

func (c *Courier) flags() *Flags {
	f := NewFlags("carry")
	f.bool("print", &c.Print)
	f.String("peers", &c.Peers)
	f.String("name", &c.Name)
	f.String("from", &c.From)
	f.bool("dismiss", &c.Dismiss)
	return f
}

// Args returns the executor's arguments, from "carry" on.
func (c Courier) Args() []string { return c.flags().Args }

// ParseCourier parses the arguments that follow "carry".
func ParseCourier(args []string) (*Courier, error) {
	c := &Courier{}
	_, err := c.flags().Parse(args)
	if err == nil && (c.Peers == "" || !c.Dismiss && (c.Name == "" || c.From == "")) {
		err = errors.New("--peers is required, and either --dismiss or both --name and --from")
	}
	return c, err
}
