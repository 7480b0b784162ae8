package engine

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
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
	variables := tmpl.Vars{"status": string(s.phase), "duration": fmt.Sprintf("%f", max(0, now.Sub(s.start).Seconds()))}
	for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory} {
		variables["resourcesDuration."+string(name)] = strconv.FormatInt(s.resources[name], 10)
	}
	return variables
}

// measureNode takes the samples of a template's metrics. A Retry node stands for its last attempt, and runRetry measures the others.
func (p *pass) measureNode(s *templateScope, node *workflow.Node) {
	if s.template.Metrics != nil && s.call.attempt == nil {
		p.measureRun(s, node, max(len(p.children(node, (*workflow.Node).IsAttempt))-1, 0))
	}
}

func (p *pass) measureRun(s *templateScope, node *workflow.Node, retries int) {
	run := span{node.Phase, node.StartedAt.Time, node.FinishedAt.Time, node.ResourcesDuration}
	variables := run.variables(p.in.Now)
	outputs := ptr.Deref(node.Outputs, workflow.Outputs{})
	variables["exitCode"], variables["outputs.result"] = ptr.Deref(outputs.ExitCode, ""), ptr.Deref(outputs.Result, "")
	variables["retries"] = strconv.Itoa(retries)
	for _, output := range outputs.Parameters {
		variables["outputs.parameters."+output.Name] = string(ptr.Deref(output.Value, ""))
	}
	p.measure(s.template.Metrics, run, knownFirst{variables, s})
}

// measureWorkflow takes the samples of the workflow's own metrics, while it runs and as it ends.
func (p *pass) measureWorkflow() {
	status := &p.wf.Status
	if p.wf.Spec.Metrics == nil || p.in.Workflow.Status.Phase.Finished() ||
		status.Phase != workflow.Running && !status.Phase.Finished() || p.refusedAtStart() {
		return
	}
	run := span{status.Phase, status.StartedAt.Time, status.FinishedAt.Time, status.ResourcesDuration}
	variables := run.variables(p.in.Now)
	variables["workflow.status"], variables["workflow.duration"] = variables["status"], variables["duration"]
	p.measure(p.wf.Spec.Metrics, run, knownFirst{variables, p.globals})
}

// knownFirst is an overlay in which only the variables that top has a value for are hidden.
type knownFirst overlay

func (k knownFirst) Lookup(name string) (string, tmpl.State) {
	if value, state := k.top.Lookup(name); state == tmpl.Present {
		return value, state
	}
	return k.base.Lookup(name)
}

func (k knownFirst) Children(prefix string) []string { return overlay(k).Children(prefix) }

func (k knownFirst) Budget() *tmpl.Budget { return overlay(k).Budget() }

// measure samples every metric of a run that has ended, and the real-time gauges of one that has not.
func (p *pass) measure(metrics *workflow.Metrics, run span, scope tmpl.Scope) {
	for i := range metrics.Prometheus {
		written := &metrics.Prometheus[i]
		if realtime := written.Gauge != nil && ptr.Deref(written.Gauge.Realtime, false); !realtime && !run.phase.Settled() {
			continue
		}
		switch sample, err := sampleOf(written, scope); {
		case err != nil && run.phase.Settled():
			p.noteCondition(workflow.ConditionMetricsError, fmt.Sprintf("metric %q: %s", written.Name, p.explain(err)))
		case sample == nil:
		case run.phase.Settled():
			p.samples = append(p.samples, *sample)
		default:
			p.clocks = append(p.clocks, Sample{Metric: sample.Metric, Since: run.start})
		}
	}
}

// sampleOf returns nil if the metric's condition does not hold.
func sampleOf(written *workflow.Metric, scope tmpl.Scope) (*Sample, error) {
	condition, err := tmpl.Expand(written.When, scope)
	if err != nil {
		return nil, fmt.Errorf("when: %w", err)
	}
	if wanted, err := scope.Budget().When(condition); err != nil || !wanted {
		return nil, err
	}
	metric, err := tmpl.ExpandAll(written, scope)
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
	return &Sample{Metric: metric, Value: value}, nil
}
