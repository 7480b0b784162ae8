package executor

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
)

// TestMain makes the test binary the executor when it is called by that name.
func TestMain(m *testing.M) {
	if filepath.Base(os.Args[0]) == execapi.Executable {
		os.Exit(Main(os.Args[1:]))
	}
	os.Exit(m.Run())
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func executor(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	self, err := os.Executable()
	check(t, err)
	cmd := exec.CommandContext(t.Context(), self, args...)
	cmd.Args[0] = execapi.Executable
	return cmd
}

// A step is one "run" in a directory of its own, which holds the termination log.
type step struct {
	*exec.Cmd
	t              *testing.T
	stdout, stderr bytes.Buffer
	courier        execapi.Courier
}

func newStep(t *testing.T, request execapi.Run) *step {
	t.Helper()
	request.TerminationLog, request.Limit = "termination-log", execapi.MessageLimit(2)
	if request.Peers == "" {
		request.Peers, request.Name = t.TempDir(), "main"
	}
	s := &step{Cmd: executor(t, request.Args()...), t: t, courier: execapi.Courier{Peers: request.Peers, Name: "courier", From: request.Name}}
	s.Dir, s.Stdout, s.Stderr = t.TempDir(), &s.stdout, &s.stderr
	return s
}

func shell(script string) []string { return []string{"sh", "-c", script} }

// end takes the error of Run or Wait, and returns the report and the message.
func (s *step) end(err error, wantCode int) (*execapi.Report, string) {
	s.t.Helper()
	if exit := new(exec.ExitError); !errors.As(err, &exit) {
		check(s.t, err)
	}
	if code := s.ProcessState.ExitCode(); code != wantCode {
		s.t.Fatalf("exit code %d, want %d; stderr: %s", code, wantCode, &s.stderr)
	}
	termination, err := os.ReadFile(filepath.Join(s.Dir, "termination-log"))
	check(s.t, err)
	if len(termination) > execapi.MessageLimit(2) {
		s.t.Errorf("the termination message has %d bytes", len(termination))
	}
	envelope, err := execapi.Find(string(termination))
	check(s.t, err)
	var log []byte
	if envelope.Sealed() {
		s.dismissCourier()
		log, err = executor(s.t, s.courier.Args()...).Output()
		check(s.t, err)
	}
	outputs, err := envelope.Open(log)
	check(s.t, err)
	return outputs, execapi.Text(string(termination))
}

func (s *step) dismissCourier() {
	s.t.Helper()
	check(s.t, executor(s.t, (&execapi.Courier{Peers: s.courier.Peers, Dismiss: true}).Args()...).Run())
}

// noise returns printable text that compresses as little as such text can.
func noise(size int) string {
	random, text := rand.New(rand.NewPCG(1, 2)), make([]byte, size)
	for i := range text {
		text[i] = byte(' ' + random.IntN(95))
	}
	return string(text)
}

func TestStreamsPassThrough(t *testing.T) {
	s := newStep(t, execapi.Run{Result: true, Command: shell(`cat; echo warning >&2`)})
	s.Stdin = strings.NewReader("a \"b\" \\ é\n\n")
	outputs, _ := s.end(s.Run(), 0)
	if s.stdout.String() != "a \"b\" \\ é\n\n" || s.stderr.String() != "warning\n" {
		t.Errorf("stdout %q, stderr %q", &s.stdout, &s.stderr)
	}
	if *outputs.Result != "a \"b\" \\ é\n" {
		t.Errorf("result %q, want one newline trimmed", *outputs.Result)
	}
}

func TestResultIsWholeOrLeftOut(t *testing.T) {
	largest := noise(execapi.MaxValue)
	for name, tc := range map[string]struct {
		stdout string
		want   execapi.Report
	}{
		"empty":                  {"", execapi.Report{Result: new("")}},
		"largest":                {largest, execapi.Report{Result: &largest}},
		"largest with a newline": {largest + "\n", execapi.Report{Result: &largest}},
		"a byte longer":          {"x" + largest + "\n", execapi.Report{ResultTooLarge: true}},
		"far longer":             {strings.Repeat("x", 5<<20) + "\n", execapi.Report{ResultTooLarge: true}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newStep(t, execapi.Run{Result: true, Command: []string{"cat"}})
			s.Stdin = strings.NewReader(tc.stdout)
			if outputs, _ := s.end(s.Run(), 0); !reflect.DeepEqual(outputs, &tc.want) {
				t.Errorf("got a result: %t, too large: %t, stopped: %t", outputs.Result != nil, outputs.ResultTooLarge, outputs.Stopped)
			}
			if s.stdout.String() != tc.stdout {
				t.Error("stdout was altered")
			}
		})
	}
}

func TestParametersAreReadAfterAFailure(t *testing.T) {
	request := execapi.Run{Command: shell(`
		printf 'two\n\n' >text; : >empty; printf '\377' >binary; mkdir directory; mkfifo fifo
		cat >largest; cp largest large; echo >>largest; printf x >>large
		echo 'out of luck' >termination-log; exit 3`)}
	for _, name := range []string{"text", "empty", "largest", "large", "binary", "directory", "fifo", "missing"} {
		request.Parameters = append(request.Parameters, execapi.Parameter{Name: name, Path: name})
	}
	s := newStep(t, request)
	s.Stdin = strings.NewReader(noise(execapi.MaxValue))
	outputs, message := s.end(s.Run(), 3)

	if !maps.Equal(outputs.Parameters, map[string]string{"text": "two\n", "empty": "", "largest": noise(execapi.MaxValue)}) {
		t.Errorf("parameters = %.40q", outputs.Parameters)
	}
	if !maps.Equal(outputs.Unreadable, map[string]string{
		"large":     "large is larger than the limit of 1 MiB; pass it as an artifact",
		"binary":    "binary is not valid UTF-8",
		"directory": "directory is a directory",
		"fifo":      "fifo is not a regular file",
	}) || !maps.Equal(outputs.Missing, map[string]string{"missing": "open missing: no such file or directory"}) {
		t.Errorf("unreadable = %q", outputs.Unreadable)
	}
	if message != "out of luck" || outputs.Result != nil {
		t.Errorf("message %q, result %v", message, outputs.Result)
	}
}

func TestParametersPastTheTotalAreUnreadable(t *testing.T) {
	const fit = execapi.MaxTotal / execapi.MaxValue
	request := execapi.Run{Command: shell("cat >value")}
	for i := range fit + 1 {
		request.Parameters = append(request.Parameters, execapi.Parameter{Name: strconv.Itoa(i), Path: "value"})
	}
	s := newStep(t, request)
	s.Stdin = strings.NewReader(noise(execapi.MaxValue))
	outputs, _ := s.end(s.Run(), 0)
	if len(outputs.Parameters) != fit || !strings.Contains(outputs.Unreadable[strconv.Itoa(fit)], "2 MiB") {
		t.Errorf("%d parameters; unreadable: %q", len(outputs.Parameters), outputs.Unreadable)
	}
}

func TestSignalsReachTheCommand(t *testing.T) {
	for name, tc := range map[string]struct {
		script, want string
		code         int
	}{
		"handled": {`trap 'echo drained >out; exit 7' TERM; echo ready; while :; do sleep 0.05; done`, "drained", 7},
		"exits 0": {`trap 'echo half >out; exit 0' TERM; echo ready; while :; do sleep 0.05; done`, "half", 0},
		"fatal":   {`echo partial >out; echo ready; exec sleep 600`, "partial", 143},
	} {
		t.Run(name, func(t *testing.T) {
			s := newStep(t, execapi.Run{Parameters: []execapi.Parameter{{Name: "out", Path: "out"}}, Command: shell(tc.script)})
			s.Stdout = nil
			stdout, err := s.StdoutPipe()
			check(t, err)
			check(t, s.Start())
			_, err = bufio.NewReader(stdout).ReadString('\n')
			check(t, err)
			check(t, s.Process.Signal(syscall.SIGTERM))
			if outputs, _ := s.end(s.Wait(), tc.code); outputs.Parameters["out"] != tc.want || !outputs.Stopped {
				t.Errorf("outputs = %+v", outputs)
			}
		})
	}
}

func TestBackgroundProcessDoesNotHoldTheStep(t *testing.T) {
	// The background cat keeps stdout open until the test closes its input.
	input, hold, err := os.Pipe()
	check(t, err)
	defer func() { check(t, errors.Join(input.Close(), hold.Close())) }()
	s := newStep(t, execapi.Run{Result: true, Command: shell(`exec 3<&0; cat <&3 2>/dev/null & echo done`)})
	s.Stdin = input
	if outputs, _ := s.end(s.Run(), 0); *outputs.Result != "done" {
		t.Errorf("result %q", *outputs.Result)
	}
}

func TestOutputStillInThePipeAtTheDeadlineIsKept(t *testing.T) {
	pipe, input, err := os.Pipe()
	check(t, err)
	output, err := os.Create(filepath.Join(t.TempDir(), "log"))
	check(t, err)
	defer func() { check(t, errors.Join(pipe.Close(), input.Close(), output.Close())) }()
	_, err = io.WriteString(input, "last words")
	check(t, err)
	check(t, pipe.SetReadDeadline(time.Unix(1, 0)))

	kept := newTail(100)
	(&stream{pipe: pipe, output: output, copies: kept, done: make(chan struct{})}).pump()
	if kept.String() != "last words" {
		t.Errorf("kept %q", kept)
	}
}

func TestCommandThatCannotStart(t *testing.T) {
	for command, want := range map[string]struct {
		code   int
		reason string
	}{
		"no-such-program": {127, "executable file not found in $PATH"},
		"./missing":       {127, "no such file or directory"},
		"./plain":         {126, "permission denied"},
		"./garbage":       {126, "exec format error"},
	} {
		s := newStep(t, execapi.Run{Result: true, Command: []string{command}})
		check(t, os.WriteFile(filepath.Join(s.Dir, "plain"), nil, 0o644))
		check(t, os.WriteFile(filepath.Join(s.Dir, "garbage"), []byte("garbage"), 0o755))
		_, message := s.end(s.Run(), want.code)
		if message != `cannot run "`+command+`": `+want.reason || !strings.Contains(s.stderr.String(), message) {
			t.Errorf("%s: message %q, stderr %q", command, message, &s.stderr)
		}
	}
}

func TestLogsStandInForAMissingMessageOnError(t *testing.T) {
	for code, want := range map[int]string{0: "", 1: "no route"} {
		s := newStep(t, execapi.Run{LogsOnError: true, Command: shell("echo no route >&2; exit " + strconv.Itoa(code))})
		if _, message := s.end(s.Run(), code); message != want {
			t.Errorf("exit %d: message %q, want %q", code, message, want)
		}
	}
}

func TestInitBecomesTheNextCommandAndEndsAwait(t *testing.T) {
	installed := filepath.Join(t.TempDir(), execapi.Executable)
	await := executor(t, execapi.Await, installed)
	check(t, await.Start())
	cmd := executor(t, execapi.Init{Install: installed, Then: []string{"/bin/sh", "-c", `echo $$ "$0"`, "--"}}.Args()...)
	output, err := cmd.Output()
	check(t, err)
	if want := strconv.Itoa(cmd.Process.Pid) + " --\n"; string(output) != want {
		t.Errorf("the next command printed %q, want %q", output, want)
	}
	check(t, await.Wait())
}

func TestInitInstallsNoExecutorIfAFileFails(t *testing.T) {
	dir := t.TempDir()
	request := execapi.Init{Install: filepath.Join(dir, execapi.Executable), Files: []string{filepath.Join(dir, "no-content")}}
	if err := executor(t, request.Args()...).Run(); err == nil || exists(request.Install) {
		t.Errorf("error %v; the executor is there: %t", err, exists(request.Install))
	}
}

func TestInitStagesFilesAndAWorkingExecutor(t *testing.T) {
	dir := t.TempDir()
	contents := []string{"#!/bin/sh\necho '$(HOME) $$'\n", noise(400<<10) + "\x00\xff", ""}
	request := execapi.Init{Install: filepath.Join(dir, execapi.Executable)}
	var env []string
	for i, content := range contents {
		request.Files = append(request.Files, filepath.Join(dir, strconv.Itoa(i)))
		for _, variable := range execapi.StageFile(i, content) {
			env = append(env, variable.Name+"="+variable.Value)
		}
	}
	cmd := executor(t, request.Args()...)
	cmd.Env, cmd.Stderr = env, t.Output()
	check(t, cmd.Run())
	for i, want := range contents {
		if got, err := os.ReadFile(request.Files[i]); err != nil || string(got) != want {
			t.Errorf("file %d differs (error: %v)", i, err)
		}
	}

	s := newStep(t, execapi.Run{Result: true, Command: request.Files[:1]})
	s.Path = request.Install
	if outputs, _ := s.end(s.Run(), 0); *outputs.Result != "$(HOME) $$" {
		t.Errorf("result %q", *outputs.Result)
	}
}

func TestBadArgumentsAreNamed(t *testing.T) {
	for want, args := range map[string][]string{
		"no command given":              nil,
		`unknown command "walk"`:        {"walk"},
		"--termination-log is required": {"run", "--", "true"},
		"want NAME=PATH":                {"run", "--parameter=x"},
		"--control is required":         {"drain"},
		`unexpected argument "kill"`:    {"drain", "--control=x", "kill"},
		"needs --control":               {"run", "--termination-log=x", "--shutdown-command=x"},
		"missing: no such file":         {"drain", "--control=" + filepath.Join(t.TempDir(), "missing")},
		"content in $TIPHYS_FILE_0_0":   {"init", filepath.Join(t.TempDir(), "file")},
	} {
		if output, err := executor(t, args...).CombinedOutput(); err == nil || !strings.Contains(string(output), want) {
			t.Errorf("%q: error %v, output %q", args, err, output)
		}
	}
}
