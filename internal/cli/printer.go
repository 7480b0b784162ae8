package cli

import (
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/workflow"
)

// errReported fails a command that has already printed why.
var errReported = errors.New("the command failed")

// A printer writes a command's results and errors. It remembers a failure, so that the command can go on and fail at its end.
type printer struct {
	cmd *cobra.Command
	// mu must be held to print from one of several goroutines.
	mu     sync.Mutex
	failed bool
}

// check prints an error, and returns whether there was none.
func (p *printer) check(err error) bool {
	if err != nil {
		p.failed = true
		printError(p.cmd, err)
	}
	return err == nil
}

// checkFor is check for an error that does not name its workflow.
func (p *printer) checkFor(wf *workflow.Workflow, err error) bool {
	return err == nil || p.check(fmt.Errorf("%s: %w", wf.Name, err))
}

// write writes lines, which must have been through display.Clean, on stdout.
func (p *printer) write(lines ...string) error {
	_, err := fmt.Fprintln(p.cmd.OutOrStdout(), strings.Join(lines, "\n"))
	return err
}

// print is write for a command that goes on after a failure.
func (p *printer) print(lines ...string) { p.check(p.write(lines...)) }

// note writes a line on stderr.
func (p *printer) note(line string) { p.cmd.PrintErrln(display.Clean(line)) }

func (p *printer) result() error {
	if p.failed {
		return errReported
	}
	return nil
}

// paragraph puts an empty line before lines, if there are any.
func paragraph(lines []string) []string {
	if len(lines) == 0 {
		return nil
	}
	return append([]string{""}, lines...)
}

// printError keeps an error's line breaks, and escapes its other control characters.
func printError(cmd *cobra.Command, err error) {
	cmd.PrintErrln("tiphys: " + display.CleanLines(strings.TrimSpace(advise(err).Error())))
}

// advise adds advice to the errors of a cluster that is unreachable, or that lacks the CRDs.
func advise(err error) error {
	if dial, ok := errors.AsType[*net.OpError](err); ok && dial.Op == "dial" {
		return fmt.Errorf("cannot reach the cluster (%w); is it running, and is the kubeconfig's context the right one?", dial)
	}
	text := err.Error()
	if apierrors.IsNotFound(err) && strings.Contains(text, "could not find the requested resource") &&
		strings.Contains(text, ".argoproj.io") {
		return fmt.Errorf("%w; is Tiphys installed in this cluster?", err)
	}
	return err
}
