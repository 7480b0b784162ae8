// Package metrics takes the samples of the custom metrics that a workflow and its templates define.
package metrics

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/scope"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/state"
	"github.com/tiphys-io/tiphys/workflow/engine/plan"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
	"github.com/tiphys-io/tiphys/workflow/internal/variable"
)

// span is the run of a node or of the workflow, as its metrics see it.
type span struct {
	phase      workflow.Phase
	start, end time.Time
	resources  workflow.ResourcesDuration
}

func (s span) variables(now time.Time) tmpl.Vars {
	if s.phase.Settled() {
		now = s.end
	}
	variables := tmpl.Vars{
		variable.Status:   string(s.phase),
		variable.Duration: fmt.Sprintf("%f", max(0, now.Sub(s.start).Seconds())),
	}
	for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory} {
		variables["resourcesDuration."+string(name)] = strconv.FormatInt(s.resources[name], 10)
	}
	return variables
}

// SampleNode samples a template's metrics for a node, or for one of its attempts, which follows so many retries.
func SampleNode(s *state.State, in *scope.Invocation, node *workflow.Node, retries int) {
	if in.Template.Metrics == nil {
		return
	}
	run := span{node.Phase, node.StartedAt.Time, node.FinishedAt.Time, node.ResourcesDuration}
	outputs := ptr.Deref(node.Outputs, workflow.Outputs{})
	variables := run.variables(s.Workflow.Now)
	variables[variable.ExitCode] = ptr.Deref(outputs.ExitCode, "")
	variables[variable.Retries] = strconv.Itoa(retries)
	variables["outputs.result"] = ptr.Deref(outputs.Result, "")
	for _, output := range outputs.Parameters {
		variables["outputs.parameters."+output.Name] = string(ptr.Deref(output.Value, ""))
	}
	sample(s, in.Template.Metrics, run, scope.Overlay{Top: variables, Base: in})
}

// SampleWorkflow samples the workflow's own metrics, while it runs and as it ends.
func SampleWorkflow(s *state.State) {
	wf, status := s.Workflow, &s.Workflow.Status
	started := status.Phase == workflow.Running || status.Phase.Finished()
	if wf.Spec.Metrics == nil || wf.Stored.Status.Phase.Finished() || !started || wf.RefusedAtStart() {
		return
	}
	run := span{status.Phase, status.StartedAt.Time, status.FinishedAt.Time, status.ResourcesDuration}
	variables := run.variables(wf.Now)
	variables["workflow.status"] = variables[variable.Status]
	variables["workflow.duration"] = variables[variable.Duration]
	sample(s, wf.Spec.Metrics, run, scope.Overlay{Top: variables, Base: s.Values.Globals})
}

// sample takes every metric of a run that has ended, and the real-time gauges of one that has not.
func sample(s *state.State, metrics *workflow.Metrics, run span, variables tmpl.Scope) {
	ended := run.phase.Settled()
	for i := range metrics.Prometheus {
		written := &metrics.Prometheus[i]
		if realtime := written.Gauge != nil && ptr.Deref(written.Gauge.Realtime, false); !realtime && !ended {
			continue
		}
		switch taken, err := compute(written, variables); {
		case err != nil && ended:
			message := fmt.Sprintf("metric %q: %s", written.Name, s.Values.Explain(err))
			s.Workflow.SetCondition(workflow.ConditionMetricsError, message)
		case taken == nil:
		case ended:
			s.Once.Samples = append(s.Once.Samples, *taken)
		default:
			s.After.Samples = append(s.After.Samples, plan.Sample{Metric: taken.Metric, Since: run.start})
		}
	}
}

// compute returns nil if the metric's condition does not hold.
func compute(written *workflow.Metric, variables tmpl.Scope) (*plan.Sample, error) {
	if _, wanted, err := scope.When(written.When, variables, false); err != nil || !wanted {
		return nil, err
	}
	metric, err := tmpl.ExpandAll(written, variables)
	if err != nil {
		return nil, err
	}
	var text string
	switch {
	case metric.Gauge != nil:
		text = metric.Gauge.Value
	case metric.Counter != nil:
		text = metric.Counter.Value
	case metric.Histogram != nil:
		text = metric.Histogram.Value
	}
	value, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
	if err != nil {
		return nil, fmt.Errorf("its value %q is not a number", text)
	}
	return &plan.Sample{Metric: metric, Value: value}, nil
}
