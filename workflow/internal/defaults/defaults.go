// Package defaults lays one part of a workflow over another: a template over
// spec.templateDefaults, and a spec over a template resource's or the controller's.
package defaults

import (
	"cmp"
	"encoding/json"
	"fmt"

	"github.com/tiphys-io/tiphys/internal/kube/mergepatch"
	"github.com/tiphys-io/tiphys/workflow"
)

// Apply returns the strategic merge of template over defaults. Defaults for a kind of
// template, such as container, apply only to a template of that kind.
//
// Neither argument is changed. The result shares its steps and tasks with template, and
// is template itself if defaults is nil.
func Apply(template, defaults *workflow.Template) (*workflow.Template, error) {
	if defaults == nil {
		return template, nil
	}
	merged, err := merge(mergeable(template, template), mergeable(defaults, template))
	if err != nil {
		return nil, fmt.Errorf("apply templateDefaults to template %q: %w", template.Name, err)
	}
	merged.Name, merged.Steps, merged.DAG = template.Name, template.Steps, template.DAG
	merged.Data, merged.Plugin = template.Data, template.Plugin
	merged.Tolerations = replaceByKey(template.Tolerations, defaults.Tolerations, tolerationKey)
	if template.DAG != nil && defaults.DAG != nil {
		dag := *template.DAG
		dag.Target = cmp.Or(dag.Target, defaults.DAG.Target)
		dag.FailFast = cmp.Or(dag.FailFast, defaults.DAG.FailFast)
		merged.DAG = &dag
	}
	return merged, nil
}

// mergeable returns the part of t that is merged for a template of the same kind as kind.
// Steps and tasks stay out: they can be large, and JSON would round their items' numbers.
func mergeable(t, kind *workflow.Template) *workflow.Template {
	part := *t
	part.Steps, part.DAG, part.Data, part.Plugin = nil, nil, nil, nil
	part.KeepBodiesOf(kind)
	return &part
}

// merge is Kubernetes' strategic merge. It rounds large numbers in raw JSON, so callers keep that out.
func merge[T any](over, under *T) (*T, error) {
	patch, err := json.Marshal(over)
	if err != nil {
		return nil, err
	}
	return mergepatch.Merge(under, patch)
}
