package cli

import (
	"encoding/json"

	"github.com/tiphys-io/tiphys/workflow"
)

// A mergePatch removes what it sets to nil.
type mergePatch struct {
	Metadata struct {
		Annotations map[string]*string `json:"annotations"`
	} `json:"metadata"`
	Spec map[string]*bool `json:"spec,omitempty"`
}

func annotation(key string, value *string) *mergePatch {
	patch := &mergePatch{}
	patch.Metadata.Annotations = map[string]*string{key: value}
	return patch
}

// resumption leaves "suspend: false" alone, whose removal a GitOps tool would see as drift.
func resumption(wf *workflow.Workflow) *mergePatch {
	patch := annotation(workflow.AnnotationSuspended, nil)
	if wf.Spec.Suspend != nil && *wf.Spec.Suspend {
		patch.Spec = map[string]*bool{"suspend": nil}
	}
	return patch
}

func (b *batch) edit(wf *workflow.Workflow, patch *mergePatch) error {
	body, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	return b.objects(wf).Edit(b.cmd.Context(), wf.Name, body)
}
