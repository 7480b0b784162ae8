package workflow

import "github.com/tiphys-io/tiphys/workflow/internal/depends"

// After returns the tasks that this one waits for, by `depends` or else by `dependencies`.
// A rule that does not parse names none.
func (t *Task) After() []string {
	if t.Depends == "" {
		return t.Dependencies
	}
	rule, err := depends.Parse(t.Depends)
	if err != nil {
		return nil
	}
	return rule.Tasks()
}
