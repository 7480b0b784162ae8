package node

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/tiphys-io/tiphys/internal/cluster/sandbox"
)

const (
	defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	aliasDir    = "/run/tiphys-node/bin"
)

// hostPrograms is what stands in for an image.
type hostPrograms struct {
	path   string
	mounts []sandbox.Mount
}

// findHostPrograms supplies "python", which images have and many hosts lack, from dir. It is an
// entry in PATH and not a changed command, so that the executor and scripts find it too.
func findHostPrograms(dir string) (hostPrograms, error) {
	programs := hostPrograms{path: cmp.Or(os.Getenv("PATH"), defaultPath)}
	if isInstalled("python") || !isInstalled("python3") {
		return programs, nil
	}
	programs.path += ":" + aliasDir
	programs.mounts = []sandbox.Mount{{Source: dir, Target: aliasDir, ReadOnly: true}}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return programs, err
	}
	return programs, os.WriteFile(filepath.Join(dir, "python"), []byte("#!/bin/sh\nexec python3 \"$@\"\n"), 0o755)
}

func isInstalled(program string) bool {
	_, err := exec.LookPath(program)
	return err == nil
}

func (i Image) mounts() []sandbox.Mount {
	var mounts []sandbox.Mount
	for target, source := range i.Programs {
		mounts = append(mounts, sandbox.Mount{Source: source, Target: target, ReadOnly: true})
	}
	return mounts
}
