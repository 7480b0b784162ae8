package sandbox

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"syscall"
	"testing"
)

func execOutput(t *testing.T, p *Process, args ...string) string {
	t.Helper()
	var stdout, stderr bytes.Buffer
	if code, err := p.Exec(t.Context(), args, nil, &stdout, &stderr); code != 0 || err != nil {
		t.Errorf("%q: exit code %d, %v: %s", args, code, err, &stderr)
	}
	return stdout.String()
}

func TestExecSharesTheCommandsSurroundings(t *testing.T) {
	const describe = `pwd; echo "$HOME $DIR"; uname -n; ls /proc/self/fd; grep -E '^(Cap|NoNewPrivs)' /proc/self/status
		readlink /proc/self/ns/mnt /proc/self/ns/pid /proc/self/ns/user /proc/self/ns/ipc`
	inBothModes(t, func(t *testing.T, spec Spec) {
		spec.Mounts = []Mount{{Source: t.TempDir(), Target: "/box"}}
		spec.Env, spec.WorkingDir = append(spec.Env, "DIR=/box"), "/box/work"
		p, _ := startReady(t, spec, "("+describe+") >seen; echo ready; sleep 1000")
		defer p.Wait()
		defer p.Signal(syscall.SIGKILL)
		want := execOutput(t, p, "sh", "-c", `cat "${1#--file=}"`, "sh", "--file=/box/work/seen")
		if got := execOutput(t, p, "sh", "-c", describe); got != want || !strings.Contains(got, "CapEff") {
			t.Errorf("exec sees\n%s\nand the command\n%s", got, want)
		}
	})
}

func TestExecCanSignalTheCommandAndDiesWithIt(t *testing.T) {
	inBothModes(t, func(t *testing.T, spec Spec) {
		p, out := startReady(t, spec, `trap "exit 42" TERM; echo $$ >pid; echo ready; sleep 1000 & wait`)
		code, err := p.Exec(t.Context(), []string{"sh", "-c", "sleep 1000 & kill $(cat pid); wait"}, nil, nil, nil)
		if code != 137 || err != nil {
			t.Errorf("exec: exit code %d, %v", code, err)
		}
		_, err = io.ReadAll(out)
		must(t, err)
		if _, err := p.Exec(t.Context(), []string{"true"}, nil, nil, nil); !errors.Is(err, ErrEnded) {
			t.Errorf("exec before Wait: %v", err)
		}
		if code := p.Wait(); code != 42 {
			t.Errorf("exit code %d, want 42", code)
		}
		if _, err := p.Exec(t.Context(), []string{"true"}, nil, nil, nil); !errors.Is(err, ErrEnded) {
			t.Errorf("exec after Wait: %v", err)
		}
	})
}
