package sandbox

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// leaveUnconfined adapts spec to run on the host, where nothing can be mounted. It leaves
// spec.Mounts in the form of a rewriter.
func leaveUnconfined(spec *Spec) error {
	// Where this is refused, the process group is all that killDescendants reaches.
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)

	mounts, err := newRewriter(spec.Mounts, filepath.Join(spec.Scratch, "files"))
	if err != nil {
		return err
	}
	spec.Mounts = mounts
	mounts.rewriteAll(spec.Args)
	for i, entry := range spec.Env {
		name, value, _ := strings.Cut(entry, "=")
		spec.Env[i] = name + "=" + mounts.rewrite(value)
	}

	home := filepath.Join(spec.Scratch, "home")
	spec.defaultHome(home)
	dir := filepath.Join("/", spec.WorkingDir)
	switch mounted := mounts.rewrite(dir); {
	case mounted != dir:
		spec.WorkingDir = mounted
	case dir != "/" && exists(dir):
		spec.WorkingDir = dir
	default:
		spec.WorkingDir = filepath.Join(home, dir)
	}
	return os.MkdirAll(home, 0o700)
}

// killDescendants ends the command's process group, then the processes that left it. Those become
// our children as their parents die, because we are a subreaper.
func killDescendants(group int) {
	_ = unix.Kill(-group, unix.SIGKILL)
	for {
		var killed []int
		for _, pid := range children() {
			if unix.Kill(pid, unix.SIGKILL) == nil {
				killed = append(killed, pid)
			}
		}
		if len(killed) == 0 {
			return
		}
		for _, pid := range killed {
			_, _ = unix.Wait4(pid, nil, 0, nil) // If interrupted, the next round finds it again.
		}
	}
}

func children() []int {
	var pids []int
	files, _ := filepath.Glob("/proc/self/task/*/children")
	for _, file := range files {
		for field := range strings.FieldsSeq(readSetting(file)) {
			if pid, err := strconv.Atoi(field); err == nil {
				pids = append(pids, pid)
			}
		}
	}
	return pids
}
