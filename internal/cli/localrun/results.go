//go:build linux

package localrun

import (
	"maps"
	"slices"

	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/internal/cli/stub"
	"github.com/tiphys-io/tiphys/internal/localcluster/standin"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/nodename"
)

// A retry runs the mended workflow from its start, so any part of it may have changed. A step takes its earlier result in
// place of running only if it would do exactly the same, after exactly the same results of all that comes before it.
// The second condition covers what steps pass on unseen, as through a volume.

// Results are those of the steps that succeeded, by node name.
type Results map[string]*Result

// A Result is what a step gave, and on what conditions.
type Result struct {
	// Definition is a digest of the step's template, its inputs and its pod.
	Definition string `json:"definition"`
	// Upstream is a digest of the tokens of all the steps before it.
	Upstream string          `json:"upstream"`
	Token    string          `json:"token"`
	Outcome  standin.Outcome `json:"outcome"`
}

// definition is "" if it is not known. A suspend step has no digest.
func (d *Decider) definition(wf *workflow.Workflow, node *workflow.Node, digest string) string {
	template := wf.TemplateOf(node)
	if template == nil || digest == "" && node.Type != workflow.NodeSuspend {
		return ""
	}
	return standin.Digest(template, node.Inputs, digest, d.plan.Pull)
}

// reusable returns a node's earlier result or else, if it has one, why that will not do.
func (d *Decider) reusable(wf *workflow.Workflow, node *workflow.Node, digest string) (_ *Result, again string) {
	switch result := d.plan.Earlier[node.Name]; {
	case result == nil:
		return nil, ""
	case slices.ContainsFunc(d.plan.Rerun, func(t stub.Target) bool { return t.Covers(wf, stub.StepOf(wf, node)) }):
		return nil, "--rerun names it"
	case result.Definition != d.definition(wf, node, digest):
		return nil, "its definition or its inputs have changed"
	case result.Upstream != d.lineage.before(wf, node):
		return nil, "it follows a step that has run again or changed"
	default:
		return result, ""
	}
}

// tokenOf identifies what a node has given to those after it, and is "" if it only groups others.
func (d *Decider) tokenOf(wf *workflow.Workflow, node *workflow.Node) string {
	switch b := d.begun[node.ID]; {
	case node.Type == workflow.NodeSuspend || node.IsCacheHit():
		return standin.Digest(node.Phase, node.Outputs)
	case !node.Type.HasPod():
		return ""
	case b == nil:
		return standin.Digest(node.Phase)
	case b.mark != "":
		return b.token
	case isDaemon(wf, node): // It starts again in each run, and the steps that it has served keep their results.
		return d.definition(wf, node, b.Digest)
	default:
		return b.token
	}
}

func isDaemon(wf *workflow.Workflow, node *workflow.Node) bool {
	template := wf.TemplateOf(node)
	return template != nil && ptr.Deref(template.Daemon, false)
}

// Results returns what a later run may reuse, once this one has ended. That includes the earlier results of steps that it did not reach.
func (d *Decider) Results() Results {
	d.mu.Lock()
	defer d.mu.Unlock()
	wf, results := d.wf, Results{}
	maps.Copy(results, d.plan.Earlier)
	for id, node := range wf.Status.Nodes {
		b := d.begun[id]
		if b != nil && b.mark == markReused || b == nil && node.Type != workflow.NodeSuspend {
			continue
		}
		delete(results, node.Name)
		if result := d.resultOf(wf, node); result != nil {
			results[node.Name] = result
		}
	}
	return results
}

// resultOf returns nil unless the node has succeeded, and its result lasts. A first attempt that has failed takes the
// result of a later one, so that a retry waits for no backoff.
func (d *Decider) resultOf(wf *workflow.Workflow, node *workflow.Node) *Result {
	last := lastAttempt(wf, node)
	if last.Phase != workflow.Succeeded || isDaemon(wf, node) || nodename.InExitOf(wf.Name, node.Name) {
		return nil
	}
	result := &Result{Upstream: d.lineage.before(wf, node), Outcome: standin.Outcome{Phase: workflow.Succeeded}}
	digest := ""
	if node.Type != workflow.NodeSuspend {
		first, b := d.begun[node.ID], d.begun[last.ID]
		if b == nil || b.mark != "" || mayBeCollected(wf, b.Outputs) {
			return nil
		}
		digest, result.Token = first.Digest, b.token
		if last != node {
			result.Outcome.Annotations = b.Annotations
		}
	}
	if result.Definition = d.definition(wf, node, digest); result.Definition == "" {
		return nil
	}
	result.Outcome.Outputs = reported(wf.TemplateOf(last), last)
	return result
}

// lastAttempt returns the node itself, unless that is the first of several attempts.
func lastAttempt(wf *workflow.Workflow, node *workflow.Node) *workflow.Node {
	retry := nodename.RetryOf(node.Name)
	if !node.IsAttempt() || node.Name != nodename.Attempt(retry, 0) {
		return node
	}
	for n := 1; ; n++ {
		next, _ := wf.Status.Nodes.Find(wf.Name, nodename.Attempt(retry, n))
		if next == nil {
			return node
		}
		node = next
	}
}

// mayBeCollected reports whether artifact GC may have deleted any of a step's outputs. It spares the local cluster's store.
func mayBeCollected(wf *workflow.Workflow, outputs []workflow.Artifact) bool {
	return wf.Status.ArtifactGCStatus != nil && slices.ContainsFunc(outputs, func(a workflow.Artifact) bool { return !inStore(&a) })
}

// reported returns a node's outputs without those that the controller computes, which it must do afresh.
func reported(template *workflow.Template, node *workflow.Node) workflow.Outputs {
	outputs := *new(ptr.Deref(node.Outputs, workflow.Outputs{})).DeepCopy()
	if node.Type == workflow.NodePod || node.Type == workflow.NodeHTTP {
		outputs.Parameters = slices.DeleteFunc(outputs.Parameters, func(p workflow.Parameter) bool {
			declared := workflow.FindParameter(template.Outputs.Parameters, p.Name)
			return declared != nil && !comesFromPod(declared)
		})
	}
	return outputs
}

func comesFromPod(declared *workflow.Parameter) bool {
	from := declared.ValueFrom
	return from != nil && from.Path+from.JSONPath+from.JQFilter != ""
}
