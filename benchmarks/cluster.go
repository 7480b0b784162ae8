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

func (c *cluster) validate() error {
	switch {
	case (c.up == "") != (c.down == ""):
		return errors.New("--cluster-up and --cluster-down go together")
	case c.kubeconfig != "" && c.exec != "":
		return errors.New("give --kubeconfig or --cluster-exec, not both")
	case c.up != "" && c.kubeconfig == "" && c.exec == "":
		return errors.New("--cluster-up needs --cluster-exec or --kubeconfig to reach the cluster")
	}
	return nil
}

// runTrial provides a cluster and runs one trial on it, in a process of its own.
func (c *cluster) runTrial(ctx context.Context, spec load.Spec, progress func(string)) (_ *report.Trial, err error) {
	spec.Kubeconfig = c.kubeconfig
	switch {
	case c.embedded():
		plane, startErr := startChild(ctx, "", controlPlaneRole, nil)
		if startErr != nil {
			return nil, startErr
		}
		defer func() { err = errors.Join(err, plane.stop()) }()
		ready, readyErr := plane.await(progress)
		if readyErr != nil {
			return nil, readyErr
		}
		spec.Kubeconfig = ready.Kubeconfig
	case c.up != "":
		defer func() {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), downLimit)
			defer cancel()
			err = errors.Join(err, shell(ctx, c.down))
		}()
		if err := shell(ctx, c.up); err != nil {
			return nil, err
		}
	default:
		spec.SharedCluster = true
	}
	trial, err := startChild(ctx, c.exec, trialRole, &spec)
	if err != nil {
		return nil, err
	}
	done, err := trial.await(progress)
	return done.Result, errors.Join(err, trial.stop())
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
