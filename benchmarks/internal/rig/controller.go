package rig

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	stopGrace = 3 * time.Second
	logTail   = 2000
	readyPoll = 20 * time.Millisecond
)

// Command describes a controller's process.
type Command struct {
	Program string
	// Env is added to our own environment.
	Args, Env []string
	// Probed is set for Tiphys, which is then given addresses for its probes and its metrics.
	Probed bool
}

// Controller is a running Tiphys or Argo controller.
type Controller struct {
	Command Command
	PID     int
	// Health and Metrics are Tiphys's addresses. They are empty for Argo.
	Health, Metrics string
	// Exited is closed when the process has gone.
	Exited chan struct{}

	cmd   *exec.Cmd
	log   *os.File
	ended atomic.Bool
}

// StartController starts a process that lives until it is ended or closed.
func StartController(command Command) (*Controller, error) {
	c := &Controller{Command: command, Exited: make(chan struct{})}
	args := command.Args
	var err error
	if command.Probed {
		if c.Health, c.Metrics, err = freeAddresses(); err != nil {
			return nil, err
		}
		args = slices.Concat([]string{"--health-address", c.Health, "--metrics-address", c.Metrics}, args)
	}
	if c.log, err = os.CreateTemp("", "tiphys-benchmarks-*.log"); err != nil {
		return nil, err
	}
	c.cmd = exec.Command(command.Program, args...)
	c.cmd.Env = append(os.Environ(), command.Env...)
	c.cmd.Stdout, c.cmd.Stderr = c.log, c.log
	if err := c.cmd.Start(); err != nil {
		return nil, errors.Join(fmt.Errorf("start %s: %w", command.Program, err), c.removeLog())
	}
	c.PID = c.cmd.Process.Pid
	go func() {
		defer close(c.Exited)
		_ = c.cmd.Wait() // State says the same, and also covers an exit with status 0.
	}()
	return c, nil
}

// Signal sends a signal, unless the process has gone.
func (c *Controller) Signal(signal syscall.Signal) {
	_ = c.cmd.Process.Signal(signal) // Exited tells of a process that has gone.
}

// End sends a signal that is meant to end the process.
func (c *Controller) End(signal syscall.Signal) {
	c.ended.Store(true)
	c.Signal(signal)
}

// Ended reports whether the process was asked to end.
func (c *Controller) Ended() bool { return c.ended.Load() }

// State says how the process ended. It may be called once Exited is closed.
func (c *Controller) State() *os.ProcessState { return c.cmd.ProcessState }

// Close ends the process, by force if need be, and removes its log.
func (c *Controller) Close() error {
	c.End(syscall.SIGTERM)
	defer time.AfterFunc(stopGrace, func() { c.End(syscall.SIGKILL) }).Stop()
	<-c.Exited
	return c.removeLog()
}

func (c *Controller) removeLog() error { return errors.Join(c.log.Close(), os.Remove(c.log.Name())) }

// AwaitReady waits for Tiphys's probe. Argo has none, and proves itself on the warm-up workflow.
func (c *Controller) AwaitReady(ctx context.Context) error {
	if c.Health == "" {
		return nil
	}
	return c.AwaitPage(ctx, "/readyz")
}

// AwaitPage waits until a page of Tiphys's health address answers.
func (c *Controller) AwaitPage(ctx context.Context, path string) error {
	err := wait.PollUntilContextCancel(ctx, readyPoll, true, func(ctx context.Context) (bool, error) {
		_, err := Fetch(ctx, c.Health, path)
		return err == nil, nil
	})
	if err != nil {
		return context.Cause(ctx)
	}
	return nil
}

// Log returns all that the process has printed.
func (c *Controller) Log() string {
	text, _ := os.ReadFile(c.log.Name()) // It only ever adds to what a caller has to say.
	return string(text)
}

// WithLog adds the end of the controller's log to an error.
func (c *Controller) WithLog(cause error) error {
	text := c.Log()
	if text == "" {
		return cause
	}
	return fmt.Errorf("%w\nthe controller's log ends:\n%s", cause, strings.TrimSpace(text[max(0, len(text)-logTail):]))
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

// Fetch reads a page from one of a controller's addresses.
func Fetch(ctx context.Context, address, path string) ([]byte, error) {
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
