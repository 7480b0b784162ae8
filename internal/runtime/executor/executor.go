// Package executor is tiphys-exec, the program that runs inside a step's pod. Its commands:
//
//   - init copies the program and the step's files into shared volumes, and may then become another command.
//   - await waits for that, as the postStart hook that holds back the pod's next container.
//   - run runs the step's command, coordinates with the pod's other containers, and reports the outputs.
//   - drain asks run for a safe shutdown.
//   - progress prints the last line of the step's progress file.
//   - carry prints a report that is too large for a termination message.
//
// It runs in images that we know nothing about, so it uses the standard library
// alone. It has no network access or Kubernetes rights to rely on, and it takes
// every path in the pod from its arguments.
package executor

import (
	"errors"
	"fmt"
	"os"

	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
)

// The executor's own exit codes. The last three are the shell's.
const (
	exitFailure       = 1
	exitUsage         = 2
	exitNotExecutable = 126
	exitNotFound      = 127
	exitSignalBase    = 128
)

const usage = `usage:
  tiphys-exec init [--install=PATH] [--first=N] [FILE]... [-- PROGRAM [ARG]...]
  tiphys-exec await FILE
  tiphys-exec run --termination-log=PATH [--limit=BYTES] [--logs-on-error]
                  [--result] [--parameter=NAME=PATH]...
                  [--control=DIR [--shutdown-command=ARG]...]
                  [--attempts=N --retry-delay=TIME] [--place=FROM --at=TO]... [--own=PATH]... [--pause=DIR]
                  [--peers=DIR --name=CONTAINER [--after=CONTAINER]... [--member=CONTAINER]...
                   [--serves=CONTAINER]... [--outlast] [--kill-command=ARG]... [--grace=TIME] [--linger] [--keep-log]
                   [--reader=CONTAINER] [--artifact=PATH [--on=MOUNT]]...]
                  -- COMMAND [ARG]...
  tiphys-exec drain --control=DIR [--kill]
  tiphys-exec progress FILE
  tiphys-exec carry --peers=DIR (--name=CONTAINER --from=CONTAINER | --dismiss)`

// Main runs the executor with the arguments that follow the program's name, and
// returns its exit code. It takes over the process's signals and children.
func Main(args []string) int {
	if len(args) == 0 {
		return misused(errors.New("no command given"))
	}
	switch verb, args := args[0], args[1:]; verb {
	case "run":
		request, err := execapi.ParseRun(args)
		if err != nil {
			return misused(err)
		}
		return run(request)
	case "init":
		return perform(args, execapi.ParseInit, initialize)
	case execapi.Await:
		return perform(args, oneFile, awaitFile)
	case "drain":
		return perform(args, execapi.ParseShutdownRequest, requestShutdown)
	case "carry":
		return perform(args, execapi.ParseCourier, carry)
	case execapi.Progress:
		return perform(args, oneFile, printProgress)
	default:
		return misused(fmt.Errorf("unknown command %q", verb))
	}
}

// perform runs a command that has no exit codes of its own.
func perform[T any](args []string, parse func([]string) (T, error), command func(T) error) int {
	request, err := parse(args)
	if err != nil {
		return misused(err)
	}
	if err := command(request); err != nil {
		warnf("%v", err)
		return exitFailure
	}
	return 0
}

func oneFile(args []string) (string, error) {
	if len(args) != 1 {
		return "", errors.New("want one file")
	}
	return args[0], nil
}

func misused(err error) int {
	warnf("%v\n%s", err, usage)
	return exitUsage
}

func warnf(format string, args ...any) {
	fmt.Fprintf(os.Stderr, "%s: %s\n", execapi.Executable, fmt.Sprintf(format, args...))
}

// warnOf reports a failure, if there is one, that must not change the step's outcome.
func warnOf(doing string, err error) {
	if err != nil {
		warnf("%s: %v", doing, err)
	}
}
