package why

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/tiphys-io/tiphys/internal/steplog"
	"github.com/tiphys-io/tiphys/internal/steps"
	"github.com/tiphys-io/tiphys/workflow"
)

// logLines is how much of a failed step's output is shown.
const logLines = 10

// failure explains a workflow that ended badly.
func (e *explanation) failure(ctx context.Context) {
	wf := e.wf
	causes := e.causes()
	var cut []*workflow.Node
	causes = slices.DeleteFunc(causes, func(node *workflow.Node) bool {
		if e.cutShort(node) {
			cut = append(cut, node)
		}
		return e.cutShort(node)
	})
	during := with(", during ", list(cut, e.name))
	switch {
	case wf.Spec.Shutdown == workflow.ShutdownTerminate:
		e.say(nil, "%s was terminated%s%s", wf.Name, e.after(), during)
	case wf.Spec.Shutdown != "":
		e.say(nil, "%s was stopped%s%s", wf.Name, e.after(), during)
	case e.outOfTime():
		e.say(nil, "%s ran out of its activeDeadlineSeconds, %d%s", wf.Name, *wf.EffectiveSpec().ActiveDeadlineSeconds, during)
	case len(causes) == 0:
		e.say(nil, "%s failed%s", wf.Name, with(": ", wf.Status.Message))
	}
	e.failed(ctx, causes, "failed")
}

func (e *explanation) outOfTime() bool {
	limit, status := e.wf.EffectiveSpec().ActiveDeadlineSeconds, &e.wf.Status
	return limit != nil && !status.StartedAt.IsZero() && int64(status.FinishedAt.Sub(status.StartedAt.Time).Seconds()) >= *limit
}

// cutShort reports whether a node failed only because the whole workflow was ended.
func (e *explanation) cutShort(node *workflow.Node) bool {
	return e.wf.Spec.Shutdown != "" && strings.Contains(node.Message, "with strategy") || e.outOfTime() && strings.Contains(node.Message, "deadline")
}

// causes returns the innermost nodes whose failure nothing got over, in order.
func (e *explanation) causes() []*workflow.Node {
	inside := steps.Nest(e.wf.Status.Nodes)
	var within func(outer *workflow.Node) []*workflow.Node
	within = func(outer *workflow.Node) (causes []*workflow.Node) {
		members := inside[outer]
		if outer != nil && outer.Type == workflow.NodeRetry { // Only its last attempt counts.
			members = members[max(0, len(members)-1):]
		}
		for _, node := range members {
			retrying := node.Type == workflow.NodeRetry && !node.Phase.Settled()
			if retrying || node.Phase.Settled() && !node.Phase.Unsuccessful() {
				continue
			}
			inner := within(node)
			if causes = append(causes, inner...); len(inner) == 0 && node.Phase.Unsuccessful() {
				causes = append(causes, node)
			}
		}
		return causes
	}
	// A failure that the workflow went on from, as continueOn lets it, is the less likely cause.
	var final, passed []*workflow.Node
	for _, node := range within(nil) {
		if slices.ContainsFunc(node.Children, func(id string) bool {
			next := e.wf.Status.Nodes[id]
			return next != nil && !next.IsHook() && next.Type != workflow.NodeContainer && next.Phase != workflow.Omitted
		}) {
			passed = append(passed, node)
		} else {
			final = append(final, node)
		}
	}
	return append(final, passed...)
}

// failed tells of the first of the steps in full, and names the others.
func (e *explanation) failed(ctx context.Context, nodes []*workflow.Node, verb string) {
	if len(nodes) == 0 {
		return
	}
	first := nodes[0]
	if first.IsAttempt() {
		verb += " on its last attempt"
	}
	e.sayWithLog(ctx, first, "Step "+e.name(first)+" "+verb+with(": ", first.Message))
	if others := nodes[1:]; len(others) > 0 {
		e.say(others[0], "%s", e.subject(others, "failed too", "failed too"))
	}
}

func (e *explanation) sayWithLog(ctx context.Context, node *workflow.Node, text string) {
	opts := steplog.Options{Tail: new(int64(logLines))}
	// The message of a pod's node begins with the container that failed.
	if container, rest, _ := strings.Cut(node.Message, ": "); node.Type.HasPod() && strings.Contains(rest, "(exit code ") {
		opts.Container = container
	}
	var log []string
	err := steplog.Read(ctx, e.Core.Pods(e.wf.Namespace), e.wf, node, opts, func(line string) { log = append(log, line) })
	text = strings.TrimRight(text, ". \n")
	switch {
	case errors.Is(err, steplog.ErrNoPod), errors.Is(err, steplog.ErrNotStarted):
	case err != nil:
		text += ". Its output cannot be shown: " + err.Error()
	case len(log) == 0:
		text += ". It printed nothing"
	}
	e.say(node, "%s", text)
	e.reasons[len(e.reasons)-1].Log = log
}
