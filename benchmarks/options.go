package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/tiphys-io/tiphys/benchmarks/internal/load"
	"github.com/tiphys-io/tiphys/benchmarks/internal/report"
)

type options struct {
	settings      load.Settings
	cluster       cluster
	cases         []report.Case
	contestants   []report.Contestant
	runs          int
	requeueTimes  []time.Duration
	noWaitRelease []string

	jsonPath, svgPath string
	// reports are saved results to render in place of a run.
	reports []string
}

func parseOptions(args []string) (*options, error) {
	o := &options{}
	flags := pflag.NewFlagSet("benchmarks", pflag.ContinueOnError)
	flags.SortFlags = false
	scenarios := flags.StringSlice("scenario", []string{"many", "chain", "fanout", "storm"},
		"scenarios as NAME or NAME=SIZE, of "+scenarioList())
	contestants := flags.StringSlice("contestant", nil,
		"of floor, ledger, tiphys and argo (default floor, ledger and each controller with a path)")
	render := flags.Bool("report", false, "run nothing: merge and render the JSON files given as arguments")
	o.addFlags(flags)
	if err := flags.Parse(args); err != nil {
		return nil, err
	}
	switch {
	case *render && flags.NArg() == 0:
		return nil, errors.New("--report needs at least one JSON file")
	case *render:
		o.reports = flags.Args()
		return o, nil
	case flags.NArg() > 0:
		return nil, fmt.Errorf("unexpected argument %q", flags.Arg(0))
	}
	return o, errors.Join(o.setCases(*scenarios), o.setContestants(*contestants), o.cluster.validate(flags), o.validate())
}

func (o *options) addFlags(flags *pflag.FlagSet) {
	s := &o.settings
	flags.IntVar(&o.runs, "runs", 3, "trials of each contestant in each scenario")
	flags.DurationVar(&s.TimeLimit, "time-limit", 15*time.Minute, "limit for one trial, without its set-up")
	flags.DurationVar(&s.PodTime, "pod-time", 7*time.Second, "how long each pod runs in the semaphore scenario")
	flags.StringSliceVar(&o.noWaitRelease, "no-wait-release", nil,
		"do not wait for pods to be released by CONTESTANT or CONTESTANT:SCENARIO")
	flags.StringVar(&o.jsonPath, "json", "", "write the results to this file, after each trial")
	flags.StringVar(&o.svgPath, "svg", "", "write the chart to this file, after each trial")
	flags.StringVar(&s.ProfileDir, "profile", "", "save Tiphys's CPU and heap profiles in this directory")

	flags.StringVar(&s.Tiphys, "tiphys", "", "path to tiphys-controller")
	flags.StringVar(&s.TiphysCLI, "tiphys-cli", "", "path to tiphys, for the scenario up")
	flags.StringArrayVar(&s.TiphysArgs, "tiphys-arg", nil, "one more argument for tiphys-controller (repeatable)")
	flags.StringVar(&s.Argo, "argo", "", "path to Argo's workflow-controller")
	flags.StringVar(&s.ArgoCRDs, "argo-crds", "", "directory with Argo's minimal CRDs")
	flags.DurationSliceVar(&o.requeueTimes, "argo-requeue",
		[]time.Duration{time.Second, 100 * time.Millisecond, 10 * time.Millisecond},
		"Argo's DEFAULT_REQUEUE_TIME; of several, one trial each picks the best for a scenario")
	flags.IntVar(&s.QPS, "qps", 5000, "both controllers' --qps")
	flags.IntVar(&s.Burst, "burst", 10000, "both controllers' --burst")
	flags.IntVar(&s.WorkflowWorkers, "workflow-workers", 32, "both controllers' --workflow-workers")
	flags.IntVar(&s.PodCleanupWorkers, "pod-cleanup-workers", 32, "both controllers' --pod-cleanup-workers")
	flags.StringVar(&s.Image, "image", "busybox", "the steps' image")
	flags.StringVar(&s.ExecutorImage, "executor-image", "", "Tiphys's --executor-image")
	flags.StringVar(&s.HostIP, "host-ip", "", "the address at which pods reach this program, which serves their artifacts")
	flags.StringVar(&s.ArgoExecutorImage, "argo-executor-image", "", "Argo's --executor-image")

	o.cluster.addFlags(flags)
}

func scenarioList() string {
	var names []string
	for _, s := range load.Scenarios {
		names = append(names, report.Case{Scenario: s.Name, Size: s.DefaultSize}.String())
	}
	return strings.Join(names, ", ")
}

func (o *options) setCases(words []string) error {
	for _, word := range words {
		name, size, sized := strings.Cut(word, "=")
		scenario := load.Lookup(name)
		if scenario == nil {
			return fmt.Errorf("--scenario: %q is none of %s", name, scenarioList())
		}
		if err := o.checkNeeds(scenario); err != nil {
			return fmt.Errorf("--scenario: %s needs %w", name, err)
		}
		if scenario.Serves && o.settings.HostIP == "" {
			return fmt.Errorf("--scenario: %s needs --host-ip, at which pods reach this program", name)
		}
		c := report.Case{Scenario: name, Size: scenario.DefaultSize}
		if sized {
			var err error
			if c.Size, err = strconv.Atoi(size); err != nil || c.Size < 1 {
				return fmt.Errorf("--scenario: the size in %q is not a positive whole number", word)
			}
		}
		if !slices.Contains(o.cases, c) {
			o.cases = append(o.cases, c)
		}
	}
	if len(o.cases) == 0 {
		return errors.New("--scenario is empty")
	}
	return nil
}

// checkNeeds returns what a scenario lacks.
func (o *options) checkNeeds(s *load.Scenario) error {
	switch {
	case s.RealKubelet && o.cluster.embedded():
		return errors.New("a cluster with a kubelet: give --kubeconfig or --cluster-exec")
	case s.OwnCluster && o.cluster.shared():
		return errors.New("a cluster of its own: give --cluster-up, or no cluster")
	case s.Local:
		if _, err := exec.LookPath(o.settings.TiphysCLI); err != nil {
			return fmt.Errorf("--tiphys-cli to name the binary tiphys: %w", err)
		}
	}
	return nil
}

func (o *options) setContestants(names []string) error {
	for _, name := range names {
		if !slices.Contains(report.Contestants, report.Contestant(name)) {
			return fmt.Errorf("--contestant: %q is none of %v", name, report.Contestants)
		}
	}
	programs := map[report.Contestant]string{report.Tiphys: o.settings.Tiphys, report.Argo: o.settings.Argo}
	for _, who := range report.Contestants {
		program, isController := programs[who]
		byDefault := len(names) == 0 && (!isController || program != "")
		if !byDefault && !slices.Contains(names, string(who)) {
			continue
		}
		if _, err := exec.LookPath(program); isController && err != nil {
			return fmt.Errorf("--%s must name the controller's binary: %w", who, err)
		}
		if _, err := os.ReadDir(o.settings.ArgoCRDs); who == report.Argo && err != nil {
			return fmt.Errorf("--argo-crds must name the directory of Argo's CRDs: %w", err)
		}
		o.contestants = append(o.contestants, who)
	}
	return nil
}

func (o *options) validate() error {
	s := &o.settings
	if min(o.runs, s.QPS, s.Burst, s.WorkflowWorkers, s.PodCleanupWorkers) < 1 || min(s.TimeLimit, s.PodTime) <= 0 {
		return errors.New("--runs, --time-limit, --pod-time, --qps, --burst and the numbers of workers must be positive")
	}
	for _, c := range o.cases {
		if len(o.contestants) > 0 && len(o.entrants(c)) == 0 {
			return fmt.Errorf("--scenario: only the contestants %v take part in %s", load.Lookup(c.Scenario).Only, c.Scenario)
		}
	}
	for _, word := range o.noWaitRelease {
		who, scenario, scoped := strings.Cut(word, ":")
		if !slices.Contains(report.Contestants, report.Contestant(who)) || scoped && load.Lookup(scenario) == nil {
			return fmt.Errorf("--no-wait-release: %q is not CONTESTANT or CONTESTANT:SCENARIO", word)
		}
	}
	return nil
}

// entrants returns the contestants that take part in a case.
func (o *options) entrants(c report.Case) []report.Contestant {
	only := load.Lookup(c.Scenario).Only
	return slices.DeleteFunc(slices.Clone(o.contestants), func(who report.Contestant) bool {
		return only != nil && !slices.Contains(only, who)
	})
}

func (o *options) skipsRelease(who report.Contestant, c report.Case) bool {
	return slices.Contains(o.noWaitRelease, string(who)) || slices.Contains(o.noWaitRelease, string(who)+":"+c.Scenario)
}
