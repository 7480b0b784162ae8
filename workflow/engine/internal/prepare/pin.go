package prepare

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/tiphys-io/tiphys/internal/base/lazymap"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/jsontext"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
	"github.com/tiphys-io/tiphys/workflow/internal/variable"
)

// These stages compute a value once, and store it for the whole run.

// pinRepository settles where the workflow's artifacts go.
func (s start) pinRepository() error {
	wf, fact := s.Workflow, s.Facts.Repository
	switch {
	case wf.Status.ArtifactRepositoryRef != nil:
	case fact == nil:
		ref := cmp.Or(wf.Spec.ArtifactRepositoryRef, &workflow.ArtifactRepositoryRef{})
		if expanded, err := tmpl.ExpandAll(ref, s.Values.Globals); err == nil {
			ref = expanded
		}
		s.Facts.Needs.Repository = ref
		return facts.ErrPending
	case fact.Err != nil:
		return errors.New("the artifact repository cannot be used: " + fact.Err.Error())
	case fact.Status != nil:
		wf.EditStatus().ArtifactRepositoryRef = fact.Status
	}
	return nil
}

// pinArguments replaces the expressions in the workflow's parameters by their
// values, so that one which is random or reads the clock means one thing.
func (s start) pinArguments() {
	for i := range s.Workflow.Spec.Arguments.Parameters {
		written := s.Workflow.Spec.Arguments.Parameters[i].Value
		if written == nil || !strings.Contains(string(*written), "{{=") || changesWhileRunning(string(*written)) {
			continue
		}
		if value := workflow.Text(tmpl.ExpandOrKeep(string(*written), s.Values.Globals)); value != *written {
			arguments := &s.Workflow.EditSpec().Arguments
			arguments.Parameters = slices.Clone(arguments.Parameters)
			arguments.Parameters[i].Value = &value
		}
	}
}

func changesWhileRunning(text string) bool {
	return slices.ContainsFunc(variable.Changing, func(field string) bool { return strings.Contains(text, "workflow."+field) })
}

// policies are the parts of a spec that other loops than the engine act on, from the stored workflow alone.
type policies struct {
	PodGC      *workflow.PodGC              `json:"podGC"`
	ArtifactGC *workflow.WorkflowArtifactGC `json:"artifactGC"`
}

// pinPolicies replaces their tags by values.
func (s start) pinPolicies() error {
	wf := s.Workflow
	written := policies{wf.Spec.PodGC, wf.Spec.ArtifactGC}
	if written == (policies{}) || !tmpl.HasTag(jsontext.Encode(written)) {
		return nil
	}
	pinned, err := tmpl.ExpandAll(&written, s.Values.Globals)
	if err != nil {
		return invalidSpec{fmt.Errorf("spec: %w", err)}
	}
	if tmpl.HasTag(jsontext.Encode(pinned.PodGC)) || pinned.ArtifactGC != nil && tmpl.HasTag(pinned.ArtifactGC.Strategy) {
		return invalidSpec{errors.New("spec.podGC and spec.artifactGC may use only the workflow's own variables")}
	}
	spec := wf.EditSpec()
	spec.PodGC, spec.ArtifactGC = pinned.PodGC, pinned.ArtifactGC
	if wf.FromTemplate() {
		wf.Status.StoredSpec = new(*spec)
	}
	return s.checkSpec() // only now can the values be judged
}

func (s start) applyWorkflowMetadata() error {
	wf := s.Workflow
	if wf.Spec.WorkflowMetadata == nil || wf.Status.Phase == workflow.Pending {
		return nil
	}
	metadata, err := s.expandWorkflowMetadata()
	if err != nil {
		return invalidSpec{err}
	}
	for key, value := range metadata.Labels {
		wf.SetLabel(key, value)
	}
	for key, value := range metadata.Annotations {
		wf.SetAnnotation(key, value)
	}
	return nil
}

func (s start) expandWorkflowMetadata() (*workflow.Metadata, error) {
	globals := s.Values.Globals
	metadata, err := tmpl.ExpandAll(s.Workflow.Spec.WorkflowMetadata, s.Values.Lenient(globals, ""))
	if err != nil {
		return nil, fmt.Errorf("spec.workflowMetadata: %w", err)
	}
	labels := maps.Clone(metadata.Labels)
	for _, key := range slices.Sorted(maps.Keys(metadata.LabelsFrom)) {
		value, err := tmpl.Eval(metadata.LabelsFrom[key].Expression, globals)
		if err != nil {
			return nil, fmt.Errorf("spec.workflowMetadata.labelsFrom.%s: %w", key, err)
		}
		lazymap.Set(&labels, key, value)
	}
	// The API server would refuse the whole write, status and all, for one bad entry.
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		if faults := append(validation.IsQualifiedName(key), validation.IsValidLabelValue(labels[key])...); len(faults) > 0 {
			return nil, fmt.Errorf("spec.workflowMetadata: label %s=%q: %s", key, labels[key], faults[0])
		}
	}
	for _, key := range slices.Sorted(maps.Keys(metadata.Annotations)) {
		if faults := validation.IsQualifiedName(strings.ToLower(key)); len(faults) > 0 {
			return nil, fmt.Errorf("spec.workflowMetadata: annotation %q: %s", key, faults[0])
		}
	}
	return &workflow.Metadata{Labels: labels, Annotations: metadata.Annotations}, nil
}
