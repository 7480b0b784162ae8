package validate

import (
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/workflow"
)

// NotSupported is in the message of each problem that is a feature which Tiphys lacks.
const NotSupported = "is not supported"

// Unsupported reports whether the problem is a feature that Tiphys lacks.
func (p Problem) Unsupported() bool { return strings.Contains(p.Message, NotSupported) }

// refuse reports a feature that Tiphys lacks wherever it may run, so that no workflow fails halfway for lack of it.
// Its callers are the list of such features.
func (c *checker) refuse(field, feature, advice string) {
	if c.reachable {
		c.at(origin{}, func() { c.add(field, "%s %s%s", feature, NotSupported, advice) })
	}
}

func (c *checker) refuseWindows(path string, settings *workflow.PodSettings) {
	if settings.NodeSelector[corev1.LabelOSStable] == string(corev1.Windows) {
		c.refuse(path+".nodeSelector", "running Windows pods", ": a resource step can create a Job that runs on Windows, and wait for it")
	}
}

func isPresent(raw []byte) bool {
	return len(raw) > 0 && string(raw) != "null"
}
