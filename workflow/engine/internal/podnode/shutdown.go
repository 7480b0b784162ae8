package podnode

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/draft"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/state"
	"github.com/tiphys-io/tiphys/workflow/engine/plan"
	"github.com/tiphys-io/tiphys/workflow/internal/steppod"
	"github.com/tiphys-io/tiphys/workflow/reason"
	"github.com/tiphys-io/tiphys/workflow/wait"
)

// followShutdown decides for a step that is in a safe shutdown. That goes
// on even if its cause is taken back, since the application has been told.
func followShutdown(h *handler) (wait.For, bool) {
	shutdown, ok := reason.ShutdownOf(h.Node)
	if !ok {
		return wait.For{}, false
	}
	if h.pod == nil && h.Facts.ConfirmGone(h.podName) != nil {
		return wait.On(wait.Lookup), true
	}
	deletedBy := deletionReportedBy(h.pod)
	if h.pod == nil || passed(h.Workflow, deletedBy) {
		h.finish(workflow.Failed, failure(shutdown, "the pod was deleted before the application was seen to exit"))
		return wait.For{}, true
	}
	outcome, waits := h.assess()
	waits = waits.And(wait.Deadline(deletedBy))
	switch {
	case outcome.Phase.Finished():
		recordShutdown(h.Step, shutdown, &outcome)
	case outcome.NeedsLog == nil:
		waits = waits.And(askToShutDown(h, shutdown))
	}
	return waits, true
}

func failure(shutdown reason.Shutdown, detail string) string {
	return reason.Shutdown{Since: shutdown.Since, Cause: shutdown.Cause, Detail: detail, Failed: true}.Message()
}

func recordShutdown(s *Step, shutdown reason.Shutdown, outcome *steppod.Outcome) {
	// 143 is what a process that leaves SIGTERM to its default exits with, and what a JVM does after a tidy end.
	switch code := ptr.Deref(outcome.ExitCode, ""); {
	case code != "0" && code != "143":
		recordStopped(s, outcome, workflow.Failed, failure(shutdown, outcome.Message))
	case reason.DaemonNotNeeded.Is(shutdown.Cause):
		recordStopped(s, outcome, workflow.Succeeded, "")
	default:
		recordStopped(s, outcome, workflow.Failed, shutdown.Cause)
	}
}

// killTimeout is how long the executor has to kill an application before its pod is deleted instead.
const killTimeout = 15 * time.Second

// askToShutDown asks the executor, over and over, and shows its answer.
func askToShutDown(h *handler, shutdown reason.Shutdown) wait.For {
	waits := wait.On(wait.Pod)
	shutdown.Overdue = false
	kill := false
	if policy := steppod.Shutdown(h.pod); policy != nil && policy.Timeout > 0 {
		overdueAt := shutdown.Since.Add(policy.Timeout)
		shutdown.Overdue = h.Workflow.Reached(overdueAt)
		kill = shutdown.Overdue && policy.Kill
		switch deleteAt := overdueAt.Add(killTimeout); {
		case !shutdown.Overdue:
			waits = waits.And(wait.Deadline(overdueAt))
		case !kill:
		case !h.Workflow.Reached(deleteAt):
			waits = waits.And(wait.Deadline(deleteAt))
		case h.pod.DeletionGracePeriodSeconds == nil || *h.pod.DeletionGracePeriodSeconds > 1:
			h.After.Delete = append(h.After.Delete, plan.Deletion{Pod: h.podName, Kill: true})
		}
	}
	exec := plan.Exec{
		Key: fmt.Sprintf("drain %s %t", h.id, kill), NodeID: h.id, Repeat: true,
		Pod: h.podName, Container: steppod.ShutdownContainer(h.pod), Command: steppod.ShutdownCommand(kill),
	}
	if exec.Container != "" { // else only its artifacts are still being saved
		h.After.Exec = append(h.After.Exec, exec)
	}
	switch answer, ok := h.Facts.Execs[exec.Key]; {
	case !ok:
	case answer.Err != nil:
		shutdown.Detail = "cannot reach the step: " + answer.Err.Error()
	default:
		shutdown.Detail = strings.TrimSpace(answer.Stdout + answer.Stderr)
	}
	shutdown.Detail = strings.ToValidUTF8(shutdown.Detail, "") // or it would differ from what is stored, every time
	h.Workflow.Nodes.SetPhase(h.id, workflow.Running, shutdown.Message())
	return waits
}

// AwaitInspection waits for a person to delete a pod that failed its safe shutdown, if there is
// one or may be, and returns its name. Nothing that could destroy the evidence starts meanwhile.
func AwaitInspection(s *state.State) (podName string, waits wait.For) {
	wf, allPods := s.Workflow, s.Facts.AllPods
	for _, id := range sets.List(wf.Nodes.Count.ShuttingDown) {
		shutdown, _ := reason.ShutdownOf(wf.Nodes.Get(id))
		if !shutdown.Failed {
			continue
		}
		name := workflow.PodName(&wf.ObjectMeta, wf.Nodes.Get(id))
		var killAt time.Time
		if allPods != nil {
			i := slices.IndexFunc(allPods, func(pod *corev1.Pod) bool { return pod.Name == name })
			if i < 0 || allPods[i].DeletionTimestamp != nil {
				continue
			}
			if policy := steppod.Shutdown(allPods[i]); policy != nil && policy.Kill {
				killAt = shutdown.Since.Add(policy.Timeout)
			}
		}
		if !passed(wf, killAt) {
			s.Facts.Needs.AllPods = true
			return name, wait.On(wait.Person).And(wait.Deadline(killAt))
		}
	}
	return "", wait.For{}
}

// SetShutdownConditions derives the workflow's conditions from the nodes that are in a safe shutdown, or have failed it.
func SetShutdownConditions(wf *draft.Draft) {
	var waiting, failed []string
	for _, id := range sets.List(wf.Nodes.Count.ShuttingDown) {
		shutdown, _ := reason.ShutdownOf(wf.Nodes.Get(id))
		pod := workflow.PodName(&wf.ObjectMeta, wf.Nodes.Get(id))
		if shutdown.Failed {
			failed = append(failed, fmt.Sprintf("pod %s did not shut down cleanly: %s", pod, shutdown.Detail))
			continue
		}
		if shutdown.Overdue {
			failed = append(failed, "pod "+pod+" has not shut down within its "+workflow.AnnotationShutdownTimeout)
		}
		waiting = append(waiting, strings.TrimSuffix("waiting for pod "+pod+" to shut down: "+shutdown.Status(), ": "))
	}
	wf.SetCondition(workflow.ConditionDraining, firstOf(waiting))
	wf.SetCondition(workflow.ConditionDrainFailed, firstOf(failed))
}

func firstOf(messages []string) string {
	switch len(messages) {
	case 0:
		return ""
	case 1:
		return messages[0]
	}
	return fmt.Sprintf("%s (and %d more)", messages[0], len(messages)-1)
}
