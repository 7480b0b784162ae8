// Package defaults lays one part of a workflow over another: a template over
// spec.templateDefaults, and a spec over a template resource's or the controller's.
package defaults

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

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

// MergeSpec lays a workflow's spec over a template resource's, or either over the
// controller's defaults. Maps merge by key; templates, tasks, arguments, volumes and
// the like by name; other lists are replaced. Only over can suspend the workflow.
//
// Neither argument is changed, and the result shares nothing with them. under may be nil.
func MergeSpec(over, under *workflow.Spec) (*workflow.Spec, error) {
	if under == nil {
		return over.DeepCopy(), nil
	}
	merged, err := merge(plainFields(over), plainFields(under))
	if err != nil {
		return nil, fmt.Errorf("merge specs: %w", err)
	}
	if merged.Templates, err = byKey(over.Templates, under.Templates, templateName, mergeTemplates); err != nil {
		return nil, err
	}
	arguments := &merged.Arguments
	arguments.Parameters, _ = byKey(over.Arguments.Parameters, under.Arguments.Parameters, parameterName, mergeParameters)
	arguments.Artifacts, err = byKey(over.Arguments.Artifacts, under.Arguments.Artifacts, artifactName, mergeArtifacts)
	if err != nil {
		return nil, err
	}
	merged.Suspend = over.Suspend
	merged.Hooks = Union(over.Hooks, under.Hooks)
	merged.Tolerations = replaceByKey(over.Tolerations, under.Tolerations, tolerationKey)
	merged.ImagePullSecrets = replaceByKey(over.ImagePullSecrets, under.ImagePullSecrets, secretName)
	return merged.DeepCopy(), nil
}

// plainFields returns the part of spec that a strategic merge gets right.
func plainFields(spec *workflow.Spec) *workflow.Spec {
	part := *spec
	part.Templates, part.Arguments, part.Hooks = nil, workflow.Arguments{}, nil
	part.Tolerations, part.ImagePullSecrets = nil, nil
	return &part
}

func tolerationKey(t *corev1.Toleration) string        { return t.Key }
func secretName(r *corev1.LocalObjectReference) string { return r.Name }
func templateName(t *workflow.Template) string         { return t.Name }
func parameterName(p *workflow.Parameter) string       { return p.Name }
func artifactName(a *workflow.Artifact) string         { return a.Name }

// mergeTemplates merges two templates of one name. If over has a body, it decides the kind.
func mergeTemplates(over, under *workflow.Template) (*workflow.Template, error) {
	kind := over
	if over.Kind().Field == "" {
		kind = under
	}
	merged, err := merge(mergeable(over, kind), mergeable(under, kind))
	if err != nil {
		return nil, fmt.Errorf("merge template %q: %w", over.Name, err)
	}
	merged.Steps, merged.DAG, merged.Data, merged.Plugin = kind.Steps, kind.DAG, kind.Data, kind.Plugin
	if over.DAG != nil && under.DAG != nil {
		merged.DAG = &workflow.DAG{
			Tasks:    replaceByKey(over.DAG.Tasks, under.DAG.Tasks, func(t *workflow.Task) string { return t.Name }),
			Target:   cmp.Or(over.DAG.Target, under.DAG.Target),
			FailFast: cmp.Or(over.DAG.FailFast, under.DAG.FailFast),
		}
	}
	return merged, nil
}

// mergeParameters takes one of the two whole, so that a value never sits beside the other's valueFrom. It never fails.
func mergeParameters(over, under *workflow.Parameter) (*workflow.Parameter, error) {
	if over.Value == nil && over.ValueFrom == nil && over.Default == nil {
		return under, nil
	}
	return over, nil
}

// mergeArtifacts takes over, and fills in its location from one of the same kind.
func mergeArtifacts(over, under *workflow.Artifact) (*workflow.Artifact, error) {
	if over.Kind() != under.Kind() {
		return over, nil
	}
	location, err := merge(&over.ArtifactLocation, &under.ArtifactLocation)
	if err != nil {
		return nil, fmt.Errorf("merge artifact %q: %w", over.Name, err)
	}
	merged := *over
	merged.ArtifactLocation = *location
	return &merged, nil
}

// byKey merges two lists in the order of a strategic merge: that of over, with each item
// that only under has placed before the first shared item which it precedes there.
func byKey[T any](over, under []T, key func(*T) string, both func(over, under *T) (*T, error)) ([]T, error) {
	inOver, inUnder := positions(over, key), positions(under, key)
	var merged []T
	next := 0
	takeUnder := func(end int) {
		for ; next < end; next++ {
			if _, shared := inOver[key(&under[next])]; !shared {
				merged = append(merged, under[next])
			}
		}
	}
	for i := range over {
		item := &over[i]
		if at, shared := inUnder[key(item)]; shared {
			takeUnder(at)
			var err error
			if item, err = both(item, &under[at]); err != nil {
				return nil, err
			}
		}
		merged = append(merged, *item)
	}
	takeUnder(len(under))
	return merged, nil
}

// replaceByKey returns over, followed by the items of under whose keys it lacks.
func replaceByKey[T any](over, under []T, key func(*T) string) []T {
	inOver := positions(over, key)
	merged := slices.Clone(over)
	for i := range under {
		if _, shared := inOver[key(&under[i])]; !shared {
			merged = append(merged, under[i])
		}
	}
	return merged
}

func positions[T any](list []T, key func(*T) string) map[string]int {
	found := make(map[string]int, len(list))
	for i := range list {
		found[key(&list[i])] = i
	}
	return found
}

// Union returns the entries of both maps, those of over first. It may return over itself.
func Union[M ~map[K]V, K comparable, V any](over, under M) M {
	if len(under) == 0 {
		return over
	}
	merged := maps.Clone(under)
	maps.Copy(merged, over)
	return merged
}
