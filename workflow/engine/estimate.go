package engine

import (
	"cmp"
	"strings"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/state"
)

// estimate gives the workflow and its new nodes the durations of the last good run of the same template or schedule.
func estimate(s *state.State) {
	wf, labels := s.Workflow, s.Workflow.Labels
	recurs := cmp.Or(labels[workflow.LabelCron], labels[workflow.LabelTemplate], labels[workflow.LabelClusterTemplate]) != ""
	if !recurs || wf.Status.Phase != workflow.Running || !wf.Starting && wf.Status.EstimatedDuration == 0 {
		return
	}
	baseline := s.Facts.Baseline
	if baseline == nil {
		s.Facts.Needs.Baseline = true
		return
	}
	if wf.Starting {
		wf.Status.EstimatedDuration = baseline.Seconds
	}
	for before, node := range wf.Nodes.Changes() {
		if before == nil && node != nil && !node.Phase.Settled() {
			node.EstimatedDuration = baseline.Nodes[strings.TrimPrefix(node.Name, wf.Name)]
		}
	}
}
