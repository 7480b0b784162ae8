// Package teardown is what happens when a workflow is deleted: the finalizers that make a
// deletion wait, the cleanup that then runs, and the copies of objects that the cleanup needs.
package teardown

import (
	"cmp"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/draft"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/graph"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/podnode"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/prepare"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/state"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/walk"
	"github.com/tiphys-io/tiphys/workflow/engine/plan"
	"github.com/tiphys-io/tiphys/workflow/internal/annotated"
	"github.com/tiphys-io/tiphys/workflow/nodename"
	"github.com/tiphys-io/tiphys/workflow/reason"
	"github.com/tiphys-io/tiphys/workflow/wait"
)

// A failed cleanup is tried again after a delay that doubles between these bounds.
const (
	minBackoff = 2 * time.Second
	maxBackoff = 5 * time.Minute
)

const terminatingMessage = "the namespace is being deleted and takes no new pod, and there is no live pod to run the cleanup in"

// Cleanup is one walk over the cleanup of a deleted workflow.
type Cleanup struct {
	*state.State
	config annotated.OnDelete
	// invalid says what is wrong with the spec, or with the annotations, which may have been edited since the start.
	invalid error
}

// CleanupIsDue reports whether the workflow has been deleted and its cleanup has yet to succeed.
func CleanupIsDue(wf *draft.Draft) bool {
	if !wf.Deleting() || !wf.HasFinalizer(workflow.OnDeleteFinalizer) || !annotated.WantsCleanup(wf.Annotations) ||
		wf.Status.FindCondition(workflow.ConditionCleanupAbandoned) != nil {
		return false
	}
	last, _ := lastTry(wf)
	return last == nil || last.Phase != workflow.Succeeded
}

// lastTry returns the root node of the latest try, if there is one, and its number.
func lastTry(wf *draft.Draft) (root *workflow.Node, number int) {
	for _, node := range wf.Nodes.All() {
		try, _ := nodename.CleanupTry(wf.Name, node.Name)
		number = max(number, try)
	}
	return wf.Nodes.Find(nodename.Cleanup(wf.Name, number)), number
}

// DueCleanup returns nil unless CleanupIsDue.
func DueCleanup(s *state.State) *Cleanup {
	if !CleanupIsDue(s.Workflow) {
		return nil
	}
	annotations := s.Workflow.Annotations
	config, err := annotated.ParseOnDelete(annotations)
	if timeout, ok := annotations[workflow.AnnotationOnDeleteTimeout]; err != nil && ok {
		// The timeout is a way out even if the other annotations make no sense.
		alone := map[string]string{workflow.AnnotationOnDelete: "any", workflow.AnnotationOnDeleteTimeout: timeout}
		config, _ = annotated.ParseOnDelete(alone)
	}
	// A workflow that the restrictions refuse has templates of its own, which must not run as a cleanup either.
	return &Cleanup{State: s, config: ptr.Deref(config, annotated.OnDelete{}), invalid: cmp.Or(prepare.CheckRestrictions(s), err)}
}

// Spare names the template whose pods are to run on, because the cleanup runs in one or may have to. c may be nil.
func (c *Cleanup) Spare() string {
	if c == nil || !c.config.Exec && c.Facts.Namespace == facts.NamespaceActive {
		return ""
	}
	return c.config.Target
}

// targets returns the pods that were spared, and that their own time limits have not stopped either.
func (c *Cleanup) targets() (pods []*corev1.Pod) {
	wf := c.Workflow
	for _, pod := range c.Facts.Pods {
		node := wf.Nodes.Get(pod.Annotations[workflow.AnnotationNodeID])
		if node == nil || !node.Type.HasPod() || !podnode.IsSpared(node, c.Spare()) || wf.InCleanup(node) {
			continue
		}
		isOwn := pod.Name == workflow.PodName(&wf.ObjectMeta, node) && workflow.SameRun(&wf.ObjectMeta, pod)
		if isOwn && !reason.IsStopping(node) && !wf.Nodes.Count.ShuttingDown.Has(node.ID) {
			pods = append(pods, pod)
		}
	}
	return pods
}

func (c *Cleanup) terminating() bool { return c.Facts.Namespace == facts.NamespaceTerminating }

// Run gives the cleanup up, or waits, or walks its current try.
func (c *Cleanup) Run(walker *walk.Walker) wait.For {
	wf := c.Workflow
	last, try := lastTry(wf)
	running := last != nil && !last.Phase.Settled()
	var timeout wait.For
	if c.config.Timeout > 0 {
		timeout = wait.Deadline(wf.DeletionTimestamp.Add(c.config.Timeout))
	}
	switch {
	case c.config.Timeout > 0 && wf.Reached(timeout.Wake):
		if c.invalid == nil && running {
			c.walk(walker, try) // it may have succeeded while nobody looked
		}
		if CleanupIsDue(wf) {
			Abandon(c.State, fmt.Sprintf("the cleanup did not succeed within its %s of %s",
				workflow.AnnotationOnDeleteTimeout, c.config.Timeout))
		}
		return wait.For{}
	case c.invalid != nil:
		wf.SetCondition(workflow.ConditionCleanupFailed, c.invalid.Error())
		c.Facts.Needs.Namespace = true // no refused pod would tell of its deletion meanwhile
		if c.terminating() {
			Abandon(c.State, terminatingMessage)
		}
		return timeout.And(wait.On(wait.Person))
	case running:
		return timeout.And(c.walk(walker, try))
	}
	if message, waits := c.awaitNextTry(last, try); waits.Any() {
		wf.SetCondition(workflow.ConditionCleanupPending, message)
		return timeout.And(waits)
	}
	if c.terminating() && len(c.targets()) == 0 {
		Abandon(c.State, terminatingMessage)
		return wait.For{}
	}
	c.removeTriesBefore(try)
	return timeout.And(c.walk(walker, try+1))
}

// awaitNextTry returns what the try after the last, which may be nil, has to wait for, and a message that says so.
func (c *Cleanup) awaitNextTry(last *workflow.Node, try int) (string, wait.For) {
	const stopping = "waiting for the running steps to stop"
	wf, targets := c.Workflow, len(c.targets())
	if hopeless := c.terminating() && targets == 0; last != nil && !hopeless {
		backoff := min(minBackoff<<min(max(try-1, 0), 16), maxBackoff)
		if until := last.FinishedAt.Add(backoff); !wf.Reached(until) {
			return fmt.Sprintf("waiting %s to try the cleanup again", reason.InWords(backoff)), wait.Until(until)
		}
	}
	// A later try waits too: a target may have begun to stop since the last, or that one's pod been stopped.
	if wf.Nodes.Count.Pods() > targets {
		return stopping, wait.On(wait.Pod)
	}
	if c.config.Target != "" && !c.config.Exec && c.Facts.Namespace == facts.NamespaceUnknown {
		c.Facts.Needs.Namespace = true
		return stopping, wait.On(wait.Lookup)
	}
	if pod, waits := podnode.AwaitInspection(c.State); waits.Any() {
		return fmt.Sprintf("waiting for pod %s, which did not shut down cleanly, to be deleted", pod), waits
	}
	return stopping, c.awaitReleasedPods()
}

// awaitReleasedPods waits for the steps whose nodes have ended although
// their pods may not have. One could yet create the very thing that the cleanup removes.
func (c *Cleanup) awaitReleasedPods() (waits wait.For) {
	wf := c.Workflow
	endedUnseen := func(node *workflow.Node) bool {
		return node != nil && node.Type.HasPod() && (node.Phase.Unsuccessful() || node.Phase.Settled() && node.Daemoned != nil) &&
			(node.Outputs == nil || node.Outputs.ExitCode == nil)
	}
	if c.Facts.AllPods == nil && len(wf.Nodes.Select(endedUnseen)) > 0 {
		waits = wait.On(wait.Lookup)
	}
	for _, pod := range c.Facts.AllPods {
		node := wf.Nodes.Get(pod.Annotations[workflow.AnnotationNodeID])
		if !endedUnseen(node) || podnode.HasEnded(pod) {
			continue
		}
		if until := node.FinishedAt.Add(podnode.StopTimeout(pod)); !wf.Reached(until) {
			waits = waits.And(wait.On(wait.Pod)).And(wait.Deadline(until))
		}
	}
	if waits.Any() {
		c.Facts.Needs.AllPods = true
	}
	return waits
}

// walk moves a try on, and reports on it in the workflow's conditions.
func (c *Cleanup) walk(walker *walk.Walker, try int) wait.For {
	wf := c.Workflow
	root, waits := walker.Cleanup(nodename.Cleanup(wf.Name, try), &podnode.Cleanup{OnDelete: c.config, Targets: c.targets()})
	switch running := root == nil || !root.Phase.Settled(); {
	case c.terminating() && (len(c.After.Create) > 0 || running && wf.Nodes.Count.ActivePods == 0):
		Abandon(c.State, terminatingMessage) // a backoff would lead nowhere
	case running:
		wf.SetCondition(workflow.ConditionCleanupPending, "waiting for the cleanup to finish"+cause(wf, try, workflow.Pending))
	case root.Phase == workflow.Succeeded:
		wf.SetCondition(workflow.ConditionCleanupFailed, "")
	default:
		detail := cmp.Or(cause(wf, try, workflow.Failed), cause(wf, try, workflow.Error), ": "+root.Message)
		wf.SetCondition(workflow.ConditionCleanupFailed,
			fmt.Sprintf("try %d of template %q failed%s", try, c.config.Template, detail))
	}
	return waits
}

// cause quotes, after a colon, the last of a try's steps that is in a phase and has something to say.
func cause(wf *draft.Draft, try int, phase workflow.Phase) string {
	var last *workflow.Node
	for _, node := range wf.Nodes.All() {
		if node.Phase != phase || node.Message == "" || !graph.IsLeaf(node.Type) && node.Type != workflow.NodeSkipped {
			continue
		}
		if number, _ := nodename.CleanupTry(wf.Name, node.Name); number == try && (last == nil || node.Name > last.Name) {
			last = node
		}
	}
	if last == nil {
		return ""
	}
	return ": " + last.Message
}

// removeTriesBefore keeps a cleanup that fails for days from filling the status, or the namespace with pods.
func (c *Cleanup) removeTriesBefore(try int) {
	wf := c.Workflow
	isOld := func(node *workflow.Node) bool {
		number, ok := nodename.CleanupTry(wf.Name, node.Name)
		return ok && number < try
	}
	for _, id := range wf.Nodes.Select(isOld) {
		if node := wf.Nodes.Get(id); node.Type.HasPod() {
			c.Once.Delete = append(c.Once.Delete, plan.Deletion{Pod: workflow.PodName(&wf.ObjectMeta, node)})
		}
		wf.Nodes.Remove(id)
	}
}

// Abandon gives the cleanup up. The decision is stored, so that it is reported before the workflow goes and is never taken back.
func Abandon(s *state.State, message string) {
	s.Workflow.SetCondition(workflow.ConditionCleanupAbandoned, message)
	stopCleanup(s)
}

// stopCleanup ends what is left of a cleanup. Until its pods have ended, its nodes stay unsettled and so keep their locks.
func stopCleanup(s *state.State) (waits wait.For) {
	const message = "the cleanup was given up"
	wf := s.Workflow
	left := wf.Nodes.Select(func(node *workflow.Node) bool { return wf.InCleanup(node) && !node.Phase.Settled() })
	for _, id := range left {
		if node := wf.Nodes.Get(id); node.Type.HasPod() {
			waits = waits.And(podnode.Abandon(s, node, message))
		}
	}
	if !waits.Any() {
		for _, id := range left {
			wf.Nodes.SetPhase(id, workflow.Failed, message)
		}
	}
	return waits
}
