package why

import (
	"context"
	"errors"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/internal/cli/headline"
	"github.com/tiphys-io/tiphys/internal/cli/steplog"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/reason"
)

// logLines is how much of a failed step's output is shown.
const logLines = 10

// failure explains a workflow that ended in Failed or Error.
func (e *explanation) failure(ctx context.Context) {
	wf := e.wf
	cut, causes := partition(headline.FailedSteps(wf), e.cutShort)
	during := with(", during ", list(cut, e.name))
	switch {
	case wf.Spec.Shutdown == workflow.ShutdownTerminate:
		e.say(nil, "%s was terminated%s%s%s", wf.Name, e.after(), during, e.replacement())
	case wf.Spec.Shutdown != "":
		e.say(nil, "%s was stopped%s%s%s", wf.Name, e.after(), during, e.replacement())
	case reason.TooLarge.Is(wf.Status.Message):
		limit, _ := reason.TooLarge.Detail(wf.Status.Message)
		e.say(nil, "%s was ended for its size%s, and keeps the results of the steps that had finished%s", wf.Name, e.after(), with(": ", limit))
	case headline.OutOfTime(e.wf):
		e.say(nil, "%s ran out of its activeDeadlineSeconds, %d%s", wf.Name, *wf.EffectiveSpec().ActiveDeadlineSeconds, during)
	case len(causes) == 0:
		e.say(nil, "%s failed%s", wf.Name, with(": ", wf.Status.Message))
	}
	e.failed(ctx, causes, "failed")
}

// replacement names the workflow for which a concurrency group has stopped this one, as a further sentence.
func (e *explanation) replacement() string {
	if replaced := e.wf.Status.FindCondition(workflow.ConditionReplaced); replaced != nil {
		return with(". ", replaced.Message)
	}
	return ""
}

// cutShort reports whether a node failed only because the whole workflow was ended.
func (e *explanation) cutShort(node *workflow.Node) bool {
	stopped := e.wf.Spec.Shutdown != "" && reason.MentionsStop(node.Message)
	outgrown := reason.Outgrown.Is(node.Message) || reason.TooLarge.Is(node.Message)
	return stopped || outgrown || headline.OutOfTime(e.wf) && reason.MentionsDeadline(node.Message)
}

// failed explains the first of the steps in full, and names the others.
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
	opts := corev1.PodLogOptions{TailLines: new(int64(logLines))}
	if container, ok := reason.ExitedContainer(node.Message); ok && node.Type.HasPod() {
		opts.Container = container
	}
	var log []string
	err := steplog.Read(ctx, e.Core.Pods(e.wf.Namespace), e.Saved, e.wf, node, opts, func(line string) { log = append(log, line) })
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
