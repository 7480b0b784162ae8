package validate

import (
	"reflect"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/workflow"
)

// unsupported lists every feature that Tiphys lacks. To switch one on, delete its rows.
var unsupported = []feature{
	lacks("workflowTemplateRef", "workflowTemplateRef", func(s *workflow.Spec) bool { return s.WorkflowTemplateRef != nil }),
	lacks("synchronization", "synchronization", func(s *workflow.Spec) bool { return s.Synchronization != nil }),
	lacks("metrics", "metrics", func(s *workflow.Spec) bool { return s.Metrics != nil }),
	lacks("executorPlugins", "executorPlugins", func(s *workflow.Spec) bool { return len(s.ExecutorPlugins) > 0 }),
	lacks("volumeClaimTemplates", "volumeClaimTemplates", func(s *workflow.Spec) bool { return len(s.VolumeClaimTemplates) > 0 }),
	lacks("podDisruptionBudget", "podDisruptionBudget", func(s *workflow.Spec) bool { return s.PodDisruptionBudget != nil }),
	lacks("podGC", "podGC", func(s *workflow.Spec) bool { return s.PodGC != nil && s.PodGC.Strategy != "" }),
	lacks("ttlStrategy", "ttlStrategy", func(s *workflow.Spec) bool { return isSet(s.TTLStrategy) }),
	lacks("archiveLogs", "archiveLogs", func(s *workflow.Spec) bool { return isSet(s.ArchiveLogs) }),
	lacks("artifactGC", "artifactGC", func(s *workflow.Spec) bool { return isSet(s.ArtifactGC) }),
	lacks("artifactRepositoryRef", "artifactRepositoryRef", func(s *workflow.Spec) bool { return s.ArtifactRepositoryRef != nil }),

	lacks("containerSet", "the containerSet template", func(t *workflow.Template) bool { return t.ContainerSet != nil }),
	lacks("resource", "the resource template", func(t *workflow.Template) bool { return t.Resource != nil }),
	lacks("http", "the http template", func(t *workflow.Template) bool { return t.HTTP != nil }),
	lacks("data", "the data template", func(t *workflow.Template) bool { return isPresent(t.Data) }),
	lacks("plugin", "the plugin template", func(t *workflow.Template) bool { return isPresent(t.Plugin) }),
	lacks("synchronization", "synchronization", func(t *workflow.Template) bool { return t.Synchronization != nil }),
	lacks("memoize", "memoize", func(t *workflow.Template) bool { return t.Memoize != nil }),
	lacks("metrics", "metrics", func(t *workflow.Template) bool { return t.Metrics != nil }),
	lacks("daemon", "daemon", func(t *workflow.Template) bool { return isSet(t.Daemon) }),
	lacks("sidecars", "running sidecars", func(t *workflow.Template) bool { return len(t.Sidecars) > 0 }),
	lacks("archiveLocation", "archiveLocation", func(t *workflow.Template) bool { return archives(t.ArchiveLocation) }),

	lacks("templateRef", "templateRef", func(s *workflow.Step) bool { return s.TemplateRef != nil }),
	lacks("templateRef", "templateRef", func(h *workflow.Hook) bool { return h.TemplateRef != nil }),

	lacks("artifacts", "passing artifacts", func(a *workflow.Arguments) bool { return len(a.Artifacts) > 0 }),
	lacks("artifacts", "passing artifacts", func(o *workflow.Outputs) bool { return len(o.Artifacts) > 0 }),

	lacks("jsonPath", "valueFrom.jsonPath", func(v *workflow.ValueFrom) bool { return v.JSONPath != "" }),
	lacks("jqFilter", "valueFrom.jqFilter", func(v *workflow.ValueFrom) bool { return v.JQFilter != "" }),
	lacks("event", "valueFrom.event", func(v *workflow.ValueFrom) bool { return v.Event != "" }),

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
			c.add(path+"."+f.field, "%s is not supported yet", f.name)
		}
	}
}

// isSet is false for nil, false and an empty struct, none of which asks for anything.
func isSet[T comparable](p *T) bool {
	var zero T
	return p != nil && *p != zero
}

func isPresent(raw []byte) bool {
	return len(raw) > 0 && string(raw) != "null"
}

// archives is false for a location that only switches log archiving off.
func archives(location *workflow.ArtifactLocation) bool {
	if location == nil {
		return false
	}
	store := *location
	store.ArchiveLogs = nil
	return isSet(location.ArchiveLogs) || !reflect.ValueOf(store).IsZero()
}
