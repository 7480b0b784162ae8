// Package transform evaluates the transformations of a data step. It is how
// the agent reaches the engine's expressions, with their functions and their limits.
package transform

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

// Apply passes the list of keys through each step, and returns the last value as JSON.
func Apply(steps []workflow.Transformation, keys []string, now time.Time) (_ string, err error) {
	var value any = append([]string{}, keys...) // never null
	env := &tmpl.Env{Now: now}
	for i, step := range steps {
		if step.Expression == "" {
			continue
		}
		if value, err = tmpl.EvalWith(step.Expression, workflow.DataVariable, value, env); err != nil {
			return "", fmt.Errorf("data.transformation[%d]: %w", i, err)
		}
	}
	result, err := json.Marshal(value)
	if err != nil {
		return "", fmt.Errorf("data.transformation: the result is not JSON: %w", err)
	}
	return string(result), nil
}
