package engine

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

const maxDurationMessage = "Max duration limit exceeded"

var attemptFlag = &workflow.NodeFlag{Retried: true}

func (p *pass) retryStrategy(template *workflow.Template) *workflow.RetryStrategy {
	return cmp.Or(template.RetryStrategy, p.wf.Spec.RetryStrategy)
}

// retry is one walk over a Retry node.
type retry struct {
	*templateScope
	strategy *workflow.RetryStrategy
	plan     retryPlan
	// planErr matters only once an attempt has failed, as in Argo.
	planErr error
	// attempts are found by name: a Retry node's children include its hooks.
	attempts []*workflow.Node
}

// runRetry calls the template again and again until an attempt's outcome stands.
func (p *pass) runRetry(s *templateScope) {
	r := &retry{templateScope: s, strategy: p.retryStrategy(s.template)}
	r.plan, r.planErr = newRetryPlan(r.strategy, s)
	r.findAttempts()
	for {
		if n := len(r.attempts); n > 0 {
			r.attempts[n-1] = p.run(r.attemptCall(n - 1))
			if last := r.attempts[n-1]; serving(last) {
				p.markServing(s.node.ID, last.PodIP) // and it stays so while a later attempt starts
			}
			if !r.attempts[n-1].Phase.Settled() || !r.again() {
				return
			}
		}
		next := p.begin(r.attemptCall(len(r.attempts)))
		if next == nil {
			if p.cutOff(s.call.onExit) {
				p.finish(s.node.ID, p.halt.phase, p.halt.message)
			}
			return
		}
		if n := len(r.attempts); n > 0 && s.template.Metrics != nil {
			p.measureRun(s, r.attempts[n-1], n-1)
		}
		p.setPhase(s.node.ID, workflow.Running, "")
		r.attempts = append(r.attempts, next)
	}
}

func (r *retry) attemptName(n int) string { return r.call.name + "(" + strconv.Itoa(n) + ")" }

func (r *retry) findAttempts() {
	begun := true
	for n := 0; ; n++ {
		node, _ := r.pass.nodes.Find(r.pass.wf.Name, r.attemptName(n))
		switch {
		case node == nil:
			return
		case reused(node): // it succeeded before a resubmit, so the tries before it do not run again
			r.attempts = slices.Repeat([]*workflow.Node{node}, n+1)
			return
		case dormant(node):
			begun = false
		case begun:
			r.attempts = append(r.attempts, node)
		}
	}
}

func (r *retry) attemptCall(n int) *call {
	c := *r.call
	c.name, c.parents, c.flag = r.attemptName(n), under(r.node.ID), attemptFlag
	c.target = c.target.as(r.node)
	c.attempt = &attempt{variables: retryVariables(r.attempts[:n])}
	if r.plan.maxDuration > 0 {
		c.attempt.deadline = r.firstStart().Add(r.plan.maxDuration)
	}
	if affinity := r.strategy.Affinity; affinity != nil && affinity.NodeAntiAffinity != nil {
		c.attempt.avoidHosts = r.failedHosts(r.attempts[:n])
	}
	return &c
}

func (r *retry) firstStart() time.Time {
	if len(r.attempts) == 0 {
		return r.pass.now.Time
	}
	return r.attempts[0].StartedAt.Time
}

// failedHosts lists the hosts of the pods that failed in the given attempts.
func (r *retry) failedHosts(attempts []*workflow.Node) []string {
	var hosts []string
	for _, attempt := range attempts {
		r.pass.walk(attempt, func(node *workflow.Node) {
			if node.Type.HasPod() && node.Phase.Unsuccessful() && node.HostNodeName != "" {
				hosts = append(hosts, node.HostNodeName)
			}
		})
	}
	slices.Sort(hosts)
	return slices.Compact(hosts)
}

// retryVariables are those of the attempt that follows the given ones.
func retryVariables(before []*workflow.Node) tmpl.Vars {
	exitCode, status, duration, message := "0", "", "0", ""
	if len(before) > 0 {
		last := before[len(before)-1]
		exitCode, status, message = "-1", string(last.Phase), last.Message
		duration = strconv.Itoa(int(last.FinishedAt.Sub(last.StartedAt.Time).Seconds()))
		if last.Outputs != nil && last.Outputs.ExitCode != nil {
			exitCode = *last.Outputs.ExitCode
		}
	}
	return tmpl.Vars{
		"retries": strconv.Itoa(len(before)), "lastRetry.exitCode": exitCode, "lastRetry.status": status,
		"lastRetry.duration": duration, "lastRetry.message": message,
	}
}

// again reports whether to try once more, now. If not, the node has ended or is backing off.
func (r *retry) again() bool {
	p, last := r.pass, r.attempts[len(r.attempts)-1]
	if r.planErr != nil && last.Phase.Unsuccessful() {
		p.fail(r.node.ID, fmt.Errorf("retryStrategy: %w", r.planErr))
		return false
	}
	message, stop, err := r.verdict(last)
	if err != nil {
		p.fail(r.node.ID, fmt.Errorf("retryStrategy.expression: %w", err))
		return false
	}
	if stop {
		node := p.edit(r.node.ID)
		node.Outputs, node.HostNodeName = last.Outputs, last.HostNodeName
		p.finish(r.node.ID, outcome(last), message)
		return false
	}
	wait := r.plan.wait(len(r.attempts))
	if ran := last.Outputs != nil && last.Outputs.ExitCode != nil; !ran && last.FinishedAt.Equal(&last.StartedAt) {
		wait = max(wait, time.Second) // an attempt that fails without running anything must not spin
	}
	if p.due(last.FinishedAt.Add(wait)) || wait == 0 {
		return true
	}
	p.waiting = true
	p.setPhase(r.node.ID, workflow.Running, "Backoff for "+inWords(wait))
	return false
}

// verdict says whether the last attempt's outcome stands, and with what message.
func (r *retry) verdict(last *workflow.Node) (message string, stop bool, err error) {
	p := r.pass
	switch deadline := r.firstStart().Add(r.plan.maxDuration); {
	case !last.Phase.Unsuccessful():
		return "", true, nil
	case p.halted(r.call.onExit):
		return p.halt.message, true, nil
	case last.Type == workflow.NodeSkipped || p.retiring[last.BoundaryID] || !r.plan.covers(last, p.in.Settings.TransientErrors):
		return last.Message, true, nil // what could not be set up would fare no better next time
	case r.plan.limit >= 0 && len(r.attempts) > r.plan.limit:
		return "No more retries left", true, nil
	case r.plan.maxDuration > 0 && p.due(deadline):
		return maxDurationMessage, true, nil
	case r.plan.maxDuration > 0 && last.FinishedAt.Add(r.plan.wait(len(r.attempts))).After(deadline):
		return "Backoff would exceed max duration limit", true, nil
	case r.strategy.Expression == "":
		return "", false, nil
	}
	variables := retryVariables(r.attempts)
	variables["retries"] = strconv.Itoa(len(r.attempts) - 1)
	proceed, err := holds(r.strategy.Expression, overlay{variables, r.templateScope})
	return "retryStrategy.expression evaluated to false", !proceed, err
}
