package controlplane

import (
	"fmt"

	"k8s.io/apimachinery/pkg/version"
	"k8s.io/apiserver/pkg/util/compatibility"
	basecompatibility "k8s.io/component-base/compatibility"
)

// serverVersion reports the version of the libraries. Left alone they report a
// placeholder that Kubernetes' build fills in, and that kubectl cannot parse.
type serverVersion struct {
	basecompatibility.EffectiveVersion
}

func newServerVersion() serverVersion {
	return serverVersion{compatibility.DefaultBuildEffectiveVersion()}
}

func (v serverVersion) Info() *version.Info {
	info := v.EffectiveVersion.Info()
	info.GitVersion = fmt.Sprintf("v%s.%s.0+tiphys", info.Major, info.Minor)
	info.GitCommit = ""
	return info
}
