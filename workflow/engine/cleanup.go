package engine

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/annotated"
)

// A failed cleanup is tried again after a delay that doubles between these bounds.
const (
	minCleanupBackoff = 2 * time.Second
	maxCleanupBackoff = 5 * time.Minute
)

const terminatingMessage = "the namespace is being deleted and takes no new pod, and there is no live pod to run the cleanup in"

const givenUpMessage = "the cleanup was given up"

// cleanup is one walk over the cleanup of a deleted workflow.
type cleanup struct {
	pass   *pass
	config annotated.OnDelete
	// invalid says what is wrong with the spec, or with the annotations, which may have been edited since the start.
	invalid error
	// targets are the running pods that the halt has spared, so that the cleanup can run in one.
	targets []*corev1.Pod
	// active is set while the cleanup's own nodes are being driven.
	active bool
}

func (p *pass) deleting() bool { return p.wf.DeletionTimestamp != nil }

func (p *pass) cleaning() bool { return p.cleanup != nil && p.cleanup.active }

func (g *graph) inCleanup(node *workflow.Node) bool {
	return strings.HasPrefix(strings.TrimPrefix(node.Name, g.workflowName), workflow.CleanupInfix)
}

func (g *graph) tryName(try int) string {
	return g.workflowName + workflow.CleanupInfix + strconv.Itoa(try)
}

// tryOf returns the number of the try that a node belongs to, or 0.
func (g *graph) tryOf(node *workflow.Node) int {
	if !g.inCleanup(node) {
		return 0
	}
	digits := node.Name[len(g.workflowName)+len(workflow.CleanupInfix):]
	if end := strings.IndexAny(digits, ".[("); end >= 0 {
		digits = digits[:end]
	}
	try, _ := strconv.Atoi(digits)
	return try
}

// lastTry returns the root node of the latest try, if any, and its number.
func (g *graph) lastTry() (*workflow.Node, int) {
	last := 0
	for _, node := range g.nodes {
		last = max(last, g.tryOf(node))
	}
	return g.find(g.tryName(last)), last
}

// cleanupDue reports whether the workflow has been deleted and still owes its cleanup.
func (p *pass) cleanupDue() bool {
	if !p.deleting() || !slices.Contains(p.wf.Finalizers, workflow.OnDeleteFinalizer) || !wantsCleanup(p.wf) ||
		p.wf.Status.FindCondition(workflow.ConditionCleanupAbandoned) != nil {
		return false
	}
	last, _ := p.lastTry()
	return last == nil || last.Phase != workflow.Succeeded
}

func wantsCleanup(wf *workflow.Workflow) bool {
	_, present := wf.Annotations[workflow.AnnotationOnDelete]
	return present
}

func (p *pass) newCleanup() *cleanup {
	if !p.cleanupDue() {
		return nil
	}
	config, err := annotated.ParseOnDelete(p.wf.Annotations)
	if timeout, ok := p.wf.Annotations[workflow.AnnotationOnDeleteTimeout]; err != nil && ok {
		// The timeout is a way out even if the other annotations make no sense.
		config, _ = annotated.ParseOnDelete(map[string]string{workflow.AnnotationOnDelete: "any", workflow.AnnotationOnDeleteTimeout: timeout})
	}
	// A workflow that the restrictions refuse has templates of its own, which must not run as a cleanup either.
	return &cleanup{pass: p, config: ptr.Deref(config, annotated.OnDelete{}), invalid: cmp.Or(p.breach(), err)}
}

// run gives up, waits, or drives the current try.
func (c *cleanup) run() {
	p := c.pass
	c.dropStoppedTargets()
	last, try := p.lastTry()
	switch {
	case c.config.Timeout > 0 && p.due(p.wf.DeletionTimestamp.Add(c.config.Timeout)):
		if c.invalid == nil && last != nil && !last.Phase.Settled() {
			c.drive(try) // it may have succeeded while nobody looked
		}
		if p.cleanupDue() {
			p.abandonCleanup(fmt.Sprintf("the cleanup did not succeed within its %s of %s", workflow.AnnotationOnDeleteTimeout, c.config.Timeout))
		}
		return
	case c.invalid != nil:
		p.noteCondition(workflow.ConditionCleanupFailed, c.invalid.Error())
		// This waits for a person. No refused pod would tell of the namespace's deletion meanwhile.
		p.waiting, p.needs.Namespace = true, true
		if c.terminating() {
			p.abandonCleanup(terminatingMessage)
		}
		return
	}
	if last == nil || last.Phase.Settled() {
		if obstacle := c.obstacle(last, try); obstacle != "" {
			p.noteCondition(workflow.ConditionCleanupPending, obstacle)
			p.waiting = true
			return
		}
		if c.terminating() && len(c.targets) == 0 {
			p.abandonCleanup(terminatingMessage)
			return
		}
		c.forgetTriesBefore(try)
		try++
	}
	c.drive(try)
}

func (c *cleanup) terminating() bool { return c.pass.in.Facts.Namespace == NamespaceTerminating }

// probeNamespace reports whether the namespace's state is known, and asks for it if not.
func (c *cleanup) probeNamespace() bool {
	known := c.pass.in.Facts.Namespace != NamespaceUnknown
	c.pass.needs.Namespace = !known
	return known
}

// obstacle says what the next try has to wait for, if anything.
func (c *cleanup) obstacle(last *workflow.Node, try int) string {
	p := c.pass
	if hopeless := c.terminating() && len(c.targets) == 0; last != nil && !hopeless {
		backoff := min(minCleanupBackoff<<min(max(try-1, 0), 16), maxCleanupBackoff)
		if !p.due(last.FinishedAt.Add(backoff)) {
			return fmt.Sprintf("waiting %s to try the cleanup again", inWords(backoff))
		}
	}
	// A later try waits too: a target may have begun to stop since the last, or that one's pod been cut short.
	if p.activePods+p.servingPods > len(c.targets) || c.config.Target != "" && !c.config.Exec && !c.probeNamespace() {
		return "waiting for the running steps to stop"
	}
	if pod := p.heldByFailedDrain(); pod != "" {
		return fmt.Sprintf("waiting for pod %s, which did not shut down cleanly, to be deleted", pod)
	}
	if c.stepsLinger() {
		return "waiting for the running steps to stop"
	}
	return ""
}

// stepsLinger reports whether a step that was told to stop may still be running.
// It could yet create the very thing that the cleanup removes.
func (c *cleanup) stepsLinger() bool {
	p := c.pass
	cutShort := func(node *workflow.Node) bool {
		return node != nil && node.Type.HasPod() && (node.Phase.Unsuccessful() || node.Phase.Settled() && node.Daemoned != nil) &&
			(node.Outputs == nil || node.Outputs.ExitCode == nil)
	}
	var lingers bool
	if p.in.Facts.AllPods == nil {
		lingers = slices.ContainsFunc(slices.Collect(maps.Values(p.nodes)), cutShort)
	}
	for _, pod := range p.in.Facts.AllPods {
		node := p.nodes[pod.Annotations[workflow.AnnotationNodeID]]
		if cutShort(node) && pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed {
			grace := ptr.Deref(pod.Spec.TerminationGracePeriodSeconds, corev1.DefaultTerminationGracePeriodSeconds)
			lingers = !p.due(node.FinishedAt.Add(seconds(grace)+deletionSlack)) || lingers
		}
	}
	p.needs.AllPods = p.needs.AllPods || lingers
	return lingers
}

// drive runs a try. The halt that ends the workflow's own steps does not apply to it.
func (c *cleanup) drive(try int) {
	p := c.pass
	halt, waiting := p.halt, p.waiting
	p.halt, p.waiting, c.active = nil, false, true
	node := p.run(&call{
		name: p.tryName(try), flag: hookFlag, onExit: true, inHook: true,
		target: target{name: c.config.Template}, arguments: p.workflowArguments, scope: p.globals,
	})
	p.halt, c.active = halt, false
	// A spared target runs until the cleanup is done, so it is no reason to hope for a global output.
	p.waiting = p.waiting || waiting && !p.late
	switch unsettled := node == nil || !node.Phase.Settled(); {
	case c.terminating() && (len(p.create) > 0 || unsettled && p.activePods == 0): // a retry's backoff would lead nowhere
		p.abandonCleanup(terminatingMessage)
	case unsettled:
		p.noteCondition(workflow.ConditionCleanupPending, "waiting for the cleanup to finish"+c.cause(try, workflow.Pending))
	case node.Phase == workflow.Succeeded:
		p.noteCondition(workflow.ConditionCleanupFailed, "")
	default:
		cause := cmp.Or(c.cause(try, workflow.Failed), c.cause(try, workflow.Error), ": "+node.Message)
		p.noteCondition(workflow.ConditionCleanupFailed, fmt.Sprintf("try %d of template %q failed%s", try, c.config.Template, cause))
	}
}

// cause quotes, after a colon, the last of a try's steps that is in a phase and has something to say.
func (c *cleanup) cause(try int, phase workflow.Phase) string {
	var last *workflow.Node
	for _, node := range c.pass.nodes {
		if node.Phase == phase && node.Message != "" && (isLeaf(node.Type) || node.Type == workflow.NodeSkipped) &&
			c.pass.tryOf(node) == try && (last == nil || node.Name > last.Name) {
			last = node
		}
	}
	if last == nil {
		return ""
	}
	return ": " + last.Message
}

// forgetTriesBefore keeps a cleanup that fails for days from filling the status, or the namespace with pods.
func (c *cleanup) forgetTriesBefore(try int) {
	p := c.pass
	for _, id := range slices.Sorted(maps.Keys(p.nodes)) {
		if node := p.nodes[id]; p.inCleanup(node) && p.tryOf(node) < try {
			if node.Type.HasPod() {
				p.deletions = append(p.deletions, Deletion{Pod: workflow.PodName(&p.wf.ObjectMeta, node)})
			}
			p.remove(id)
		}
	}
}

// abandonCleanup stores the decision, so that it is reported before the workflow goes and is never taken back.
func (p *pass) abandonCleanup(message string) {
	p.noteCondition(workflow.ConditionCleanupAbandoned, message)
	p.endCleanup()
	p.round = round{}
	p.moves++
}

// endCleanup stops what is left of a cleanup, and reports whether all of it has ended.
// Until its pods have, its nodes stay unfinished and so keep their locks.
func (p *pass) endCleanup() (ended bool) {
	var ids []string
	for id, node := range p.nodes {
		if p.inCleanup(node) && !node.Phase.Settled() {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	ended = true
	for _, id := range ids {
		if p.nodes[id].Type.HasPod() && !p.stopCleanupPod(p.nodes[id]) {
			ended = false
		}
	}
	if !ended {
		return false
	}
	for _, id := range ids {
		p.setPhase(id, workflow.Failed, givenUpMessage)
	}
	return true
}

// stopCleanupPod ends the node of a cleanup that is given up once its pod has ended, and reports whether it has.
func (p *pass) stopCleanupPod(node *workflow.Node) bool {
	name := workflow.PodName(&p.wf.ObjectMeta, node)
	pod := p.in.Pods[name]
	mayExist := node.Phase == workflow.Running || p.in.Facts.Created[name]
	if pod == nil && mayExist && !p.in.Facts.Gone[name] { // absence from a cache proves nothing
		p.needs.Pods = append(p.needs.Pods, name)
		return false
	}
	if pod == nil || pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed || p.unreachable(pod) {
		p.setPhase(node.ID, workflow.Failed, givenUpMessage)
		return true
	}
	if !Stopping(node) {
		p.setPhase(node.ID, node.Phase, stoppingPrefix+givenUpMessage)
		p.changed(Advanced)
	}
	if _, told := stopTime(pod); !told && pod.DeletionTimestamp == nil {
		p.stops = append(p.stops, pod)
	}
	return false
}
