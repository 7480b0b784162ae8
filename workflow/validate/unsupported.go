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

// unsupported lists the features that Tiphys lacks, but for artifact locations, which workflow lists.
// To switch one on, delete its rows.
var unsupported = []feature{
	lacks("executorPlugins", "executorPlugins", func(s *workflow.Spec) bool { return len(s.ExecutorPlugins) > 0 }),

	lacks("data", "the data template", func(t *workflow.Template) bool { return isPresent(t.Data) }),
	lacks("plugin", "the plugin template", func(t *workflow.Template) bool { return isPresent(t.Plugin) }),

	lacks("database", "a lock in a database", func(s *workflow.Semaphore) bool { return s.Database != nil }),
	lacks("database", "a lock in a database", func(m *workflow.Mutex) bool { return m.Database }),

	lacks("nodeSelector", "running Windows pods", func(p *workflow.PodSettings) bool {
		return p.NodeSelector[corev1.LabelOSStable] == string(corev1.Windows)
	}),
}

type feature struct {
	field, name string
	used        any // a func(*T) bool, for the T that holds field
}

func lacks[T any](field, name string, used func(*T) bool) feature {
	return feature{field: field, name: name, used: used}
}

// refuse reports the unsupported features among v's own fields.
func refuse[T any](c *checker, path string, v *T) {
	if !c.reachable {
		return
	}
	for _, f := range unsupported {
		if used, ok := f.used.(func(*T) bool); ok && used(v) {
			c.addUnsupported(path+"."+f.field, f.name, "")
		}
	}
}

// addUnsupported refuses a feature wherever it may run, so that no workflow fails halfway for lack of it.
func (c *checker) addUnsupported(field, name, advice string) {
	c.at(origin{}, func() { c.add(field, "%s %s%s", name, NotSupported, advice) })
}

func isPresent(raw []byte) bool {
	return len(raw) > 0 && string(raw) != "null"
}
