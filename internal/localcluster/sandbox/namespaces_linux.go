package sandbox

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// addNamespaces gives the supervisor new namespaces, and every capability in them. Real root keeps
// every ID, so that files keep their owners. Anyone else may map only their own, which becomes user's.
func addNamespaces(attr *syscall.SysProcAttr, user User) {
	attr.Cloneflags = unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC
	if os.Geteuid() == 0 {
		attr.UidMappings, attr.GidMappings = identityMap("/proc/self/uid_map"), identityMap("/proc/self/gid_map")
		if covers(attr.UidMappings, user.UID) && covers(attr.GidMappings, user.GID) {
			attr.GidMappingsEnableSetgroups = maySetGroups()
			return
		}
	}
	attr.UidMappings = []syscall.SysProcIDMap{{ContainerID: int(user.UID), HostID: os.Geteuid(), Size: 1}}
	attr.GidMappings = []syscall.SysProcIDMap{{ContainerID: int(user.GID), HostID: os.Getegid(), Size: 1}}
	if user.UID != 0 { // Only root keeps its capabilities across an exec unasked.
		for capability := range uintptr(unix.CAP_SETFCAP + 1) {
			attr.AmbientCaps = append(attr.AmbientCaps, capability)
		}
	}
}

// identityMap maps each ID of the current user namespace to itself.
func identityMap(file string) []syscall.SysProcIDMap {
	var ranges []syscall.SysProcIDMap
	for line := range strings.Lines(readSetting(file)) {
		var first, outside, size int
		if _, err := fmt.Sscan(line, &first, &outside, &size); err == nil {
			ranges = append(ranges, syscall.SysProcIDMap{ContainerID: first, HostID: first, Size: size})
		}
	}
	return ranges
}

func covers(ranges []syscall.SysProcIDMap, id uint32) bool {
	return slices.ContainsFunc(ranges, func(r syscall.SysProcIDMap) bool {
		return r.ContainerID <= int(id) && int(id) < r.ContainerID+r.Size
	})
}

func maySetGroups() bool { return readSetting("/proc/self/setgroups") == "allow" }

// userNamespaceHint names the kernel setting that withholds user namespaces, as a suffix for an error.
func userNamespaceHint() string {
	for _, s := range []struct{ name, value, remedy string }{
		{"user.max_user_namespaces", "0", "15000"},
		{"kernel.unprivileged_userns_clone", "0", "1"},
		{"kernel.apparmor_restrict_unprivileged_userns", "1", "0"},
	} {
		if readSetting("/proc/sys/"+strings.ReplaceAll(s.name, ".", "/")) == s.value {
			return fmt.Sprintf(" (sysctl %s is %s; \"sudo sysctl %s=%s\" allows user namespaces)",
				s.name, s.value, s.name, s.remedy)
		}
	}
	return ""
}

// readSetting returns "" for a setting that this kernel lacks.
func readSetting(file string) string {
	data, _ := os.ReadFile(file)
	return strings.TrimSpace(string(data))
}
