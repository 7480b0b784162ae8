package engine

import (
	"maps"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/draft"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/state"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/walk"
)

// Cache lets a step of a running workflow cost what has changed, rather than what the workflow holds. It never changes a result.
//
// It serves if the input's Workflow is the very one that the last step was given, or the very one that it returned.
// The nodes of the other of those two are then overwritten. A pod counts as unchanged while its pointer is the same.
// Any other input empties the cache, as assigning the zero value does.
type Cache struct {
	input, result *workflow.Workflow
	kept          state.Kept
	walks         *walk.Memory
}

// resume returns the state for a step, and what earlier walks have learned, which is nil without a cache.
// It empties the cache, so that a step which does not end well leaves nothing there.
func (c *Cache) resume(in *Input) (*state.State, *walk.Memory) {
	if c == nil {
		return in.newState(state.Kept{}), nil
	}
	last := *c
	*c = Cache{}
	kept := last.kept
	switch now := draft.Timestamp(in.Now); in.Workflow {
	case last.result:
		kept.Nodes = kept.Nodes.Commit(now)
	case last.input:
		kept.Nodes = kept.Nodes.Rollback(now)
		if kept.Templates.HasStoredMore() {
			kept.Templates = nil
		}
	default:
		return in.newState(state.Kept{}), &walk.Memory{}
	}
	if in.ChangedPods == nil {
		kept.RecordedPods = nil
	} else {
		maps.Copy(kept.RecordedPods, in.ChangedPods)
	}
	last.walks.Resume(in.Pods, in.ChangedPods, in.Workflow != last.result)
	return in.newState(kept), last.walks
}

// keep fills the cache, unless the step started or ended the run. Those repair and remove nodes, and come once.
func (c *Cache) keep(in *Input, s *state.State, walks *walk.Memory, result *Result) {
	if c != nil && in.Workflow.Status.Phase == workflow.Running && result.Workflow.Status.Phase == workflow.Running {
		*c = Cache{input: in.Workflow, result: result.Workflow, kept: s.Keep(), walks: walks}
	}
}
