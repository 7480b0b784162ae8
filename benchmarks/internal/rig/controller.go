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
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/tiphys-io/tiphys/benchmarks/internal/meter"
)

const (
	stopGrace = 3 * time.Second
	logTail   = 2000
)

// Command describes a controller's process.
type Command struct {
	Program string
	// Env is added to our own environment.
	Args, Env []string
	// Probed is set for Tiphys, which is then given addresses for its probes and its metrics.
	Probed bool
	// Fail, if set, is told if the process ends without being asked to.
	Fail func(error)
}

// Controller is a running Tiphys or Argo controller.
type Controller struct {
	Command Command
	PID     int
	// Exited is closed when the process has gone.
	Exited chan struct{}

	// health and metrics are Tiphys's addresses. They are empty for Argo.
	health, metrics string
	cmd             *exec.Cmd
	log             *os.File
	ended           atomic.Bool
}

// StartController starts a process that lives until it is ended or closed.
func StartController(command Command) (*Controller, error) {
	c := &Controller{Command: command, Exited: make(chan struct{})}
	args := command.Args
	var err error
	if command.Probed {
		if c.health, c.metrics, err = FreeAddresses(); err != nil {
			return nil, err
		}
		args = slices.Concat([]string{"--health-address", c.health, "--metrics-address", c.metrics}, args)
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
		_ = c.cmd.Wait() // State says the same, and also covers an exit with status 0.
		close(c.Exited)
		if command.Fail != nil && !c.Ended() {
			command.Fail(fmt.Errorf("the controller ended: %s", c.State()))
		}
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

// AwaitReady waits for Tiphys's probe. Argo has none, and is ready once it has run the warm-up workflow.
func (c *Controller) AwaitReady(ctx context.Context) error {
	if c.health == "" {
		return nil
	}
	return c.AwaitPage(ctx, "/readyz")
}

// AwaitPage waits until a page of Tiphys's health address answers.
func (c *Controller) AwaitPage(ctx context.Context, path string) error {
	return Await(ctx, func() bool {
		_, err := c.Page(ctx, path)
		return err == nil
	})
}

// Page reads a page of Tiphys's health address, which also serves its profiles.
func (c *Controller) Page(ctx context.Context, path string) ([]byte, error) {
	return fetch(ctx, c.health, path)
}

// Scrape reads Tiphys's metrics.
func (c *Controller) Scrape(ctx context.Context) (meter.Metrics, error) {
	text, err := fetch(ctx, c.metrics, "/metrics")
	if err != nil {
		return nil, err
	}
	return meter.Parse(text)
}

// Log returns all that the process has printed.
func (c *Controller) Log() string {
	text, _ := os.ReadFile(c.log.Name()) // It only ever adds to what a caller has to say.
	return string(text)
}

// WithLog adds the end of the controller's log to an error, unless that is nil.
func (c *Controller) WithLog(cause error) error {
	text := c.Log()
	if cause == nil || text == "" {
		return cause
	}
	return fmt.Errorf("%w\nthe controller's log ends:\n%s", cause, strings.TrimSpace(text[max(0, len(text)-logTail):]))
}

// FreeAddresses returns two distinct loopback addresses that were free a moment ago.
func FreeAddresses() (string, string, error) {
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

// Save writes a log or a profile into dir, which it creates.
func Save(dir, name string, content []byte) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, name), content, 0o644)
}
