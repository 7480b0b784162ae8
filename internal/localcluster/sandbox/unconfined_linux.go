package sandbox

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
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

// A rewriter replaces mount targets in text by their sources. It lists longer targets first.
type rewriter []Mount

// newRewriter links each mounted file into links under its target's name, because a program may
// choose what to do by the name that it is called by.
func newRewriter(mounts []Mount, links string) (rewriter, error) {
	var r rewriter
	for i, m := range mounts {
		m.Target = filepath.Join("/", m.Target)
		info, err := os.Stat(m.Source)
		if err != nil {
			return nil, err
		}
		if !info.IsDir() {
			link := filepath.Join(links, strconv.Itoa(i), filepath.Base(m.Target))
			if err := os.MkdirAll(filepath.Dir(link), 0o700); err != nil {
				return nil, err
			}
			if err := os.Symlink(m.Source, link); err != nil {
				return nil, err
			}
			m.Source = link
		}
		r = append(r, m)
	}
	slices.SortStableFunc(r, func(a, b Mount) int { return cmp.Compare(len(b.Target), len(a.Target)) })
	return r, nil
}

// rewrite replaces a target only where it begins a path and ends at the end of a path element.
func (r rewriter) rewrite(text string) string {
	var out strings.Builder
	for i := 0; i < len(text); {
		if text[i] == '/' && (i == 0 || text[i-1] != '/' && !isNameByte(text[i-1])) {
			if m, ok := r.match(text[i:]); ok {
				out.WriteString(m.Source)
				i += len(m.Target)
				continue
			}
		}
		out.WriteByte(text[i])
		i++
	}
	return out.String()
}

func (r rewriter) rewriteAll(args []string) {
	for i, arg := range args {
		args[i] = r.rewrite(arg)
	}
}

func (r rewriter) match(text string) (Mount, bool) {
	for _, m := range r {
		if rest, ok := strings.CutPrefix(text, m.Target); ok && (rest == "" || !isNameByte(rest[0])) {
			return m, true
		}
	}
	return Mount{}, false
}

func isNameByte(b byte) bool {
	return 'a' <= b && b <= 'z' || 'A' <= b && b <= 'Z' || '0' <= b && b <= '9' || b >= 0x80 ||
		strings.IndexByte("._-+~@", b) >= 0
}
