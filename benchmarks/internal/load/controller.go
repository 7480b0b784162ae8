package load

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/tiphys-io/tiphys/benchmarks/internal/report"
)

const (
	stopGrace = 3 * time.Second
	logTail   = 2000
	// disabled is in flow style because Argo reads a one-line value in place, after its key.
	disabled = "{enabled: false}"
)

// controller is a running Tiphys or Argo controller.
type controller struct {
	pid int
	log *os.File
	// health and metrics are Tiphys's addresses. They are empty for Argo.
	health, metrics string
	cancel          context.CancelFunc
	exited          chan struct{}
}

// untuned reports whether the contestant runs at its default settings.
func (s *Spec) untuned() bool { return s.Contestant == report.Tiphys && s.scenario().atDefaults }

func controllerConfig(spec *Spec) map[string]string {
	if spec.untuned() {
		return nil
	}
	config := map[string]string{"nodeEvents": disabled, "workflowEvents": disabled}
	if spec.Contestant == report.Argo {
		config["metricsConfig"] = disabled // Nothing reads them, and their port is fixed.
	}
	return config
}

// commandLine returns the controller's program and arguments, and what to add to its environment.
func (c *controller) commandLine(spec *Spec, namespace string) (program string, args, env []string) {
	args = []string{"-n", namespace, "--kubeconfig", spec.Kubeconfig}
	env = []string{"LEADER_ELECTION_DISABLE=true"}
	if spec.SharedCluster {
		args = append(args, "--namespaced", "--managed-namespace", namespace)
	}
	if !spec.untuned() {
		args = append(args, "--loglevel", "warn", "--qps", strconv.Itoa(spec.QPS), "--burst", strconv.Itoa(spec.Burst),
			"--workflow-workers", strconv.Itoa(spec.WorkflowWorkers), "--pod-cleanup-workers", strconv.Itoa(spec.PodCleanupWorkers))
	}
	if spec.Contestant == report.Argo {
		if spec.ArgoExecutorImage != "" {
			args = append(args, "--executor-image", spec.ArgoExecutorImage)
		}
		return spec.Argo, args, append(env, "ARGO_POD_STATUS_CAPTURE_FINALIZER=true", "DEFAULT_REQUEUE_TIME="+spec.RequeueTime)
	}
	args = append(args, "--health-address", c.health, "--metrics-address", c.metrics)
	if spec.ExecutorImage != "" {
		args = append(args, "--executor-image", spec.ExecutorImage)
	}
	if spec.ProfileDir != "" {
		args = append(args, "--pprof")
	}
	return spec.Tiphys, append(args, spec.TiphysArgs...), env
}

// startController starts the contestant's controller and tells fail when it exits.
func startController(spec *Spec, namespace string, fail func(error)) (*controller, error) {
	c := &controller{exited: make(chan struct{})}
	var err error
	if spec.Contestant == report.Tiphys {
		if c.health, c.metrics, err = freeAddresses(); err != nil {
			return nil, err
		}
	}
	if c.log, err = os.CreateTemp("", "tiphys-benchmarks-*.log"); err != nil {
		return nil, err
	}
	// The process outlives the trial's context, so that a trial that timed out can still be metered.
	ctx, cancel := context.WithCancel(context.Background())
	c.cancel = cancel
	program, args, env := c.commandLine(spec, namespace)
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env = append(os.Environ(), env...)
	cmd.Stdout, cmd.Stderr = c.log, c.log
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = stopGrace
	if err := cmd.Start(); err != nil {
		close(c.exited)
		return nil, errors.Join(fmt.Errorf("start %s: %w", spec.Contestant, err), c.stop())
	}
	c.pid = cmd.Process.Pid
	go func() {
		defer close(c.exited)
		_ = cmd.Wait() // ProcessState says the same, and also covers an exit with status 0.
		fail(fmt.Errorf("the controller ended: %s", cmd.ProcessState))
	}()
	return c, nil
}

func (c *controller) stop() error {
	c.cancel()
	<-c.exited
	return errors.Join(c.log.Close(), os.Remove(c.log.Name()))
}

// awaitReady waits for Tiphys's probe. Argo has none, and proves itself on the warm-up workflow.
func (c *controller) awaitReady(ctx context.Context) error {
	if c.health == "" {
		return nil
	}
	return wait.PollUntilContextCancel(ctx, setupPoll, true, func(ctx context.Context) (bool, error) {
		_, err := fetch(ctx, c.health, "/readyz")
		return err == nil, nil
	})
}

// withLog adds the end of the controller's log to an error.
func (c *controller) withLog(cause error) error {
	text, _ := os.ReadFile(c.log.Name()) // The cause matters more than an unreadable log.
	if len(text) == 0 {
		return cause
	}
	return fmt.Errorf("%w\nthe controller's log ends:\n%s", cause, strings.TrimSpace(string(text[max(0, len(text)-logTail):])))
}

// freeAddresses returns two distinct loopback addresses that were free a moment ago.
func freeAddresses() (string, string, error) {
	first, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", "", err
	}
	second, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", "", errors.Join(err, first.Close())
	}
	return first.Addr().String(), second.Addr().String(), errors.Join(first.Close(), second.Close())
}

func fetch(ctx context.Context, address, path string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address+path, nil)
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("GET %s from the controller: %s", path, response.Status)
	}
	return io.ReadAll(response.Body)
}
