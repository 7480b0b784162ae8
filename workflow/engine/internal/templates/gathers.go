package templates

import (
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/loops"
)

// Gathers returns the most artifacts of a member that any one call, or one output of the template, takes whole.
// It lets a loop that is too long to gather be refused before it runs.
func (l *Layout) Gathers(member string) int {
	if l.gathers != nil {
		return l.gathers[member]
	}
	l.gathers = map[string]int{}
	for i := range l.Template.Outputs.Artifacts {
		l.countGathers("", l.Template.Outputs.Artifacts[i:i+1])
	}
	for name, m := range l.Members {
		l.countGathers(name, m.Step.Arguments.Artifacts)
		for _, hook := range m.Step.Hooks {
			l.countGathers(name, hook.Arguments.Artifacts)
		}
	}
	return l.gathers[member]
}

// countGathers leaves out the caller's own artifacts, which in its hooks are those of one item.
func (l *Layout) countGathers(caller string, artifacts []workflow.Artifact) {
	taken := map[string]int{}
	for i := range artifacts {
		if sources := loops.Sources(&artifacts[i]); len(sources) == 1 && sources[0].Member != caller && artifacts[i].SubPath == "" {
			member := sources[0].Member
			taken[member]++
			l.gathers[member] = max(l.gathers[member], taken[member])
		}
	}
}
