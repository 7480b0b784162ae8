package why

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/tiphys-io/tiphys/internal/cli/headline"
	"github.com/tiphys-io/tiphys/internal/cli/steps"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/clientedit"
	"github.com/tiphys-io/tiphys/workflow/reason"
	"github.com/tiphys-io/tiphys/workflow/wait"
)

// describe explains the steps that are in one situation.
func (e *explanation) describe(ctx context.Context, s headline.Situation, nodes []*workflow.Node) {
	quote := func(one, several string) {
		e.say(nodes[0], "%s: %s", e.subject(nodes, one, several), reason.SchedulerDetail(nodes[0].Message))
	}
	switch s {
	case headline.AwaitsApproval:
		e.approval(nodes)
	case headline.AwaitsLock:
		e.locked(ctx, nodes)
	case headline.Unschedulable:
		quote("cannot be scheduled", "cannot be scheduled")
	case headline.CannotPullImage:
		quote("cannot pull its image", "cannot pull their images")
	case headline.OverQuota:
		quote("waits for quota", "wait for quota")
	case headline.PodBlocked:
		quote("is held up", "are held up")
	case headline.BackingOff:
		e.backoff(ctx, nodes)
	case headline.PodStarting:
		e.starting(ctx, nodes)
	case headline.Pausing:
		e.pause(nodes)
	case headline.PodRunning:
		e.running(ctx, nodes)
	}
}

// progress explains a workflow that runs.
func (e *explanation) progress(ctx context.Context) {
	if e.wf.Spec.Shutdown != "" {
		e.say(nil, "%s was told to %s, and is ending%s", e.wf.Name, strings.ToLower(string(e.wf.Spec.Shutdown)), e.replacement())
	}
	e.suspension()
	e.conditions()
	unfinished := steps.Ordered(e.wf, func(n *workflow.Node) bool { return !n.Phase.Settled() })
	bySituation := map[headline.Situation][]*workflow.Node{}
	for _, node := range unfinished {
		s := headline.SituationOf(e.wf, node)
		bySituation[s] = append(bySituation[s], node)
	}
	for _, s := range slices.Sorted(maps.Keys(bySituation)) {
		e.describe(ctx, s, bySituation[s])
	}
	e.parallelism(unfinished)
	if len(e.reasons) == 0 {
		e.say(nil, "%s is running, and no step is under way%s. If it stays so, check that the controller is running",
			e.wf.Name, with(": ", e.wf.Status.Message))
	}
	e.failed(ctx, slices.DeleteFunc(headline.FailedSteps(e.wf), e.cutShort), "has failed")
}

func (e *explanation) approval(nodes []*workflow.Node) {
	var needs []string
	for _, output := range clientedit.UnsuppliedOutputs(nodes[0]) {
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

func (e *explanation) pause(nodes []*workflow.Node) {
	e.say(nodes[0], "%s: the duration is %s, and %s has passed",
		e.subject(nodes, "pauses", "pause"), wait.Pause(e.wf, nodes[0]), e.since(nodes[0].StartedAt.Time))
}

func (e *explanation) locked(ctx context.Context, nodes []*workflow.Node) {
	const shown = 3 // A loop may have a lock for each item.
	byLock := groupBy(nodes, func(n *workflow.Node) string { return n.Synchronization.Waiting })
	for _, nodes := range byLock[:min(len(byLock), shown)] {
		e.say(nodes[0], "%s for %s", e.subject(nodes, "waits", "wait"),
			e.lock(ctx, e.wf.Status.Synchronization.Awaited(nodes[0].Synchronization.Waiting), nodes[0].Message))
	}
	if len(byLock) > shown {
		others := slices.Concat(byLock[shown:]...)
		e.say(others[0], "%s for other locks", e.subject(others, "waits", "wait"))
	}
}

func (e *explanation) backoff(ctx context.Context, nodes []*workflow.Node) {
	delay, _ := reason.Backoff.Detail(nodes[0].Message)
	text := e.subject(nodes, "backs off", "back off") + " for " + delay + " before the next attempt"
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

// parallelism reports a limit that is reached, since the steps that it delays have no nodes yet.
func (e *explanation) parallelism(unfinished []*workflow.Node) {
	var pods int64
	inside := map[string]int64{}
	for _, node := range unfinished {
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
	for _, node := range unfinished {
		if inside[node.ID] == 0 {
			continue
		}
		if t := e.wf.TemplateOf(node); t != nil && t.Parallelism != nil && inside[node.ID] >= *t.Parallelism {
			e.say(node, "No more steps of template %s can start, since its parallelism is %d", t.Name, *t.Parallelism)
			return
		}
	}
}

func (e *explanation) pod(ctx context.Context, node *workflow.Node) (*corev1.Pod, error) {
	pods := e.Core.Pods(e.wf.Namespace)
	pod, err := pods.Get(ctx, workflow.RunsIn(&e.wf.ObjectMeta, node), metav1.GetOptions{})
	if apierrors.IsNotFound(err) && node.Type == workflow.NodeHTTP && node.Phase == workflow.Pending {
		return pods.Get(ctx, workflow.AgentPodName(e.wf.Name), metav1.GetOptions{})
	}
	return pod, err
}

// starting reads the first step's pod, since the node does not say what that pod waits for.
func (e *explanation) starting(ctx context.Context, nodes []*workflow.Node) {
	var detail string
	switch pod, err := e.pod(ctx, nodes[0]); {
	case apierrors.IsNotFound(err) && slices.ContainsFunc(e.reasons, isOverQuota):
		detail = "the controller tries few pods at a time while a quota refuses them"
	case apierrors.IsNotFound(err):
		detail = "the controller has not created the pod"
	case err != nil:
	case len(pod.Spec.SchedulingGates) > 0:
		detail = "pod " + pod.Name + " is behind the scheduling gate " + pod.Spec.SchedulingGates[0].Name
	case pod.Spec.NodeName == "":
		detail = "no scheduler has placed pod " + pod.Name + " yet"
	default:
		detail = cmp.Or(e.unrecorded(pod), e.warning(ctx, pod), "node "+pod.Spec.NodeName+" is preparing pod "+pod.Name)
	}
	e.sayForHowLong(nodes, "starting", detail)
}

func isOverQuota(r Reason) bool { return r.Node != nil && reason.IsOverQuota(r.Node.Message) }

// warning returns the last warning about a pod. A volume that cannot be mounted shows nowhere else.
func (e *explanation) warning(ctx context.Context, pod *corev1.Pod) string {
	selector := fields.Set{"involvedObject.uid": string(pod.UID), "type": corev1.EventTypeWarning}.String()
	events, err := e.Core.Events(pod.Namespace).List(ctx, metav1.ListOptions{FieldSelector: selector})
	if err != nil || len(events.Items) == 0 {
		return ""
	}
	last := slices.MaxFunc(events.Items, func(a, b corev1.Event) int { return a.LastTimestamp.Compare(b.LastTimestamp.Time) })
	return last.Reason + with(": ", last.Message)
}

// unrecorded describes a pod that finished so long ago that a running controller would have updated its node.
func (e *explanation) unrecorded(pod *corev1.Pod) string {
	if pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed {
		return ""
	}
	for _, status := range pod.Status.ContainerStatuses {
		if end := status.State.Terminated; end != nil && e.now.Sub(end.FinishedAt.Time) < reactionTime {
			return ""
		}
	}
	return "pod " + pod.Name + " has ended, but no controller has recorded that. Check that one is running"
}

func (e *explanation) running(ctx context.Context, nodes []*workflow.Node) {
	var detail string
	if pod, err := e.pod(ctx, nodes[0]); err == nil {
		detail = e.unrecorded(pod)
	}
	e.sayForHowLong(nodes, "running", detail)
}

func (e *explanation) sayForHowLong(nodes []*workflow.Node, doing, detail string) {
	subject := e.subject(nodes, "has been", "have been")
	e.say(nodes[0], "%s %s for %s%s", subject, doing, e.since(nodes[0].StartedAt.Time), with(": ", detail))
}
