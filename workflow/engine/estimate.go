package engine

import (
	"strings"

	"github.com/tiphys-io/tiphys/workflow"
)

// estimate gives the workflow and its new nodes the durations of the last good run of the same template or schedule.
func (p *pass) estimate() {
	status, labels := &p.wf.Status, p.wf.Labels
	recurs := labels[workflow.LabelCron] != "" || labels[workflow.LabelTemplate] != "" || labels[workflow.LabelClusterTemplate] != ""
	if !recurs || status.Phase != workflow.Running || !p.starting && status.EstimatedDuration == 0 {
		return
	}
	baseline := p.in.Facts.Baseline
	if baseline == nil {
		p.needs.Baseline = true
		return
	}
	if p.starting {
		status.EstimatedDuration = baseline.Seconds
	}
	for _, id := range p.touched {
		if node := p.nodes[id]; node != nil && p.stored[id] == nil && !node.Phase.Settled() {
			node.EstimatedDuration = baseline.Nodes[strings.TrimPrefix(node.Name, p.wf.Name)]
		}
	}
}
