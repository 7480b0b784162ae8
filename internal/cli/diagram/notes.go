package diagram

import (
	"strings"

	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/workflow"
)

func stepNotes(step *workflow.Step) []string {
	notes := callNotes(step.Name, step.Template, step.TemplateRef)
	switch sequence := step.WithSequence; {
	case step.WithItems != nil:
		notes = append(notes, "for "+display.Count(len(step.WithItems), "item"))
	case step.WithParam != "":
		notes = append(notes, "for each of "+step.WithParam)
	case sequence != nil && sequence.Count != nil:
		notes = append(notes, sequence.Count.String()+" times")
	case sequence != nil && sequence.End != nil:
		start := "0"
		if sequence.Start != nil {
			start = sequence.Start.String()
		}
		notes = append(notes, "for "+start+" to "+sequence.End.String())
	}
	if step.When != "" {
		notes = append(notes, "when "+step.When)
	}
	return notes
}

// callNotes names a step's template, unless the step's own name does.
func callNotes(label, template string, ref *workflow.TemplateRef) []string {
	switch {
	case ref != nil:
		return []string{ref.Name + "/" + ref.Template}
	case template != "" && template != label:
		return []string{template}
	}
	return nil
}

func templateNotes(template *workflow.Template) []string {
	var notes []string
	if suspend := template.Suspend; suspend != nil && suspend.Duration != "" {
		notes = append(notes, "waits "+string(suspend.Duration))
	} else if suspend != nil {
		notes = append(notes, "waits for approval")
	}
	if retry := template.RetryStrategy; retry != nil && retry.Limit != nil {
		notes = append(notes, "retry limit "+retry.Limit.String())
	} else if retry != nil {
		notes = append(notes, "retries without limit")
	}
	if template.Daemon != nil && *template.Daemon {
		notes = append(notes, "daemon")
	}
	return notes
}

// dependsNotes returns a task's depends expression if it says more than the edges do.
func dependsNotes(task *workflow.Task) []string {
	if strings.ContainsAny(task.Depends, ".|!") {
		return []string{"if " + task.Depends}
	}
	return nil
}
