package engine

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/internal/lazymap"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/steppod"
)

// killPatience is how long the executor has to kill an application before its pod is deleted instead.
const killPatience = 15 * time.Second

// drain is the state of a step's safe shutdown. It is stored as the node's
// message, the one field of a node that is free and that Argo's clients keep.
type drain struct {
	failed bool
	since  time.Time
	// cause is the message that the node ends with if all goes well.
	cause  string
	detail string
}

const (
	drainingPrefix    = "shutting down since "
	drainFailedPrefix = "shutdown failed, begun "
	overduePrefix     = "overdue"
)

var drainMessage = regexp.MustCompile(`(?s)^(` + drainingPrefix + `|` + drainFailedPrefix + `)(\S+) \((.*?)\)(?:: (.*))?$`)

func (d drain) String() string {
	prefix := drainingPrefix
	if d.failed {
		prefix = drainFailedPrefix
	}
	text := fmt.Sprintf("%s%s (%s)", prefix, d.since.UTC().Format(time.RFC3339), d.cause)
	if d.detail != "" {
		text += ": " + d.detail
	}
	return clip(text)
}

func parseDrain(node *workflow.Node) (drain, bool) {
	if node.Type != workflow.NodePod || !strings.HasPrefix(node.Message, "shut") {
		return drain{}, false
	}
	match := drainMessage.FindStringSubmatch(node.Message)
	if match == nil {
		return drain{}, false
	}
	since, err := time.Parse(time.RFC3339, match[2])
	return drain{failed: match[1] == drainFailedPrefix, since: since, cause: match[3], detail: match[4]}, err == nil
}

func (g *graph) countDrain(node *workflow.Node, delta int) {
	if _, ok := parseDrain(node); !ok {
		return
	}
	if delta < 0 {
		delete(g.drains, node.ID)
		return
	}
	lazymap.Set(&g.drains, node.ID, true)
}

// runDrain sees a shutdown through, and reports whether the node is in one. It
// goes on even if its cause is taken back, since the step has been told.
func (p *pass) runDrain(s *templateScope, name string, pod *corev1.Pod) bool {
	id := s.node.ID
	d, draining := parseDrain(s.node)
	if !draining {
		return false
	}
	if pod == nil && p.in.Facts.Gone[name] || p.longDeleted(pod) {
		d.failed, d.detail = true, "the pod was deleted before the application was seen to exit"
		p.finish(id, workflow.Failed, d.String())
		return true
	}
	if pod == nil {
		p.needs.Pods = append(p.needs.Pods, name)
		p.waiting = true
		return true
	}
	switch result := p.assess(pod); {
	case result.Phase.Finished():
		p.endDrain(s, d, &result)
	case result.NeedsLog != nil:
		p.waiting = true
	default:
		p.pressDrain(id, d, pod)
	}
	return true
}

func (p *pass) endDrain(s *templateScope, d drain, result *steppod.Outcome) {
	// 143 is what a process that leaves SIGTERM to its default exits with, and what a JVM does after a tidy end.
	message := d.cause
	if code := *cmp.Or(result.ExitCode, new(string)); code != "0" && code != "143" {
		d.failed, d.detail = true, result.Message
		message = d.String()
	}
	_ = p.recordOutputs(s, result) // what a stopped command did not get to write is no fault
	result.Phase, result.Message = workflow.Failed, message
	if message == retiredCause {
		result.Phase, result.Message = workflow.Succeeded, ""
	}
	p.recordEnd(s, result)
}

// pressDrain asks the executor to shut down, over and over, and shows its answer.
func (p *pass) pressDrain(id string, d drain, pod *corev1.Pod) {
	var overdue, kill bool
	if policy := steppod.Shutdown(pod); policy != nil && policy.Timeout > 0 {
		overdue = p.due(d.since.Add(policy.Timeout))
		kill = overdue && policy.Kill
		grace := pod.DeletionGracePeriodSeconds
		if kill && p.due(d.since.Add(policy.Timeout+killPatience)) && (grace == nil || *grace > 1) {
			p.kills = append(p.kills, Deletion{Pod: pod.Name, Kill: true})
		}
	}
	exec := Exec{
		Key: fmt.Sprintf("drain %s %t", id, kill), NodeID: id, Pod: pod.Name, Container: steppod.DrainContainer(pod),
		Command: steppod.DrainCommand(kill), Repeat: true,
	}
	if exec.Container != "" { // else only its artifacts are still being saved
		p.execs = append(p.execs, exec)
	}
	p.waiting = true

	d.detail = strings.TrimPrefix(strings.TrimPrefix(d.detail, overduePrefix), ": ")
	switch answer, ok := p.in.Facts.Execs[exec.Key]; {
	case !ok:
	case answer.Err != nil:
		d.detail = "cannot reach the step: " + answer.Err.Error()
	default:
		d.detail = strings.TrimSpace(answer.Stdout + answer.Stderr)
	}
	d.detail = strings.ToValidUTF8(d.detail, "") // or it would differ from what is stored, on every pass
	if overdue {
		d.detail = strings.TrimSuffix(overduePrefix+": "+d.detail, ": ")
	}
	p.setPhase(id, workflow.Running, d.String())
}

// heldByFailedDrain returns the name of a pod that is kept for inspection, if
// there is one or may be. Nothing that could destroy the evidence starts meanwhile.
func (p *pass) heldByFailedDrain() string {
	for _, id := range slices.Sorted(maps.Keys(p.drains)) {
		d, _ := parseDrain(p.nodes[id])
		if !d.failed {
			continue
		}
		name := workflow.PodName(&p.wf.ObjectMeta, p.nodes[id])
		if p.in.Facts.AllPods != nil {
			i := slices.IndexFunc(p.in.Facts.AllPods, func(pod *corev1.Pod) bool { return pod.Name == name })
			if i < 0 || p.in.Facts.AllPods[i].DeletionTimestamp != nil {
				continue
			}
			if policy := steppod.Shutdown(p.in.Facts.AllPods[i]); policy != nil && policy.Kill && p.due(d.since.Add(policy.Timeout)) {
				continue
			}
		}
		p.needs.AllPods, p.waiting = true, true
		return name
	}
	return ""
}

// noteDrains derives the conditions from the nodes.
func (p *pass) noteDrains() {
	var draining, failed []string
	for _, id := range slices.Sorted(maps.Keys(p.drains)) {
		node := p.nodes[id]
		d, _ := parseDrain(node)
		pod := workflow.PodName(&p.wf.ObjectMeta, node)
		switch {
		case d.failed:
			failed = append(failed, fmt.Sprintf("pod %s did not shut down cleanly: %s", pod, d.detail))
			continue
		case strings.HasPrefix(d.detail, overduePrefix):
			failed = append(failed, fmt.Sprintf("pod %s has not shut down within its %s", pod, workflow.AnnotationShutdownTimeout))
		}
		draining = append(draining, strings.TrimSuffix(fmt.Sprintf("waiting for pod %s to shut down: %s", pod, d.detail), ": "))
	}
	p.noteCondition(workflow.ConditionDraining, firstOf(draining))
	p.noteCondition(workflow.ConditionDrainFailed, firstOf(failed))
}
