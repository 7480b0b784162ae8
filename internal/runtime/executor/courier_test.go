package executor

import (
	"bufio"
	"io"
	"strings"
	"syscall"
	"testing"

	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
)

func TestCourierOutlastsSIGTERMUntilItIsDismissed(t *testing.T) {
	s := newStep(t, execapi.Run{Result: true, Command: []string{"cat"}})
	s.Stdin = strings.NewReader(noise(execapi.MaxValue))
	check(t, s.Run())

	courier := executor(t, s.courier.Args()...)
	stdout, err := courier.StdoutPipe()
	check(t, err)
	check(t, courier.Start())
	// The report is far larger than a pipe, so the courier cannot have printed it all yet.
	log := bufio.NewReader(stdout)
	_, err = log.Peek(1)
	check(t, err)
	check(t, courier.Process.Signal(syscall.SIGTERM))
	_, err = io.CopyN(io.Discard, log, execapi.MaxValue)
	check(t, err)
	check(t, courier.Process.Signal(syscall.SIGTERM))

	s.dismissCourier()
	_, err = io.Copy(io.Discard, log)
	check(t, err)
	check(t, courier.Wait())
}

func TestCourierWithNothingToCarryEndsByItself(t *testing.T) {
	s := newStep(t, execapi.Run{Result: true, Command: shell("echo small")})
	check(t, s.Run())
	if log, err := executor(t, s.courier.Args()...).CombinedOutput(); err != nil || len(log) > 0 {
		t.Errorf("the courier printed %q and ended with %v", log, err)
	}
}

func TestCourierOfAContainerThatNeverStartsEndsWhenDismissed(t *testing.T) {
	s := newStep(t, execapi.Run{Result: true})
	s.dismissCourier()
	check(t, executor(t, s.courier.Args()...).Run())
}
