package templates

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

// MayRead reports whether a Steps or DAG template may read one of a member's variables, such as "outputs.parameters.rows".
func MayRead(template *workflow.Template, volumes []corev1.Volume, member, field string) bool {
	l := newLayout(template, volumes)
	m := mentions{root: l.Root, names: map[string]bool{}}
	m.addTemplate(l)
	computed := l.HasTaggedNames
	tmpl.Strings(template, func(_, text string) { computed = computed || computedMember.MatchString(text) })
	// An expression may take a whole collection and index it later.
	name := l.Root + "." + member + "." + field
	for i := range name {
		if name[i] == '.' && m.names[name[:i]] {
			return true
		}
	}
	return computed || m.names[name]
}
