package main

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/tiphys-io/tiphys/benchmarks/internal/chaos"
	"github.com/tiphys-io/tiphys/benchmarks/internal/load"
	"github.com/tiphys-io/tiphys/benchmarks/internal/report"
	"github.com/tiphys-io/tiphys/benchmarks/internal/rig"
	"github.com/tiphys-io/tiphys/internal/localcluster/controlplane"
)

// The harness runs itself in two roles, so that each trial has a fresh heap and
// the API server's CPU time is its own. A child exits when its standard input
// closes, which works through any prefix and even if the parent is killed.
const (
	trialRole        = "internal-trial"
	controlPlaneRole = "internal-control-plane"
)

// job is what a trial's process is to run: a benchmark's trial or a chaos run.
type job struct {
	Cluster rig.Cluster
	Load    *load.Spec
	Chaos   *chaos.Spec
}

// local reports whether the job starts a cluster itself.
func (j *job) local() bool { return j.Load != nil && load.Lookup(j.Load.Scenario).Local }

// message is one line from a child. Any but a progress line is its answer.
type message struct {
	Progress   string         `json:"progress,omitempty"`
	Kubeconfig string         `json:"kubeconfig,omitempty"`
	Result     *report.Trial  `json:"result,omitempty"`
	Verdict    *chaos.Verdict `json:"verdict,omitempty"`
}

type child struct {
	role   string
	cmd    *exec.Cmd
	stdin  io.Closer
	stdout *bufio.Scanner
}

// startChild runs this program in a role, behind a shell prefix if there is one.
func startChild(ctx context.Context, prefix, role string, j *job) (*child, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cmd := exec.Command("sh", "-c", prefix+` "$@"`, "sh", self, role)
	// Only the prefix may supply KUBECONFIG: the one in our environment was not asked for.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "KUBECONFIG=") })
	cmd.Stderr = os.Stderr
	// Ctrl-C reaches the parent alone, which then stops things in order.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("start %s: %w", role, err)
	}
	context.AfterFunc(ctx, func() { _ = stdin.Close() }) // An interrupt stops the child.
	_ = json.NewEncoder(stdin).Encode(j)                 // If the child is already gone, await and stop say why.
	return &child{role: role, cmd: cmd, stdin: stdin, stdout: bufio.NewScanner(stdout)}, nil
}

// await relays progress until the child answers. It skips what a prefix prints.
func (c *child) await(progress func(string)) (message, error) {
	for c.stdout.Scan() {
		var m message
		switch err := json.Unmarshal(c.stdout.Bytes(), &m); {
		case err != nil || m == message{}:
		case m.Progress != "":
			progress(m.Progress)
		default:
			return m, nil
		}
	}
	return message{}, errors.Join(fmt.Errorf("%s ended without an answer", c.role), c.stdout.Err())
}

func (c *child) stop() error {
	_ = c.stdin.Close() // An interrupt may have closed it already.
	if err := c.cmd.Wait(); err != nil {
		_ = syscall.Kill(-c.cmd.Process.Pid, syscall.SIGKILL) // A trial that crashed leaves its controller.
		return fmt.Errorf("%s: %w", c.role, err)
	}
	return nil
}

// tiedToParent returns a context that ends when standard input does.
func tiedToParent(ctx context.Context) context.Context {
	signal.Ignore(syscall.SIGPIPE) // Writing to a dead parent must not cut the clean-up short.
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer cancel()
		_, _ = io.Copy(io.Discard, os.Stdin) // A broken input means the same as a closed one.
	}()
	return ctx
}

func send(m message) error { return json.NewEncoder(os.Stdout).Encode(m) }

// serveTrial runs the job described on standard input.
func serveTrial(ctx context.Context) error {
	var j job
	if err := json.NewDecoder(os.Stdin).Decode(&j); err != nil {
		return fmt.Errorf("read the trial from standard input, which --cluster-exec must pass on: %w", err)
	}
	j.Cluster.Kubeconfig = cmp.Or(j.Cluster.Kubeconfig, os.Getenv("KUBECONFIG"))
	if j.Cluster.Kubeconfig == "" && !j.local() {
		return errors.New("--cluster-exec did not set KUBECONFIG")
	}
	ctx = tiedToParent(ctx)
	progress := func(status string) {
		_ = send(message{Progress: status}) // Sending the result reports a broken pipe.
	}
	if j.Chaos != nil {
		j.Chaos.Cluster = j.Cluster
		return send(message{Verdict: chaos.Run(ctx, j.Chaos, progress)})
	}
	j.Load.Cluster = j.Cluster
	return send(message{Result: load.Run(ctx, j.Load, progress)})
}

// serveControlPlane runs a throwaway embedded control plane until standard input closes.
func serveControlPlane(ctx context.Context) (err error) {
	var j job
	if err := json.NewDecoder(os.Stdin).Decode(&j); err != nil {
		return fmt.Errorf("read the trial from standard input: %w", err)
	}
	ctx = tiedToParent(ctx)
	dir := j.Cluster.Dir
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }() // The parent may have been killed.
	// A bare API server collects no garbage either, and the results should compare.
	plane, err := controlplane.Start(ctx, controlplane.Options{Dir: dir, DisableGC: true, Logs: rig.LogFiles(dir), AdmitPod: rig.Stall})
	if err != nil {
		return fmt.Errorf("start the embedded control plane: %w", err)
	}
	defer func() { err = errors.Join(err, plane.Close()) }()
	if err := send(message{Kubeconfig: plane.Kubeconfig()}); err != nil {
		return err
	}
	<-ctx.Done()
	return nil
}
