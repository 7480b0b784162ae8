// Package draft is the workflow that one step of the engine is building: a copy of the stored
// one that shares whatever has not changed, and that knows how much has.
package draft

import (
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/graph"
	"github.com/tiphys-io/tiphys/workflow/reason"
)

// Draft is a shallow copy of a workflow, so its maps and slices are copied before they are changed.
// Its Spec is the one that runs, which under a workflowTemplateRef is not the one that the user wrote.
type Draft struct {
	*workflow.Workflow
	// Nodes stands in for Status.Nodes.
	Nodes  *graph.Graph
	Stored *workflow.Workflow
	Now    time.Time
	// Starting is set if this step has started a run, a client's retry included.
	Starting bool

	specChanged bool
	// moves counts the changes outside the nodes.
	moves int
}

// New returns a draft with no changes. If nodes is nil, it makes the graph from the stored workflow.
func New(stored *workflow.Workflow, nodes *graph.Graph, now time.Time) *Draft {
	if nodes == nil {
		nodes = graph.New(stored.Name, stored.Status.Nodes, Timestamp(now))
	}
	d := &Draft{Workflow: new(*stored), Nodes: nodes, Stored: stored, Now: now}
	d.Spec = *stored.EffectiveSpec()
	return d
}

// Timestamp is a time in whole seconds, as times are stored. More would make a result depend on who reads it.
func Timestamp(at time.Time) metav1.Time { return metav1.NewTime(at.UTC().Truncate(time.Second)) }

// Timestamp is Now as it is stored.
func (d *Draft) Timestamp() metav1.Time { return Timestamp(d.Now) }

// Reached reports whether a time has come.
func (d *Draft) Reached(at time.Time) bool { return !d.Now.Before(at) }

// Deleting reports whether the workflow has been deleted, and only finalizers keep it.
func (d *Draft) Deleting() bool { return d.DeletionTimestamp != nil }

// Moves counts the changes that a decision or an action may depend on. The others only keep people informed.
func (d *Draft) Moves() int { return d.moves + d.Nodes.Moves() }

// EditStatus returns the status for a change to anything but its nodes.
func (d *Draft) EditStatus() *workflow.Status {
	d.moves++
	return &d.Status
}

// EditSpec returns the spec for a change that is to be stored.
func (d *Draft) EditSpec() *workflow.Spec {
	d.specChanged = true
	return &d.Spec
}

// FromTemplate reports whether the workflow has a workflowTemplateRef.
func (d *Draft) FromTemplate() bool { return d.Stored.Spec.WorkflowTemplateRef != nil }

// Result returns the workflow to store, and whether its own spec has changed. It ends the draft's use.
func (d *Draft) Result() (wf *workflow.Workflow, specChanged bool) {
	d.Status.Nodes = d.Nodes.All()
	if !d.FromTemplate() {
		return d.Workflow, d.specChanged
	}
	if d.specChanged {
		d.Status.StoredSpec = new(d.Spec)
	}
	d.Spec = d.Stored.Spec
	return d.Workflow, false
}

// SetLabel adds or changes a label.
func (d *Draft) SetLabel(key, value string) { d.setEntry(&d.Labels, key, value) }

// SetAnnotation adds or changes an annotation.
func (d *Draft) SetAnnotation(key, value string) { d.setEntry(&d.Annotations, key, value) }

func (d *Draft) setEntry(entries *map[string]string, key, value string) {
	if current, ok := (*entries)[key]; ok && current == value {
		return
	}
	updated := make(map[string]string, len(*entries)+1)
	maps.Copy(updated, *entries)
	updated[key] = value
	*entries = updated
	d.moves++
}

// HasFinalizer reports whether the workflow has one finalizer.
func (d *Draft) HasFinalizer(finalizer string) bool { return slices.Contains(d.Finalizers, finalizer) }

// SetFinalizer adds or removes a finalizer.
func (d *Draft) SetFinalizer(finalizer string, present bool) {
	switch {
	case d.HasFinalizer(finalizer) == present:
		return
	case present:
		d.Finalizers = append(slices.Clip(d.Finalizers), finalizer)
	default:
		d.Finalizers = slices.DeleteFunc(slices.Clone(d.Finalizers), func(f string) bool { return f == finalizer })
	}
	d.moves++
}

// SetCondition makes a condition true, with a message. An empty message makes it false, if it is there at all.
func (d *Draft) SetCondition(conditionType workflow.ConditionType, message string) {
	condition := workflow.Condition{Type: conditionType, Status: metav1.ConditionTrue, Message: reason.Clip(message)}
	if message == "" {
		if d.Status.FindCondition(conditionType) == nil {
			return
		}
		condition.Status = metav1.ConditionFalse
	}
	if !slices.Contains(d.Status.Conditions, condition) {
		d.EditStatus().Conditions = withCondition(d.Status.Conditions, condition)
	}
}

func withCondition(conditions []workflow.Condition, condition workflow.Condition) []workflow.Condition {
	i := slices.IndexFunc(conditions, func(c workflow.Condition) bool { return c.Type == condition.Type })
	if i < 0 {
		return append(slices.Clip(conditions), condition)
	}
	conditions = slices.Clone(conditions)
	conditions[i] = condition
	return conditions
}

// SetOutputs stores a node's outputs, which may be nil, and publishes those that have a global name.
func (d *Draft) SetOutputs(id string, outputs *workflow.Outputs) {
	d.Nodes.SetOutputs(id, outputs)
	if outputs != nil {
		d.Publish(outputs)
	}
}

// Publish copies the outputs that have a global name to the workflow's own.
func (d *Draft) Publish(outputs *workflow.Outputs) {
	for _, output := range outputs.Parameters {
		if output.GlobalName == "" || output.Value == nil {
			continue
		}
		global := d.editOutputs()
		global.Parameters = slices.Clone(global.Parameters)
		if existing := workflow.FindParameter(global.Parameters, output.GlobalName); existing != nil {
			existing.Value = output.Value
		} else {
			global.Parameters = append(global.Parameters, workflow.Parameter{Name: output.GlobalName, Value: output.Value})
		}
	}
	for _, output := range outputs.Artifacts {
		if output.GlobalName == "" {
			continue
		}
		global := d.editOutputs()
		replaced := func(a workflow.Artifact) bool { return a.Name == output.GlobalName }
		global.Artifacts = append(slices.DeleteFunc(slices.Clone(global.Artifacts), replaced),
			workflow.Artifact{Name: output.GlobalName, Archive: output.Archive, ArtifactLocation: output.ArtifactLocation})
	}
}

// editOutputs returns the workflow's outputs, whose lists may then be replaced.
func (d *Draft) editOutputs() *workflow.Outputs {
	d.EditStatus().Outputs = new(ptr.Deref(d.Status.Outputs, workflow.Outputs{}))
	return d.Status.Outputs
}
