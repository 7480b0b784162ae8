// Command benchmarks measures Tiphys beside the API server's floor and, given
// its binary, Argo's controller. As `benchmarks chaos` and `benchmarks churn` it
// checks Tiphys under faults and for leaks, and as `benchmarks list` it times pages
// of a large archive. README.md describes the scenarios and the method.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/pflag"
	"k8s.io/klog/v2"

	"github.com/tiphys-io/tiphys/benchmarks/internal/meter"
	"github.com/tiphys-io/tiphys/benchmarks/internal/report"
)

func main() {
	klog.SetLogger(logr.Discard()) // What matters comes back as an error; the rest would garble the display.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := run(ctx, os.Args[1:])
	stop()
	if err != nil && !errors.Is(err, pflag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "benchmarks:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string) error {
	if len(args) > 0 {
		switch args[0] {
		case trialRole:
			return serveTrial(ctx)
		case controlPlaneRole:
			return serveControlPlane(ctx)
		case chaosCommand, churnCommand:
			return runChaos(ctx, args[0], args[1:])
		case listCommand:
			return runList(ctx, args[1:])
		}
	}
	opts, err := parseOptions(args)
	if err != nil {
		return err
	}
	for _, path := range []string{opts.jsonPath, opts.svgPath} {
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
	}
	if len(opts.reports) > 0 {
		merged, err := report.Load(opts.reports...)
		if err != nil {
			return err
		}
		fmt.Print(merged.Table())
		return opts.save(merged)
	}
	b := &benchmark{options: opts, runTrial: opts.cluster.runTrial, display: newDisplay(os.Stderr)}
	invocation := report.Invocation{Command: commandLine(args), Hardware: meter.Hardware(), Started: time.Now().UTC()}
	b.report.Invocations = []report.Invocation{invocation}
	err = b.run(ctx)
	if len(b.report.Trials) > 0 {
		fmt.Print(b.report.Table())
	}
	return err
}

// save writes the files that were asked for.
func (o *options) save(r *report.Report) error {
	if o.jsonPath != "" {
		if err := r.Save(o.jsonPath); err != nil {
			return err
		}
	}
	if o.svgPath == "" {
		return nil
	}
	return os.WriteFile(o.svgPath, []byte(r.Chart()), 0o644)
}

var shellSafe = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

// commandLine quotes the arguments so that they can be pasted into a shell.
func commandLine(args []string) string {
	words := []string{"go run ./benchmarks"}
	for _, arg := range args {
		if !shellSafe.MatchString(arg) {
			arg = "'" + strings.ReplaceAll(arg, "'", `'\''`) + "'"
		}
		words = append(words, arg)
	}
	return strings.Join(words, " ")
}
