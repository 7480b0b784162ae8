package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/pflag"

	"github.com/tiphys-io/tiphys/benchmarks/internal/load"
	"github.com/tiphys-io/tiphys/benchmarks/internal/report"
)

const downLimit = 5 * time.Minute

// cluster says where trials run: on an existing cluster, on one that commands
// manage, or, if it is empty, on the embedded control plane.
type cluster struct {
	kubeconfig     string
	up, exec, down string
}

func (c *cluster) embedded() bool { return *c == cluster{} }

// shared reports whether the cluster outlives a trial.
func (c *cluster) shared() bool { return !c.embedded() && c.up == "" }

func (c *cluster) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&c.kubeconfig, "kubeconfig", "",
		"use this existing cluster, not a fresh embedded one; KUBECONFIG is never read unasked")
	flags.StringVar(&c.up, "cluster-up", "", "shell command that starts a fresh cluster before each trial")
	flags.StringVar(&c.exec, "cluster-exec", "", "shell prefix that runs a command with that cluster's KUBECONFIG")
	flags.StringVar(&c.down, "cluster-down", "", "shell command that removes the cluster after each trial")
}

func (c *cluster) validate(flags *pflag.FlagSet) error {
	switch {
	case flags.Changed("kubeconfig") && c.kubeconfig == "":
		return errors.New("--kubeconfig is empty")
	case (c.up == "") != (c.down == ""):
		return errors.New("--cluster-up and --cluster-down go together")
	case c.kubeconfig != "" && c.exec != "":
		return errors.New("give --kubeconfig or --cluster-exec, not both")
	case c.up != "" && c.kubeconfig == "" && c.exec == "":
		return errors.New("--cluster-up needs --cluster-exec or --kubeconfig to reach the cluster")
	}
	return nil
}

func (c *cluster) runTrial(ctx context.Context, spec load.Spec, progress func(string)) (*report.Trial, error) {
	done, err := c.run(ctx, job{Load: &spec}, progress)
	return done.Result, err
}

// run provides a cluster and runs one job on it, in a process of its own.
func (c *cluster) run(ctx context.Context, j job, progress func(string)) (_ message, err error) {
	j.Cluster.Kubeconfig = c.kubeconfig
	if j.Cluster.Dir, err = os.MkdirTemp("", "tiphys-benchmarks-"); err != nil {
		return message{}, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(j.Cluster.Dir)) }()
	prefix := c.exec
	switch {
	case j.local():
		prefix = ""
	case c.embedded():
		j.Cluster.Embedded = true
		plane, startErr := startChild(ctx, "", controlPlaneRole, &j)
		if startErr != nil {
			return message{}, startErr
		}
		defer func() { err = errors.Join(err, plane.stop()) }()
		ready, readyErr := plane.await(progress)
		if readyErr != nil {
			return message{}, readyErr
		}
		j.Cluster.Kubeconfig = ready.Kubeconfig
	case c.up != "":
		defer func() {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), downLimit)
			defer cancel()
			err = errors.Join(err, shell(ctx, c.down))
		}()
		if err := shell(ctx, c.up); err != nil {
			return message{}, err
		}
	default:
		j.Cluster.SharedCluster = true
	}
	trial, err := startChild(ctx, prefix, trialRole, &j)
	if err != nil {
		return message{}, err
	}
	done, err := trial.await(progress)
	return done, errors.Join(err, trial.stop())
}

// shell runs a command and shows its output only if it fails. The output goes
// to a file, since daemons that the command leaves behind would hold a pipe open.
func shell(ctx context.Context, command string) (err error) {
	log, err := os.CreateTemp("", "tiphys-benchmarks-*.log")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, log.Close(), os.Remove(log.Name())) }()
	cmd := exec.CommandContext(ctx, "sh", "-c", command)
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	if err := cmd.Run(); err != nil {
		output, _ := os.ReadFile(log.Name()) // The exit status matters more than an unreadable log.
		return fmt.Errorf("%s: %w\n%s", command, err, strings.TrimSpace(string(output)))
	}
	return nil
}
