// Package version says which version of Tiphys a program is.
package version

import (
	"cmp"
	"path"
	"runtime/debug"
)

// These are set by the linker in make dist.
var release, registry string

// ControllerImage returns the repository and the tag that make dist, or else make images, gives the controller's image.
func ControllerImage() (repository, tag string) {
	return path.Join(registry, "tiphys-controller"), cmp.Or(release, "dev")
}

// String returns the release's version. Outside a release it is the version that
// the go command derived from the module or the checkout, or else "dev".
func String() string {
	info, _ := debug.ReadBuildInfo()
	return choose(release, info)
}

func choose(release string, info *debug.BuildInfo) string {
	switch {
	case release != "":
		return release
	case info != nil && info.Main.Version != "" && info.Main.Version != "(devel)":
		return info.Main.Version
	}
	return "dev"
}
