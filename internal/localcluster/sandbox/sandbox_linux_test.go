package sandbox

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
)

var check = sync.OnceValue(Check)

func newSpec(t *testing.T, unconfined bool) Spec {
	t.Helper()
	if err := check(); err != nil && !unconfined {
		t.Skipf("no namespaces: %v", err)
	}
	scratch := filepath.Join(t.TempDir(), "scratch, with:marks")
	if unconfined {
		scratch = filepath.Join(t.TempDir(), "scratch")
	}
	t.Cleanup(func() { must(t, RemoveAll(scratch)) })
	return Spec{Env: []string{"PATH=" + os.Getenv("PATH")}, Hostname: "box", Scratch: scratch, Unconfined: unconfined}
}

func inBothModes(t *testing.T, test func(*testing.T, Spec)) {
	t.Run("confined", func(t *testing.T) { test(t, newSpec(t, false)) })
	t.Run("unconfined", func(t *testing.T) { test(t, newSpec(t, true)) })
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func shell(t *testing.T, spec Spec, script string) (string, int) {
	t.Helper()
	spec.Args = []string{"sh", "-ec", script}
	var out bytes.Buffer
	p, err := Start(spec, &out, &out)
	must(t, err)
	code := p.Wait()
	return out.String(), code
}

func expectOutput(t *testing.T, spec Spec, script, want string) {
	t.Helper()
	if got, code := shell(t, spec, script); got != want || code != 0 {
		t.Errorf("exit code %d, output %q, want %q", code, got, want)
	}
}

// startReady starts a script and waits for its first line. The reader that it returns ends only
// when every process of the container has.
func startReady(t *testing.T, spec Spec, script string) (*Process, io.Reader) {
	t.Helper()
	r, w, err := os.Pipe()
	must(t, err)
	t.Cleanup(func() { _ = r.Close() })
	spec.Args = []string{"sh", "-c", script}
	p, err := Start(spec, w, w)
	must(t, err)
	must(t, w.Close())
	out := bufio.NewReader(r)
	_, err = out.ReadString('\n')
	must(t, err)
	return p, out
}

// visibleDir returns a directory of the host that containers see, as they do not see /tmp.
func visibleDir(t *testing.T) string {
	t.Helper()
	dir, err := os.MkdirTemp(".", ".test-")
	if err != nil {
		t.Skipf("the package directory is not writable: %v", err)
	}
	dir, err = filepath.Abs(dir)
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	for _, own := range append([]string{"/var/tmp"}, ownDirs...) {
		if strings.HasPrefix(resolve(dir), own+"/") {
			t.Skipf("the package directory is under %s", own)
		}
	}
	return dir
}

func TestExitCodeIsTheCommands(t *testing.T) {
	for script, want := range map[string]int{"true": 0, "exit 7": 7, "kill -9 $$": 137, "(sleep 0 &); exit 3": 3} {
		inBothModes(t, func(t *testing.T, spec Spec) {
			if _, code := shell(t, spec, script); code != want {
				t.Errorf("%q: exit code %d, want %d", script, code, want)
			}
		})
	}
}

func TestMissingProgramIsAStartError(t *testing.T) {
	inBothModes(t, func(t *testing.T, spec Spec) {
		spec.Args = []string{"no-such-program"}
		_, err := Start(spec, nil, nil)
		if missing, _ := errors.AsType[MissingProgramError](err); !strings.Contains(string(missing), `"no-such-program"`) {
			t.Errorf("error is %v", err)
		}
	})
}

func TestEnvironmentArrivesByteForByte(t *testing.T) {
	t.Setenv("PRIVATE", "secret")
	inBothModes(t, func(t *testing.T, spec Spec) {
		spec.Env = append(spec.Env, "V=a\xff\n\"b\"")
		expectOutput(t, spec, `touch "$HOME/.tiphys-test"; printf %s "$V$PRIVATE"`, "a\xff\n\"b\"")
	})
}

func TestSignalReachesTheCommand(t *testing.T) {
	inBothModes(t, func(t *testing.T, spec Spec) {
		p, _ := startReady(t, spec, `trap "exit 42" TERM; echo ready; sleep 1000 & wait`)
		p.Signal(syscall.SIGTERM)
		if code := p.Wait(); code != 42 {
			t.Errorf("exit code %d, want 42", code)
		}
	})
}

func TestNoProcessOutlivesTheCommand(t *testing.T) {
	inBothModes(t, func(t *testing.T, spec Spec) {
		p, out := startReady(t, spec, `sleep 1000 & setsid sh -c 'echo ready; sleep 1000' & wait`)
		p.Signal(syscall.SIGKILL)
		if code := p.Wait(); code != 137 {
			t.Errorf("exit code %d, want 137", code)
		}
		_, err := io.ReadAll(out)
		must(t, err)
	})
}

func TestContainerDiesWithAKilledParent(t *testing.T) {
	if scratch := os.Getenv("PARENT_SCRATCH"); scratch != "" {
		p, err := Start(Spec{
			Args: []string{"sh", "-c", "sleep 1000 & echo ready; wait"}, Env: os.Environ(),
			Scratch: scratch, Unconfined: os.Getenv("PARENT_UNCONFINED") != "",
		}, os.Stdout, os.Stdout)
		must(t, err)
		p.Wait()
		return
	}
	inBothModes(t, func(t *testing.T, spec Spec) {
		parent := exec.Command("/proc/self/exe", "-test.run=^TestContainerDiesWithAKilledParent$")
		parent.Env = append(spec.Env, "PARENT_SCRATCH="+spec.Scratch)
		if spec.Unconfined {
			parent.Env = append(parent.Env, "PARENT_UNCONFINED=1")
		}
		pipe, err := parent.StdoutPipe()
		must(t, err)
		must(t, parent.Start())
		out := bufio.NewReader(pipe)
		if line, err := out.ReadString('\n'); line != "ready\n" {
			t.Errorf("read %q, %v", line, err)
		}
		must(t, parent.Process.Kill())
		_, err = io.ReadAll(out) // Ends when the last process that holds the pipe has.
		must(t, err)
		_ = parent.Wait()
	})
}

func TestMountsShareFilesWithTheHost(t *testing.T) {
	inBothModes(t, func(t *testing.T, spec Spec) {
		outer, inner, file := t.TempDir(), t.TempDir(), filepath.Join(t.TempDir(), "f")
		must(t, os.WriteFile(file, nil, 0o600))
		spec.Mounts = []Mount{
			{Source: inner, Target: "/var/run/box/inner"},
			{Source: outer, Target: "/var/run/box/"},
			{Source: file, Target: "/dev/termination-log"},
			{Source: outer, Target: "/usr/lib/new/box"},
		}
		spec.WorkingDir = "/var/run/box/work"
		expectOutput(t, spec, `echo a >a; echo b >/var/run/box/inner/b; echo c >/dev/termination-log; cat /usr/lib/new/box/work/a`, "a\n")
		for path, want := range map[string]string{outer + "/work/a": "a\n", inner + "/b": "b\n", file: "c\n"} {
			if got, err := os.ReadFile(path); string(got) != want {
				t.Errorf("%s holds %q, %v", path, got, err)
			}
		}
	})
}

func TestReadOnlyMountRefusesWritesButHoldsOtherMounts(t *testing.T) {
	spec := newSpec(t, false)
	spec.Mounts = []Mount{{Source: t.TempDir(), Target: "/in", ReadOnly: true}, {Source: t.TempDir(), Target: "/in/out"}}
	expectOutput(t, spec, `touch /in/out/f; touch /in/f 2>/dev/null || echo refused`, "refused\n")
}

func TestHostFilesDoNotChange(t *testing.T) {
	spec, dir := newSpec(t, false), visibleDir(t)
	must(t, os.WriteFile(dir+"/kept", []byte("host\n"), 0o600))
	spec.WorkingDir = dir
	expectOutput(t, spec, `cat kept; echo step >kept; cat kept; rm kept; touch new`, "host\nstep\n")
	if got, err := os.ReadFile(dir + "/kept"); string(got) != "host\n" || exists(dir+"/new") {
		t.Errorf("the host's directory changed: kept holds %q, %v", got, err)
	}
}

func TestHiddenPathsAreEmpty(t *testing.T) {
	spec, dir := newSpec(t, false), visibleDir(t)
	must(t, os.Mkdir(dir+"/data", 0o700))
	for _, name := range []string{"data/token", "key", "public"} {
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(name), 0o600))
	}
	must(t, os.Symlink("data", dir+"/link"))
	spec.Hide = []string{dir + "/link", dir + "/key", dir + "/missing"}
	spec.WorkingDir = dir
	expectOutput(t, spec, `ls -A data; cat key public`, "public")
}

func TestContainerHasItsOwnPlacesToWrite(t *testing.T) {
	expectOutput(t, newSpec(t, false), `
		ls -A /tmp
		mkdir /new; touch /tmp/f /var/tmp/f /mnt/f /run/f /dev/shm/f /new/f
		echo >/dev/null; uname -n >/dev/stdout; id -u; echo $PPID`, "box\n0\n1\n")
}

func TestContainerCannotAdministerTheMachine(t *testing.T) {
	expectOutput(t, newSpec(t, false), `
		grep CapEff /proc/self/status
		for path in /proc/sys/kernel/hostname /sys/kernel; do test ! -w $path; done
		test ! -e /proc/self/fd/3`, "CapEff:\t00000000000400fb\n")
}

func TestRewriteHonoursPathBoundaries(t *testing.T) {
	r := rewriter{{Source: "/B", Target: "/data/in"}, {Source: "/data/A", Target: "/data"}}
	for text, want := range map[string]string{
		"/data":                            "/data/A",
		"cat /data/in/x >/data/input":      "cat /B/x >/data/A/input",
		`--dir=/data:/data/in {"/data"}`:   `--dir=/data/A:/B {"/data/A"}`,
		"/database /x/data ./data /data.1": "/database /x/data ./data /data.1",
		"http://data/x":                    "http://data/x",
	} {
		if got := r.rewrite(text); got != want {
			t.Errorf("rewrite(%q) = %q, want %q", text, got, want)
		}
	}
}
