package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"

	"github.com/tiphys-io/tiphys/internal/cli/manifestfile"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/validate"
)

// replaceSpec replaces the fields of the spec that a file sets. The others may have come from flags or from the
// controller's defaults, and stay. So do the entrypoint and the arguments, which the kept nodes were made from.
func replaceSpec(b *batch, wf *workflow.Workflow, document *manifestfile.Document, given map[string]string) error {
	verdict := manifestfile.NewSet(nil).Check(document)
	if verdict.Workflow == nil || verdict.Unknown != nil {
		return verdict.Faults()[0]
	}
	file, old := verdict.Workflow.Spec, wf.Spec
	var fields, replacements map[string]json.RawMessage
	wf.Spec = workflow.Spec{}
	if err := errors.Join(convertJSON(old, &fields), convertJSON(file, &replacements)); err != nil {
		return err
	}
	maps.Copy(fields, replacements)
	if err := convertJSON(fields, &wf.Spec); err != nil {
		return err
	}
	wf.Spec.Arguments, wf.Spec.Suspend, wf.Spec.Shutdown = old.Arguments, old.Suspend, ""
	if len(wf.Status.Nodes) > 0 {
		wf.Spec.Entrypoint = old.Entrypoint
	}
	for _, parameter := range file.Arguments.Parameters {
		_, isGiven := given[parameter.Name]
		switch kept := workflow.FindParameter(old.Arguments.Parameters, parameter.Name); {
		case kept == nil:
			wf.Spec.Arguments.Parameters = append(wf.Spec.Arguments.Parameters, parameter)
		case !isGiven && kept.Value != nil && parameter.Value != nil && *kept.Value != *parameter.Value:
			b.note(fmt.Sprintf("note: parameter %s stays %.80q, as it ran; -p changes it", kept.Name, *kept.Value))
		}
	}
	if problems := validate.WithResources(wf, templateResources(b.finder, wf.Namespace)); problems != nil {
		if first := problems[0]; first.In.Name == "" {
			return document.Problem(first.Field, "%s", first.Message)
		}
		return problems
	}
	return nil
}

func convertJSON[From, To any](from From, to *To) error {
	data, err := json.Marshal(from)
	if err != nil {
		return err
	}
	return json.Unmarshal(data, to)
}
