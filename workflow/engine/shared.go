package engine

import (
	"slices"
	"strings"

	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

// sharedScope expands the pod settings that all steps share, such as spec.podMetadata.
// They may name an input or a label that only some steps or workflows have.
func (s *templateScope) sharedScope() tmpl.Scope { return lenient{Scope: s, pass: s.pass} }

// volumeScope expands spec.volumes for one step. It adds the inputs, steps and tasks of the templates around that step.
type volumeScope struct{ *templateScope }

func (v volumeScope) Lookup(name string) (string, tmpl.State) {
	root, rest, _ := strings.Cut(name, ".")
	ofMember := (root == "steps" || root == "tasks") && strings.Contains(rest, ".")
	if !ofMember && !strings.HasPrefix(name, "inputs.parameters.") {
		return v.lookUpStrictly(name)
	}
	var frames []*frame
	for f := v.call.frame; f != nil; f = f.call.frame {
		frames = append(frames, f)
	}
	// As under Argo, the outermost template that has the variable decides.
	for _, f := range slices.Backward(frames) {
		if value, state := f.Lookup(name); state == tmpl.Present {
			return value, state
		}
	}
	if ofMember {
		return "", tmpl.Absent
	}
	return v.lookUpStrictly(name)
}
