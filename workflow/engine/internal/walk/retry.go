package walk

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/graph"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/metrics"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/podnode"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/scope"
	"github.com/tiphys-io/tiphys/workflow/internal/variable"
	"github.com/tiphys-io/tiphys/workflow/nodename"
	"github.com/tiphys-io/tiphys/workflow/reason"
	"github.com/tiphys-io/tiphys/workflow/wait"
)

var attemptFlag = &workflow.NodeFlag{Retried: true}

func retryStrategy(spec *workflow.Spec, template *workflow.Template) *workflow.RetryStrategy {
	return cmp.Or(template.RetryStrategy, spec.RetryStrategy)
}

// retry is one walk over a Retry node.
type retry struct {
	*execution
	strategy *workflow.RetryStrategy
	policy   retryPolicy
	// policyErr matters only once an attempt has failed, as in Argo.
	policyErr error
	attempts  []*workflow.Node
}

// runRetry calls the template again and again until an attempt's outcome stands.
func runRetry(e *execution) (waits wait.For) {
	w, nodes := e.w, e.w.Workflow.Nodes
	r := &retry{execution: e, strategy: retryStrategy(&w.Workflow.Spec, e.Template), attempts: findAttempts(e)}
	r.policy, r.policyErr = newRetryPolicy(r.strategy, e.Invocation)
	for {
		n := len(r.attempts)
		// An attempt that a client's retry has reopened was decided on in the last run.
		follows := n > 0 && (!r.attempts[n-1].Phase.Settled() || !r.awaitsRerun(n))
		if follows {
			r.attempts[n-1], waits = w.run(r.attemptCall(n - 1))
			last := r.attempts[n-1]
			r.showProgress(false)
			if graph.IsReadyDaemon(last) {
				nodes.MarkReady(e.Node.ID, last.PodIP) // and it stays so while a later attempt starts
			}
			if !last.Phase.Settled() || r.finishIfOver(last) {
				return waits
			}
			waits = wait.Deadline(r.deadline()).And(r.backOff(last))
			if waits.Any() {
				return waits
			}
		}
		next, blocked := w.begin(r.attemptCall(n))
		if next == nil {
			if w.gate.haltForbidsNodes(e.call) {
				halted := w.gate.halt(e.call)
				e.finish(halted.Phase, halted.Message)
			}
			return waits.And(blocked)
		}
		if follows {
			metrics.SampleNode(w.State, e.Invocation, r.attempts[n-1], n-1)
		}
		nodes.SetPhase(e.Node.ID, workflow.Running, "")
		r.attempts = append(r.attempts, next)
	}
}

// findAttempts goes by name, since a Retry node's children include its hooks.
func findAttempts(e *execution) (attempts []*workflow.Node) {
	wf := e.w.Workflow
	// One that succeeded before a resubmit stands for the tries before it. They do not run again, and a second resubmit lacks them.
	for _, id := range wf.Nodes.Attempts(e.Node) {
		if node := wf.Nodes.Get(id); reason.IsReused(node) {
			if n, ok := nodename.AttemptNumber(e.call.name, node.Name); ok && n < workflow.MaxNodes {
				return slices.Repeat([]*workflow.Node{node}, n+1)
			}
		}
	}
	begun := true
	for n := 0; ; n++ {
		switch node, _ := wf.Nodes.All().Find(wf.Name, nodename.Attempt(e.call.name, n)); {
		case node == nil:
			return attempts
		case graph.Dormant(node):
			begun = false
		case begun:
			attempts = append(attempts, node)
		}
	}
}

func (r *retry) awaitsRerun(n int) bool {
	wf := r.w.Workflow
	node, _ := wf.Nodes.All().Find(wf.Name, nodename.Attempt(r.call.name, n))
	return node != nil && reason.AwaitsRerun.Is(node.Message)
}

func (r *retry) attemptCall(n int) *call {
	c := *r.call
	c.name = nodename.Attempt(c.name, n)
	c.target = c.target.As(r.Node)
	c.parents = under(r.Node.ID)
	c.flag = attemptFlag
	c.Retry = scope.RetryVariables(r.attempts[:n])
	c.attempt = &attempt{retryID: r.Node.ID, deadline: r.deadline()}
	if affinity := r.strategy.Affinity; affinity != nil && affinity.NodeAntiAffinity != nil {
		c.attempt.avoidHosts = failedHosts(r.w.Workflow.Nodes, r.attempts[:n])
	}
	return &c
}

// deadline returns the end of backoff.maxDuration, or zero.
func (r *retry) deadline() time.Time {
	switch {
	case r.policy.maxDuration == 0:
		return time.Time{}
	case len(r.attempts) == 0:
		return r.w.Workflow.Timestamp().Add(r.policy.maxDuration)
	}
	return r.attempts[0].StartedAt.Add(r.policy.maxDuration)
}

// failedHosts lists the hosts of the pods that failed in the given attempts.
func failedHosts(nodes *graph.Graph, attempts []*workflow.Node) []string {
	var hosts []string
	for _, attempt := range attempts {
		nodes.Visit(attempt, func(node *workflow.Node) {
			if node.Type.HasPod() && node.Phase.Unsuccessful() && node.HostNodeName != "" {
				hosts = append(hosts, node.HostNodeName)
			}
		})
	}
	slices.Sort(hosts)
	return slices.Compact(hosts)
}

// finishIfOver ends the Retry node and returns true, unless there is to be another attempt after the last.
func (r *retry) finishIfOver(last *workflow.Node) bool {
	message, over, err := r.verdict(last)
	switch {
	case err != nil:
		r.w.Fail(r.Node.ID, err)
	case over:
		node := r.w.Workflow.Nodes.Edit(r.Node.ID)
		node.Outputs = last.Outputs
		node.HostNodeName = last.HostNodeName
		r.showProgress(last.Phase.Unsuccessful())
		r.finish(graph.Outcome(last), message)
	}
	return over || err != nil
}

// verdict says whether the last attempt's outcome stands, and with what message.
func (r *retry) verdict(last *workflow.Node) (message string, over bool, err error) {
	w, deadline := r.w, r.deadline()
	switch halted := w.gate.halt(r.call); {
	case !last.Phase.Unsuccessful():
		return "", true, nil
	case r.policyErr != nil:
		return "", true, fmt.Errorf("retryStrategy: %w", r.policyErr)
	case halted != nil:
		return halted.Message, true, nil
	case last.Type == workflow.NodeSkipped: // what could not be set up would fare no better next time
		return last.Message, true, nil
	case w.retiring[last.BoundaryID] || !r.policy.covers(last, w.Settings.TransientErrors):
		return last.Message, true, nil
	case r.policy.limit >= 0 && len(r.attempts) > r.policy.limit:
		return "No more retries left", true, nil
	case !deadline.IsZero() && w.Workflow.Reached(deadline):
		return podnode.MaxDurationMessage, true, nil
	case !deadline.IsZero() && last.FinishedAt.Add(r.policy.delay(len(r.attempts))).After(deadline):
		return "Backoff would exceed max duration limit", true, nil
	case r.strategy.Expression == "":
		return "", false, nil
	}
	variables := scope.RetryVariables(r.attempts)
	variables[variable.Retries] = strconv.Itoa(len(r.attempts) - 1)
	again, err := scope.Bool(r.strategy.Expression, scope.Overlay{Top: variables, Base: r.Invocation})
	if err != nil {
		return "", true, fmt.Errorf("retryStrategy.expression: %w", err)
	}
	return "retryStrategy.expression evaluated to false", !again, nil
}

// backOff waits until the attempt after the last may begin.
func (r *retry) backOff(last *workflow.Node) wait.For {
	delay := r.policy.delay(len(r.attempts))
	if ran := last.Outputs != nil && last.Outputs.ExitCode != nil; !ran && last.FinishedAt.Equal(&last.StartedAt) {
		delay = max(delay, time.Second) // an attempt that fails without running anything must not spin
	}
	until := last.FinishedAt.Add(delay)
	if delay == 0 || r.w.Workflow.Reached(until) {
		return wait.For{}
	}
	r.w.Workflow.Nodes.SetPhase(r.Node.ID, workflow.Running, reason.Backoff.Message(reason.InWords(delay)))
	return wait.Until(until)
}
