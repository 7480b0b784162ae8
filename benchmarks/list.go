package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"time"

	"github.com/spf13/pflag"

	"github.com/tiphys-io/tiphys/benchmarks/internal/listing"
	"github.com/tiphys-io/tiphys/benchmarks/internal/meter"
)

const (
	listCommand = "list"
	// minRecords leaves some before the deep pages.
	minRecords = 1000
)

// runList logs progress to stderr and prints the table to stdout.
func runList(ctx context.Context, args []string) error {
	spec := &listing.Spec{}
	flags := pflag.NewFlagSet("benchmarks "+listCommand, pflag.ContinueOnError)
	flags.SortFlags = false
	flags.IntVar(&spec.Records, "records", 1_000_000, "records in the archive")
	flags.IntVar(&spec.Runs, "runs", 5, "times to ask for each page")
	flags.DurationVar(&spec.Target, "target", 200*time.Millisecond, "fail unless the median of each filter that has an index is under this")
	flags.BoolVar(&spec.Keep, "keep", false, "afterwards, print how to reach the database, and keep it until an interrupt")
	flags.StringVar(&spec.Tiphys, "tiphys", "", "path to tiphys-controller")
	switch err := flags.Parse(args); {
	case err != nil:
		return err
	case flags.NArg() > 0:
		return fmt.Errorf("unexpected argument %q", flags.Arg(0))
	case spec.Records < minRecords:
		return fmt.Errorf("--records must be at least %d", minRecords)
	case spec.Runs < 1 || spec.Target <= 0:
		return errors.New("--runs and --target must be positive")
	}
	if _, err := exec.LookPath(spec.Tiphys); err != nil {
		return fmt.Errorf("--tiphys must name the controller's binary: %w", err)
	}
	fmt.Printf("%s, on %s\n", listCommand, meter.Hardware())
	progress := newDisplay(os.Stderr)
	progress.begin("filling the archive")
	return listing.Run(ctx, spec, os.Stdout, progress.update)
}
