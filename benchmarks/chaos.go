package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"time"

	"github.com/spf13/pflag"

	"github.com/tiphys-io/tiphys/benchmarks/internal/chaos"
	"github.com/tiphys-io/tiphys/benchmarks/internal/meter"
)

const (
	chaosCommand = "chaos"
	churnCommand = "churn"
	// minLease keeps the controller's lease duration, renew deadline and retry period distinct.
	minLease = 2 * time.Second
)

func parseChaosOptions(command string, args []string) (*chaos.Spec, *cluster, error) {
	spec, where := &chaos.Spec{}, &cluster{}
	flags := pflag.NewFlagSet("benchmarks "+command, pflag.ContinueOnError)
	flags.SortFlags = false
	if command == churnCommand {
		spec.Churn = &chaos.Churn{}
		flags.DurationVar(&spec.Churn.Duration, "duration", time.Hour, "how long to keep the load up")
		flags.Float64Var(&spec.Churn.Rate, "rate", 2.5, "workflows a second")
	} else {
		flags.IntVar(&spec.Faults.Workflows, "workflows", 1000, "workflows to spread over the faults of one instance; 0 leaves that phase out")
		flags.IntVar(&spec.Faults.Kills, "kills", 20, "times to kill the leader")
		flags.IntVar(&spec.Faults.Rounds, "rounds", 3, "times to inject each other fault")
		flags.DurationVar(&spec.Faults.Lease, "lease", 6*time.Second,
			"the controllers' lease, in whole seconds; most faults last about that long")
		flags.IntVar(&spec.Shared.Workflows, "shared-workflows", 0,
			"workflows of two instances that share locks and an archive on PostgreSQL; 0 leaves that phase out (default: a third of --workflows)")
		flags.BoolVar(&spec.Shared.Separate, "separate-databases", false, "give those instances a database each, to see the checks fail")
	}
	flags.Uint64Var(&spec.Seed, "seed", 0, "decides the order of the faults and what each pod does (default: random)")
	flags.DurationVar(&spec.PodTime, "pod-time", 300*time.Millisecond, "how long a pod runs, on average")
	flags.DurationVar(&spec.Patience, "patience", 2*time.Minute, "limit for each wait for something that must happen")
	flags.StringVar(&spec.SaveDir, "save", "", "save the controllers' logs, and churn's heap profiles, in this directory")
	flags.StringVar(&spec.Tiphys, "tiphys", "", "path to tiphys-controller")
	flags.StringArrayVar(&spec.TiphysArgs, "tiphys-arg", nil, "one more argument for tiphys-controller (repeatable)")
	where.addFlags(flags)
	if err := flags.Parse(args); err != nil {
		return nil, nil, err
	}
	if !flags.Changed("seed") {
		spec.Seed = uint64(rand.Uint32())
	}
	if command == chaosCommand && !flags.Changed("shared-workflows") {
		spec.Shared.Workflows = max(spec.Faults.Workflows/3, spec.Faults.MinSharedWorkflows())
	}
	if flags.NArg() > 0 {
		return nil, nil, fmt.Errorf("unexpected argument %q", flags.Arg(0))
	}
	return spec, where, errors.Join(validateChaos(spec), where.validate(flags))
}

func validateChaos(spec *chaos.Spec) error {
	switch churn, faults := spec.Churn, spec.Faults; {
	case min(spec.PodTime, spec.Patience) <= 0:
		return errors.New("--pod-time and --patience must be positive")
	case churn != nil && (churn.Duration <= 0 || !(churn.Rate*churn.Duration.Seconds() >= 1)):
		return errors.New("--duration and --rate must be positive, and come to at least one workflow")
	case churn == nil && min(faults.Kills, faults.Rounds) < 1:
		return errors.New("--kills and --rounds must be positive")
	case spec.Shared.Workflows != 0 && spec.Shared.Workflows < faults.MinSharedWorkflows():
		return fmt.Errorf("--shared-workflows must be 0 or at least %d, to keep the locks busy through that many rounds",
			faults.MinSharedWorkflows())
	case churn == nil && faults.Workflows == 0 && spec.Shared.Workflows == 0:
		return errors.New("--workflows and --shared-workflows are both 0")
	case churn == nil && faults.Workflows != 0 && faults.Workflows < faults.MinWorkflows():
		return fmt.Errorf("--workflows must be 0 or at least %d, to keep the controllers busy through that many faults",
			faults.MinWorkflows())
	case churn == nil && (faults.Lease < minLease || faults.Lease%time.Second != 0):
		return fmt.Errorf("--lease must be whole seconds, and at least %s", minLease)
	}
	if _, err := exec.LookPath(spec.Tiphys); err != nil {
		return fmt.Errorf("--tiphys must name the controller's binary: %w", err)
	}
	return nil
}

// runChaos logs progress to stderr and prints the report to stdout.
func runChaos(ctx context.Context, command string, args []string) error {
	spec, where, err := parseChaosOptions(command, args)
	if err != nil {
		return err
	}
	fmt.Printf("%s with --seed %d, on %s\n", command, spec.Seed, meter.Hardware())
	start := time.Now()
	done, err := where.run(ctx, job{Chaos: spec}, func(line string) { fmt.Fprintln(os.Stderr, line) })
	if ctx.Err() != nil {
		return errors.Join(errors.New("interrupted"), err)
	}
	if done.Verdict == nil {
		return err
	}
	fmt.Print("\n", done.Verdict.Report)
	if done.Verdict.Error != "" {
		return errors.Join(fmt.Errorf("%s FAILED with --seed %d:\n%s", command, spec.Seed, done.Verdict.Error), err)
	}
	if err == nil {
		fmt.Printf("\n%s passed in %s\n", command, time.Since(start).Round(time.Second))
	}
	return err
}
