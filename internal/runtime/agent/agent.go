// Package agent is tiphys-agent, the program that moves and deletes artifacts, and runs resource, data, HTTP and plugin steps.
//
// It holds credentials that the step's own containers must not get. Whatever those
// can write, it reads only through an os.Root, so that no link leads it elsewhere.
package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/tiphys-io/tiphys/internal/protocol/agenttask"
	"github.com/tiphys-io/tiphys/internal/protocol/artifactcreds"
	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
	"github.com/tiphys-io/tiphys/internal/protocol/gcrequest"
	"github.com/tiphys-io/tiphys/internal/runtime/artifact"
	"github.com/tiphys-io/tiphys/internal/runtime/containersync"
	"github.com/tiphys-io/tiphys/internal/runtime/stepserver"
)

const (
	exitFailure    = 1
	exitUsage      = 2
	exitTerminated = 128 + int(syscall.SIGTERM)
)

const usage = `usage: tiphys-agent load|save|act --termination-log=PATH --scratch=DIR [--limit=BYTES]
                    [--access=DIR] [--inputs=DIR] [--peers=DIR --name=CONTAINER] [MOUNT]...
The task is in the environment.`

// An agent does the task of one container.
type agent struct {
	*agenttask.Command
	task  *agenttask.Task
	mover *artifact.Mover
	pod   *containersync.Pod // nil unless the pod's containers share a directory
	log   io.Writer
}

// Main runs the agent with the arguments that follow the program's name, and returns its exit code.
func Main(args []string) int {
	if err := installRoots(); err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", execapi.AgentExecutable, err)
		return exitFailure
	}
	// Signals stay caught to the end, so that a late one cannot change the exit code.
	ctx, _ := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	if len(args) > 0 && args[0] == gcrequest.Command {
		return exitCode(deleteArtifacts(ctx, args[1:]))
	}
	if len(args) > 0 && stepserver.Commands[args[0]] != nil {
		return exitCode(stepserver.Commands[args[0]](ctx, args[1:]))
	}
	command, err := agenttask.ParseCommand(args)
	if err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n%s\n", execapi.AgentExecutable, err, usage)
		return exitUsage
	}
	a := &agent{Command: command, log: os.Stdout}
	outputs, err := a.run(ctx)
	code, message := 0, ""
	if err != nil {
		code = exitFailure
		message = strings.ReplaceAll(err.Error(), "\n", "; ")
		if ctx.Err() != nil && a.Verb != agenttask.Save {
			code = exitTerminated
		}
		a.logf("error: %s", message)
	}
	if err := a.report(cmp.Or(outputs, &execapi.Report{}), message); err != nil {
		a.logf("error: report the outcome: %v", err) // the controller notices a lost report
	}
	if a.pod != nil {
		if err := a.pod.AnnounceExit(code); err != nil {
			a.logf("error: tell the other containers of the end: %v", err)
		}
	}
	return code
}

func exitCode(err error) int {
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return exitFailure
	}
	return 0
}

// run may return outputs along with an error.
func (a *agent) run(ctx context.Context) (_ *execapi.Report, err error) {
	if a.Peers != "" {
		if a.pod, err = containersync.Join(a.Peers, a.Name); err != nil {
			return nil, err
		}
	}
	if a.task, err = agenttask.Read(a.Command, os.Getenv); err != nil {
		return nil, err
	}
	// The root file system is read-only.
	if err := errors.Join(os.Setenv("HOME", a.Scratch), os.Setenv("TMPDIR", a.Scratch)); err != nil {
		return nil, err
	}
	credentials := artifactcreds.Dir(a.Access)
	a.mover = &artifact.Mover{
		Secret: credentials.ReadSecret, StoreTokenFile: credentials.StoreTokenFile(),
		StoreURL: a.task.StoreURL, StoreCA: a.task.StoreCA, Namespace: a.task.Namespace, Scratch: a.Scratch,
		WorkflowUID: a.task.WorkflowUID,
		Warn:        func(err error) { a.logf("warning: %v", err) },
	}
	switch a.Verb {
	case agenttask.Load:
		return nil, a.load(ctx)
	case agenttask.Save:
		return a.save(ctx)
	default:
		return a.act(ctx)
	}
}

func (a *agent) report(outputs *execapi.Report, message string) error {
	// The start of an error says what failed, and Encode would keep only the end.
	if room := a.Limit / 2; len(message) > room {
		message = strings.ToValidUTF8(message[:max(0, room-len("..."))], "") + "..."
	}
	termination, lines := execapi.Encode(outputs, message, a.Limit)
	var postErr error
	if a.pod != nil {
		postErr = a.pod.PostReport(lines, false)
	}
	return errors.Join(postErr, os.WriteFile(a.TerminationLog, []byte(termination), 0o666))
}

func (a *agent) logf(format string, args ...any) {
	_, _ = fmt.Fprintf(a.log, format+"\n", args...) // a lost line is no reason to stop
}
