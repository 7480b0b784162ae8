package preflight

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/tiphys-io/tiphys/internal/base/version"
	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/internal/cli/manifestfile"
	"github.com/tiphys-io/tiphys/internal/kube/argoinstall"
)

// A Release is an installation of Argo's Helm chart, in which Tiphys needs only its image set.
type Release struct{ Name, Namespace, ChartVersion string }

// releaseOf returns nil for a Deployment that is not that chart's.
func releaseOf(d *appsv1.Deployment) *Release {
	chartVersion, isChart := strings.CutPrefix(d.Labels["helm.sh/chart"], "argo-workflows-")
	name := cmp.Or(d.Annotations["meta.helm.sh/release-name"], d.Labels["app.kubernetes.io/instance"])
	if !isChart || name == "" {
		return nil
	}
	return &Release{
		Name: name, Namespace: cmp.Or(d.Annotations["meta.helm.sh/release-namespace"], d.Namespace),
		ChartVersion: strings.ReplaceAll(chartVersion, "_", "+"), // a label cannot hold a plus sign
	}
}

// checkRelease reports what Tiphys would pass over in Argo's own Deployment, where it gets all the flags and variables.
func (s *checker) checkRelease() (warnings manifestfile.Problems) {
	a := s.argo
	if level := a.Flags["gloglevel"].Text; level != "" && level != "0" {
		warnings = append(warnings, a.document.Problem("", "Tiphys ignores the flag --gloglevel%s", because(ignoredFlags["gloglevel"])))
	}
	for _, name := range slices.Sorted(maps.Keys(a.Variables)) {
		if reason, ignored := argoinstall.IgnoredVariables[name]; ignored {
			warnings = append(warnings, a.document.Problem("", "Tiphys ignores the variable %s%s", name, because(reason)))
		}
	}
	return append(warnings, s.checkUnread()...)
}

// helmCommand has the flags that kubectl was given, under Helm's names for them.
func (p *Plan) helmCommand(kubectlFlags []string) string {
	words := []string{"helm"}
	for _, flag := range kubectlFlags {
		if context, isContext := strings.CutPrefix(flag, "--context="); isContext {
			flag = "--kube-context=" + context
		}
		words = append(words, flag)
	}
	r := p.Release
	words = append(words, "-n", r.Namespace, "upgrade", r.Name, "argo/argo-workflows", "--version", r.ChartVersion, "--reuse-values")
	for i, word := range words {
		words[i] = display.ShellQuote(word)
	}
	repository, tag := version.ControllerImage()
	image := fmt.Sprintf("controller.image.registry=,controller.image.repository=%s,controller.image.tag=%s", repository, tag)
	command := strings.Join(words, " ") + " \\\n  --set-string " + display.ShellQuote(image) + "\n"
	for _, arg := range p.Args {
		command = fmt.Sprintf("# Also add %q to controller.extraArgs, in the same upgrade.\n", arg) + command
	}
	return command + "# `helm rollback` is the way back.\n"
}
