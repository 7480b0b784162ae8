package main

import (
	"context"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tiphys-io/tiphys/benchmarks/internal/load"
	"github.com/tiphys-io/tiphys/benchmarks/internal/report"
)

// TestMain lets the test binary play the harness's child roles.
func TestMain(m *testing.M) {
	if len(os.Args) == 2 && (os.Args[1] == trialRole || os.Args[1] == controlPlaneRole) {
		main()
		return
	}
	os.Exit(m.Run())
}

// The stand-ins' writes are known exactly, so they also prove the metering.
func TestStandInsPassTheChecksWithTheirKnownWrites(t *testing.T) {
	path := filepath.Join(t.TempDir(), "results.json")
	if err := run(t.Context(), []string{"--runs=1", "--scenario=many=20,chain=20,fanout=20,scale=20", "--json", path}); err != nil {
		t.Fatal(err)
	}
	saved, err := report.Load(path)
	if err != nil {
		t.Fatal(err)
	}
	var got []float64
	for _, trial := range saved.Trials {
		got = append(got, trial.Figures[report.WritesPerPod])
	}
	// A starved API server may count a write or two late.
	near := func(a, b float64) bool { return math.Abs(a-b) < 0.11 }
	if want := []float64{2, 4, 2, 3.05, 2, 2.1, 2, 3}; !slices.EqualFunc(got, want, near) {
		t.Errorf("writes per pod of the floor and the ledger = %v, want %v", got, want)
	}
}

func TestSemaphoreScenarioReportsHowBusyItsSlotsWere(t *testing.T) {
	path := filepath.Join(t.TempDir(), "results.json")
	if err := run(t.Context(), []string{"--runs=1", "--scenario=semaphore=20", "--pod-time=50ms", "--contestant=ledger", "--json", path}); err != nil {
		t.Fatal(err)
	}
	saved, err := report.Load(path)
	if err != nil {
		t.Fatal(err)
	}
	// Two slots take ten pods each, one after another.
	if figures := saved.Trials[0].Figures; figures[report.SlotsBusy] <= 0 || figures[report.SlotsBusy] >= 100 || figures[report.Complete] < 0.5 {
		t.Errorf("figures = %v, want a share between 0 and 100 and at least 0.5 s", figures)
	}
}

func TestTimeLimitGivesALowerBoundAndFailsTheRun(t *testing.T) {
	path := filepath.Join(t.TempDir(), "results.json")
	err := run(t.Context(), []string{"--runs=1", "--scenario=many=4", "--contestant=floor", "--time-limit=1ns", "--json", path})
	if err == nil || !strings.Contains(err.Error(), "1 of 1 trials FAILED") {
		t.Fatalf("error = %v, want a failed trial", err)
	}
	saved, err := report.Load(path)
	if err != nil {
		t.Fatal(err)
	}
	if trial := saved.Trials[0]; !trial.TimedOut || !slices.Contains(trial.AtLeast, report.Complete) {
		t.Errorf("trial = %+v, want it timed out with a lower bound", trial)
	}
}

func TestAmbientKubeconfigIsNotUsed(t *testing.T) {
	t.Setenv("KUBECONFIG", filepath.Join(t.TempDir(), "ambient"))
	err := run(t.Context(), []string{"--scenario=many=1", "--cluster-exec=env"})
	if err == nil || !strings.Contains(err.Error(), "ended without an answer") {
		t.Errorf("error = %v, want the trial to refuse to start", err)
	}
}

func TestArgoIsTunedThenTakesTurnsAtItsBest(t *testing.T) {
	opts, err := parseOptions([]string{"--scenario=chain", "--runs=2", "--contestant=floor,argo", "--argo", os.Args[0], "--argo-crds=.", "--kubeconfig=unused"})
	if err != nil {
		t.Fatal(err)
	}
	var order []string
	b := &benchmark{options: opts, display: newDisplay(os.Stderr)}
	b.runTrial = func(_ context.Context, spec load.Spec, _ func(string)) (*report.Trial, error) {
		order = append(order, fmt.Sprint(spec.Contestant, spec.RequeueTime))
		took := map[string]float64{"1s": 50, "100ms": 4, "10ms": 6}[spec.RequeueTime]
		return &report.Trial{Figures: map[report.Figure]float64{report.Complete: took}}, nil
	}
	if err := b.run(t.Context()); err != nil {
		t.Fatal(err)
	}
	if want := []string{"argo1s", "argo100ms", "argo10ms", "floor", "argo100ms", "floor", "argo100ms"}; !slices.Equal(order, want) {
		t.Errorf("trials = %v, want %v", order, want)
	}
}

func TestChaosSizesItsPhaseWithTwoInstances(t *testing.T) {
	for args, want := range map[string]int{
		"":                                     333,
		"--workflows=90 --kills=2 --rounds=1":  30,
		"--workflows=0":                        72,
		"--shared-workflows=0":                 0,
		"--workflows=0 --shared-workflows=100": 100,
	} {
		spec, _, err := parseChaosOptions(chaosCommand, append(strings.Fields(args), "--tiphys", os.Args[0]))
		if err != nil || spec.Shared.Workflows != want {
			t.Errorf("%q: spec = %+v, error = %v, want %d shared workflows", args, spec, err, want)
		}
	}
	for args, want := range map[string]string{"--shared-workflows=5": "0 or at least 72", "--workflows=0 --shared-workflows=0": "both 0"} {
		if _, _, err := parseChaosOptions(chaosCommand, strings.Fields(args)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: error = %v, want %q", args, err, want)
		}
	}
}

func TestBadFlagsAreNamed(t *testing.T) {
	for arg, want := range map[string]string{
		"--scenario=mny":           `"mny" is none of many`,
		"--scenario=many=0":        "not a positive whole number",
		"--scenario=parallel":      "needs a cluster with a kubelet",
		"--scenario=up":            "--tiphys-cli to name",
		"--scenario=outputs":       "only the contestants [tiphys argo]",
		"--contestant=tiphys":      "--tiphys must name",
		"--contestant=other":       `"other" is none of`,
		"--cluster-up=true":        "go together",
		"--kubeconfig=":            "--kubeconfig is empty",
		"--runs=0":                 "must be positive",
		"--no-wait-release=argo:x": "CONTESTANT:SCENARIO",
		"--report":                 "at least one JSON file",
	} {
		if _, err := parseOptions([]string{arg}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: error = %v, want %q", arg, err, want)
		}
	}
}
