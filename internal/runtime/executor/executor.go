// Package executor is tiphys-exec, the program that runs inside a step's pod. Its commands:
//
//   - init copies the program and the step's files into shared volumes.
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
  tiphys-exec init [--install=PATH] [FILE]...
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
		return fail(exitUsage, fmt.Errorf("no command given\n%s", usage))
	}
	switch args[0] {
	case "init":
		request, err := execapi.ParseInit(args[1:])
		if err != nil {
			return fail(exitUsage, fmt.Errorf("%w\n%s", err, usage))
		}
		if err := initialize(request); err != nil {
			return fail(exitFailure, err)
		}
		return 0
	case "run":
		request, err := execapi.ParseRun(args[1:])
		if err != nil {
			return fail(exitUsage, fmt.Errorf("%w\n%s", err, usage))
		}
		return run(request)
	case "drain":
		request, err := execapi.ParseShutdownRequest(args[1:])
		if err != nil {
			return fail(exitUsage, fmt.Errorf("%w\n%s", err, usage))
		}
		if err := requestShutdown(request); err != nil {
			return fail(exitFailure, fmt.Errorf("ask for a shutdown: %w", err))
		}
		return 0
	case "carry":
		request, err := execapi.ParseCourier(args[1:])
		if err != nil {
			return fail(exitUsage, fmt.Errorf("%w\n%s", err, usage))
		}
		if err := carry(request); err != nil {
			return fail(exitFailure, err)
		}
		return 0
	case execapi.Progress:
		if len(args) != 2 {
			return fail(exitUsage, fmt.Errorf("want one file\n%s", usage))
		}
		if err := printProgress(args[1]); err != nil {
			return fail(exitFailure, err)
		}
		return 0
	default:
		return fail(exitUsage, fmt.Errorf("unknown command %q\n%s", args[0], usage))
	}
}

func fail(code int, err error) int {
	warn(err)
	return code
}

func warn(err error) {
	fmt.Fprintf(os.Stderr, "%s: %v\n", execapi.Executable, err)
}
