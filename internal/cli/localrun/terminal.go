//go:build linux

package localrun

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"

	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/internal/cli/stub"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/clientedit"
)

// A Terminal puts questions to a person. A nil one answers each with io.EOF.
type Terminal struct {
	In io.Reader
	// Prompt shows an escaped question, and returns what to call once it is answered.
	Prompt func(question string) (done func())

	// Nothing is read before the first question, so a run that has none may be a background job.
	start sync.Once
	lines chan string
}

func (t *Terminal) read(ctx context.Context, question string) (string, error) {
	if t == nil {
		return "", io.EOF
	}
	done := t.Prompt(display.Clean(question))
	defer done()
	t.start.Do(func() {
		t.lines = make(chan string)
		go func() {
			defer close(t.lines)
			for lines := bufio.NewScanner(t.In); lines.Scan(); {
				t.lines <- lines.Text()
			}
		}()
	})
	select {
	case line, ok := <-t.lines:
		if !ok {
			return "", io.EOF
		}
		return strings.TrimSpace(line), nil
	case <-ctx.Done():
		return "", ctx.Err()
	}
}

// confirm has no default, so that a stray Enter decides nothing.
func (t *Terminal) confirm(ctx context.Context, question string) (bool, error) {
	for {
		answer, err := t.read(ctx, question+" [y/n]")
		switch answer = strings.ToLower(answer); {
		case err != nil:
			return false, err
		case answer == "y" || answer == "yes":
			return true, nil
		case answer == "n" || answer == "no":
			return false, nil
		}
	}
}

func (t *Terminal) decide(ctx context.Context, name string, node *workflow.Node) (*stub.Decision, error) {
	outputs := clientedit.UnsuppliedOutputs(node)
	var shown []string
	for i := 0; node.Inputs != nil && i < len(node.Inputs.Parameters); i++ {
		if input := node.Inputs.Parameters[i]; input.Value != nil && workflow.FindParameter(outputs, input.Name) == nil {
			shown = append(shown, input.Name+"="+display.Excerpt(string(*input.Value)))
		}
	}
	if shown != nil {
		name += " (" + strings.Join(shown, ", ") + ")"
	}
	yes, err := t.confirm(ctx, "Approve "+name+"?")
	decision := &stub.Decision{Reject: !yes, Outputs: map[string]string{}}
	for i := 0; yes && err == nil && i < len(outputs); i++ {
		decision.Outputs[outputs[i].Name], err = t.value(ctx, &outputs[i])
	}
	return decision, err
}

func (t *Terminal) value(ctx context.Context, output *workflow.Parameter) (string, error) {
	question, fallback := "Value of "+output.Name, output.ValueFrom.Default
	if len(output.Enum) > 0 {
		question += fmt.Sprintf(", one of %s", output.Enum)
	}
	if fallback != nil {
		question += fmt.Sprintf(" (Enter for %q)", *fallback)
	}
	for {
		answer, err := t.read(ctx, question+":")
		if answer == "" && fallback != nil {
			answer = string(*fallback)
		}
		if err != nil || len(output.Enum) == 0 || slices.Contains(output.Enum, workflow.Text(answer)) {
			return strings.ToValidUTF8(answer, "\uFFFD"), err
		}
	}
}
