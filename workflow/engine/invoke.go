package engine

import (
	"fmt"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

// standing is how far a set of calls has come.
type standing struct {
	// busy is set while a node or one of its hooks is unsettled.
	busy bool
	// unborn is set while a call has no node.
	unborn bool
	// failed is a node that ended badly, if any.
	failed *workflow.Node
}

func (s standing) done() bool { return !s.busy && !s.unborn }

// over reports whether the calls are done, or as done as they will ever be.
func (s standing) over(f *frame) bool { return !s.busy && (!s.unborn || f.pass.closed(f)) }

func (s *standing) merge(other standing) {
	s.busy = s.busy || other.busy
	s.unborn = s.unborn || other.unborn
	if s.failed == nil {
		s.failed = other.failed
	}
}

func standingOf(node *workflow.Node) standing {
	switch {
	case node == nil:
		return standing{unborn: true}
	case node.Phase.Unsuccessful():
		return standing{failed: node}
	}
	return standing{busy: !passable(node)}
}

// invoke runs one call of a step or task, if its `when` holds, and then the given hooks.
func (p *pass) invoke(c *call, hooks map[string]workflow.Hook) standing {
	var node *workflow.Node
	if c.step.When == "" || p.find(c.name) != nil {
		node = p.run(c)
	} else if p.mayBegin(c) {
		node = p.runIf(c)
	}
	result := standingOf(node)
	if node != nil && !p.runMemberHooks(c, selfScope{c.scope, c, node.ID}, node, hooks) {
		result.busy = true
	}
	if node != nil && node.Daemoned != nil {
		c.frame.noteDaemon(c.step, node, result)
	}
	return result
}

// runIf evaluates `when` before anything else, so a step that is skipped may name values that do not exist.
func (p *pass) runIf(c *call) *workflow.Node {
	text, proceed, err := when(c)
	switch {
	case err != nil:
		return p.refuse(c, err)
	case !proceed:
		return p.skip(c, workflow.Skipped, skippedMessage(text))
	}
	return p.run(c)
}

func when(c *call) (text string, proceed bool, err error) {
	if text, err = tmpl.Expand(c.step.When, c.scope); err != nil {
		return "", false, fmt.Errorf("when: %w", err)
	}
	proceed, err = c.scope.Budget().When(text)
	if err != nil && c.inHook {
		if text, proceed, decided := whenWithoutValues(c, text); decided {
			return text, proceed, nil
		}
	}
	return text, proceed, err
}

func skippedMessage(condition string) string { return "when '" + condition + "' evaluated false" }
