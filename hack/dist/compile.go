package main

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
)

const versionPackage = "github.com/tiphys-io/tiphys/internal/base/version"

type platform struct{ os, arch string }

func (p platform) String() string { return p.os + "/" + p.arch }

// hasImages is false where only the CLI runs.
func (p platform) hasImages() bool { return p.os == "linux" }

func parsePlatforms(list string) ([]platform, error) {
	var platforms []platform
	for word := range strings.FieldsSeq(list) {
		system, arch, _ := strings.Cut(word, "/")
		if system != "linux" && system != "darwin" || arch == "" || strings.Contains(arch, "/") {
			return nil, fmt.Errorf("PLATFORMS: want linux/ARCH or darwin/ARCH, not %q", word)
		}
		if p := (platform{system, arch}); !slices.Contains(platforms, p) {
			platforms = append(platforms, p)
		}
	}
	if platforms == nil {
		return nil, fmt.Errorf("PLATFORMS: want at least one, such as %s", platform{"linux", "amd64"})
	}
	return platforms, nil
}

// A compileFunc leaves the named programs of cmd/ in dir.
type compileFunc func(p platform, dir string, programs []string) error

// compiler embeds no VCS information, so that a copy of the source gives the same bytes.
func compiler(command string, flags []string, version, registry string) compileFunc {
	return func(p platform, dir string, programs []string) error {
		fmt.Println("Building for", p)
		ldflags := "-ldflags=-s -w -X " + versionPackage + ".release=" + version + " -X " + versionPackage + ".registry=" + registry
		args := slices.Concat([]string{"build", "-buildvcs=false", ldflags, "-o", dir + "/"}, flags)
		for _, program := range programs {
			args = append(args, "./cmd/"+program)
		}
		build := exec.Command(command, args...)
		build.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS="+p.os, "GOARCH="+p.arch)
		build.Stdout, build.Stderr = os.Stdout, os.Stderr
		if err := build.Run(); err != nil {
			return fmt.Errorf("building for %s: %w", p, err)
		}
		return nil
	}
}
