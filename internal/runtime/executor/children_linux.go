package executor

import (
	"os"
	"strconv"
	"strings"
	"syscall"
)

// adoptOrphans keeps every descendant below this process, even if it is not PID 1.
func adoptOrphans() {
	const setChildSubreaper = 36 // PR_SET_CHILD_SUBREAPER
	_, _, _ = syscall.RawSyscall(syscall.SYS_PRCTL, setChildSubreaper, 1, 0)
}

// children lists this process's children, as far as /proc shows them.
func children() []int {
	self := strconv.Itoa(os.Getpid())
	// The /proc of another PID namespace would list unrelated processes.
	if seen, err := os.Readlink("/proc/self"); err != nil || seen != self {
		return nil
	}
	entries, _ := os.ReadDir("/proc") // part of the list is better than none
	var pids []int
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil && parentOf(entry.Name()) == self {
			pids = append(pids, pid)
		}
	}
	return pids
}

// parentOf reads "pid (name) state parent ...", in which the name may hold anything.
func parentOf(pid string) string {
	data, _ := os.ReadFile("/proc/" + pid + "/stat") // empty if the process has gone
	stat := string(data)
	if fields := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:]); len(fields) > 1 {
		return fields[1]
	}
	return ""
}
