package why

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/tiphys-io/tiphys/internal/clientedit"
	"github.com/tiphys-io/tiphys/internal/steps"
	"github.com/tiphys-io/tiphys/workflow"
)

// A wait is one kind of thing that steps wait for.
type wait struct {
	applies func(*workflow.Node) bool
	// tell is given the steps that wait for it, in order.
	tell func(context.Context, []*workflow.Node)
}

// waits come in the order in which they need a person. A step counts for the first that applies.
func (e *explanation) waits() []wait {
	pod := func(words ...string) func(*workflow.Node) bool {
		return func(n *workflow.Node) bool {
			return n.Type.HasPod() && slices.ContainsFunc(words, func(word string) bool { return strings.Contains(n.Message, word) })
		}
	}
	quoting := func(one, several string) func(context.Context, []*workflow.Node) {
		return func(_ context.Context, nodes []*workflow.Node) {
			e.say(nodes[0], "%s: %s", e.subject(nodes, one, several), strings.TrimPrefix(nodes[0].Message, "Unschedulable: "))
		}
	}
	suspend := func(n *workflow.Node) bool { return n.Type == workflow.NodeSuspend && n.Phase == workflow.Running }
	ordinary := func(n *workflow.Node) bool {
		return n.Message == "" || n.Message == "ContainerCreating" || n.Message == "PodInitializing"
	}
	return []wait{
		{func(n *workflow.Node) bool { return suspend(n) && steps.Timer(e.wf, n) == "" }, e.approval},
		{func(n *workflow.Node) bool { return n.Synchronization != nil && n.Synchronization.Waiting != "" }, e.locked},
		{pod("Unschedulable"), quoting("cannot be scheduled", "cannot be scheduled")},
		{pod("ImagePull", "ErrImage", "InvalidImageName"), quoting("cannot pull its image", "cannot pull their images")},
		{pod("exceeded quota"), quoting("waits for quota", "wait for quota")},
		{func(n *workflow.Node) bool { return n.Type.HasPod() && !ordinary(n) }, quoting("is held up", "are held up")},
		{func(n *workflow.Node) bool {
			return n.Type == workflow.NodeRetry && strings.HasPrefix(n.Message, "Backoff for ")
		}, e.backoff},
		{func(n *workflow.Node) bool { return n.Type.HasPod() && n.Phase != workflow.Running }, e.starting},
		{suspend, e.pause},
		{func(n *workflow.Node) bool { return n.Type.HasPod() }, e.running},
	}
}

// progress explains a workflow that runs.
func (e *explanation) progress(ctx context.Context) {
	if e.wf.Spec.Shutdown != "" {
		e.say(nil, "%s was told to %s, and is ending", e.wf.Name, strings.ToLower(string(e.wf.Spec.Shutdown)))
	}
	e.suspension()
	e.conditions()
	open := steps.Ordered(e.wf.Status.Nodes, func(n *workflow.Node) bool { return !n.Phase.Settled() })
	left := slices.Clone(open)
	for _, w := range e.waits() {
		var nodes []*workflow.Node
		left = slices.DeleteFunc(left, func(n *workflow.Node) bool {
			applies := w.applies(n)
			if applies {
				nodes = append(nodes, n)
			}
			return applies
		})
		if len(nodes) > 0 {
			w.tell(ctx, nodes)
		}
	}
	e.parallelism(open)
	if len(e.reasons) == 0 {
		e.say(nil, "%s is running, and no step is under way%s. If it stays so, check that the controller is running", e.wf.Name, with(": ", e.wf.Status.Message))
	}
	e.failed(ctx, slices.DeleteFunc(e.causes(), e.cutShort), "has failed")
}

func (e *explanation) approval(_ context.Context, nodes []*workflow.Node) {
	var needs []string
	for _, output := range clientedit.Awaited(nodes[0]) {
		switch {
		case output.ValueFrom.Default != nil:
		case len(output.Enum) > 0:
			needs = append(needs, fmt.Sprintf("%s, one of %q", output.Name, output.Enum))
		default:
			needs = append(needs, output.Name)
		}
	}
	e.say(nodes[0], "%s for approval for %s%s", e.subject(nodes, "has waited", "have waited"), e.since(nodes[0].StartedAt.Time),
		with(". It needs a value for ", strings.Join(needs, ", and for ")))
}

func (e *explanation) pause(_ context.Context, nodes []*workflow.Node) {
	e.say(nodes[0], "%s: the duration is %s, and %s has passed", e.subject(nodes, "pauses", "pause"), steps.Timer(e.wf, nodes[0]), e.since(nodes[0].StartedAt.Time))
}

func (e *explanation) locked(ctx context.Context, nodes []*workflow.Node) {
	const shown = 3 // A loop may have a lock for each item.
	byLock := groups(nodes, func(n *workflow.Node) string { return n.Synchronization.Waiting })
	for _, nodes := range byLock[:min(len(byLock), shown)] {
		e.say(nodes[0], "%s for %s", e.subject(nodes, "waits", "wait"), e.lock(ctx, nodes[0].Synchronization.Waiting, nodes[0].Message))
	}
	if len(byLock) > shown {
		others := slices.Concat(byLock[shown:]...)
		e.say(others[0], "%s for other locks", e.subject(others, "waits", "wait"))
	}
}

func (e *explanation) backoff(ctx context.Context, nodes []*workflow.Node) {
	text := e.subject(nodes, "backs off", "back off") + " for " + strings.TrimPrefix(nodes[0].Message, "Backoff for ") + " before the next attempt"
	var last *workflow.Node
	for _, id := range nodes[0].Children {
		if child := e.wf.Status.Nodes[id]; child != nil && child.IsAttempt() {
			last = child
		}
	}
	if last == nil {
		e.say(nodes[0], "%s", text)
		return
	}
	e.sayWithLog(ctx, last, text+". The last one failed "+e.since(last.FinishedAt.Time)+" ago"+with(": ", last.Message))
}

// parallelism tells of a limit that is reached. A step that it holds back has no node to show for it.
func (e *explanation) parallelism(open []*workflow.Node) {
	var pods int64
	inside := map[string]int64{}
	for _, node := range open {
		if node.Synchronization != nil || node.Daemoned != nil && *node.Daemoned { // As the engine counts.
			continue
		}
		if node.Type.HasPod() {
			pods++
		}
		if node.Type.HasPod() || node.Type == workflow.NodeSteps || node.Type == workflow.NodeDAG {
			inside[node.BoundaryID]++
		}
	}
	if limit := e.wf.EffectiveSpec().Parallelism; limit != nil && pods >= *limit {
		e.say(nil, "No more steps can start, since the workflow's parallelism is %d", *limit)
		return
	}
	for _, node := range open {
		if inside[node.ID] == 0 {
			continue
		}
		if t := e.wf.TemplateOf(node); t != nil && t.Parallelism != nil && inside[node.ID] >= *t.Parallelism {
			e.say(node, "No more steps of template %s can start, since its parallelism is %d", t.Name, *t.Parallelism)
			return
		}
	}
}
