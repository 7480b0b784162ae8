package cli

import (
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tiphys-io/tiphys/internal/cli/display"
)

// printError keeps an error's lines, and lets nothing else in it act on the terminal.
func printError(cmd *cobra.Command, err error) {
	cmd.PrintErrln("tiphys: " + display.CleanLines(strings.TrimSpace(advise(err).Error())))
}

// advise adds what to do to the errors that come of a cluster that is away or not set up.
func advise(err error) error {
	if dial, ok := errors.AsType[*net.OpError](err); ok && dial.Op == "dial" {
		return fmt.Errorf("cannot reach the cluster (%w); is it running, and is the kubeconfig's context the right one?", dial)
	}
	if text := err.Error(); apierrors.IsNotFound(err) && strings.Contains(text, "could not find the requested resource") && strings.Contains(text, ".argoproj.io") {
		return fmt.Errorf("%w; is Tiphys installed in this cluster?", err)
	}
	return err
}
