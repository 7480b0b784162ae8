// Package why says what a workflow is waiting for or why it failed, and whether a CronWorkflow will run. It only reads.
// A read that fails makes the explanation shorter, and is no error.
package why

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/tiphys-io/tiphys/internal/cli/client"
	"github.com/tiphys-io/tiphys/internal/cli/download"
	"github.com/tiphys-io/tiphys/internal/cli/headline"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/nodename"
	"github.com/tiphys-io/tiphys/workflow/reason"
)

// reactionTime is how long a running controller may take to act on a change.
const reactionTime = 10 * time.Second

// Cluster reads pods, events and other workflows. The namespace of its clients does not matter.
type Cluster struct {
	Workflows *client.Objects
	Core      corev1client.CoreV1Interface
	// Saved leads to the logs of pods that have gone. It may be zero.
	Saved download.Cluster
}

// A Reason is a sentence or two. Its text and its log hold users' text, unescaped.
type Reason struct {
	Text string
	// Node is the step that it is about, or the first of several. It may be nil.
	Node *workflow.Node
	// Log is the end of that step's output, if the step failed.
	Log []string
}

// Explain returns at least one reason, the most important first. The nodes must be expanded.
func Explain(ctx context.Context, cluster Cluster, wf *workflow.Workflow, now time.Time) []Reason {
	e := &explanation{Cluster: cluster, wf: wf, now: now}
	switch phase := wf.Status.Phase; {
	case wf.DeletionTimestamp != nil:
		e.deletion()
	case phase == workflow.Succeeded:
		e.say(nil, "%s succeeded%s", wf.Name, e.after())
	case phase.Finished():
		e.failure(ctx)
	case phase == workflow.Running:
		e.progress(ctx)
	default:
		e.start(ctx)
	}
	return e.reasons
}

type explanation struct {
	Cluster
	wf      *workflow.Workflow
	now     time.Time
	reasons []Reason
}

func (e *explanation) say(node *workflow.Node, format string, args ...any) {
	e.reasons = append(e.reasons, Reason{Text: sentence(fmt.Sprintf(format, args...)), Node: node})
}

func sentence(text string) string {
	text = strings.TrimSpace(text)
	if !strings.HasSuffix(text, ".") && !strings.HasSuffix(text, "?") {
		text += "."
	}
	return text
}

// after says how long the workflow ran, if it both started and finished.
func (e *explanation) after() string {
	if status := &e.wf.Status; !status.StartedAt.IsZero() && !status.FinishedAt.IsZero() {
		return " after " + status.FinishedAt.Sub(status.StartedAt.Time).String()
	}
	return ""
}

func (e *explanation) since(t time.Time) string { return duration.HumanDuration(max(0, e.now.Sub(t))) }

// with returns prefix and text, or "" if there is no text.
func with(prefix, text string) string {
	if text == "" {
		return ""
	}
	return prefix + text
}

func (e *explanation) name(node *workflow.Node) string {
	return nodename.Readable(e.wf.Name, node.Name)
}

// subject names steps at the start of a sentence, and follows them with the verb that agrees.
func (e *explanation) subject(nodes []*workflow.Node, one, several string) string {
	if len(nodes) == 1 {
		return "Step " + e.name(nodes[0]) + " " + one
	}
	return "Steps " + list(nodes, e.name) + " " + several
}

// list names the first few items, and counts the rest.
func list[T any](items []T, name func(T) string) string {
	const shown = 3
	var names []string
	for _, item := range items[:min(len(items), shown)] {
		names = append(names, name(item))
	}
	if len(items) > shown {
		names = append(names, fmt.Sprintf("%d more", len(items)-shown))
	}
	if last := len(names) - 1; last > 0 {
		return strings.Join(names[:last], ", ") + " and " + names[last]
	}
	return strings.Join(names, "")
}

func (e *explanation) suspension() {
	switch note := e.wf.SuspendReason(); {
	case !e.wf.IsSuspended() || e.wf.Spec.Shutdown != "":
	case note != "":
		e.say(nil, "%s is suspended: %s", e.wf.Name, note)
	default:
		e.say(nil, "%s is suspended, and no reason was given", e.wf.Name)
	}
}

// start explains a workflow that has yet to run.
func (e *explanation) start(ctx context.Context) {
	wf := e.wf
	e.suspension()
	switch lock := headline.AwaitedLock(wf.Status.Synchronization); {
	case wf.Status.Phase == "":
		e.notPickedUp()
	case len(e.reasons) > 0:
	case lock != "":
		e.say(nil, "%s waits for %s", wf.Name, e.lock(ctx, lock, wf.Status.Message))
	case reason.Postponed.Is(wf.Status.Message):
		e.limit(ctx)
	case reason.IsOverQuota(wf.Status.Message):
		e.say(nil, "%s waits for quota: %s", wf.Name, wf.Status.Message)
	default:
		e.say(nil, "%s cannot start yet%s", wf.Name, with(": ", wf.Status.Message))
	}
}

func (e *explanation) notPickedUp() {
	wf := e.wf
	since := wf.CreationTimestamp.Time
	if !wf.Status.StartedAt.IsZero() { // A retry sets it.
		since = wf.Status.StartedAt.Time
	}
	switch instance, assigned := wf.Labels[workflow.LabelInstanceID]; {
	case assigned:
		e.say(nil, "No controller has picked %s up in %s. Its label %s leaves it to one whose instanceID is %q",
			wf.Name, e.since(since), workflow.LabelInstanceID, instance)
	case wf.Labels[workflow.LabelCompleted] == "true":
		e.say(nil, "No controller will pick %s up, since its label %s says that it is over", wf.Name, workflow.LabelCompleted)
	case e.now.Sub(since) < reactionTime:
		e.say(nil, "%s was submitted a moment ago, and no controller has picked it up yet", wf.Name)
	default:
		e.say(nil, "No controller has picked %s up in %s. Check that one is running, watches namespace %s and has no instanceID",
			wf.Name, e.since(since), wf.Namespace)
	}
}

// finalizers says what each finalizer that we know waits for.
var finalizers = map[string]string{
	workflow.OnDeleteFinalizer:   "until its cleanup has succeeded",
	workflow.ShutdownFinalizer:   "until its steps have shut down",
	workflow.ArtifactGCFinalizer: "until its artifacts are deleted",
	workflow.ArchiveFinalizer:    "until its record is in the archive",
	"foregroundDeletion":         "until the pods and other objects that it owns are gone",
	"orphan":                     "until the objects that it owns are orphaned",
}

func (e *explanation) deletion() {
	clauses := make([]string, len(e.wf.Finalizers))
	for i, finalizer := range e.wf.Finalizers {
		until := cmp.Or(finalizers[finalizer], "until whoever added it takes it off")
		clauses[i] = "the finalizer " + finalizer + " holds it " + until
	}
	age := e.since(e.wf.DeletionTimestamp.Time)
	e.say(nil, "%s was deleted %s ago%s", e.wf.Name, age, with(", and ", strings.Join(clauses, ", and ")))
	e.conditions()
}

// conditions introduces the message of each condition that blocks a workflow or warns of something.
var conditions = map[workflow.ConditionType]string{
	workflow.ConditionAborting:        "It is being aborted",
	workflow.ConditionTooLarge:        "It is being ended",
	workflow.ConditionDeadlocked:      "It is in a deadlock",
	workflow.ConditionDraining:        "Steps are shutting down",
	workflow.ConditionDrainFailed:     "A shutdown went wrong",
	workflow.ConditionCleanupPending:  "The cleanup is pending",
	workflow.ConditionCleanupFailed:   "The cleanup failed",
	workflow.ConditionSpecWarning:     "Its spec has warnings",
	workflow.ConditionArtifactGCError: "Artifact GC failed",
}

func (e *explanation) conditions() {
	for _, c := range e.wf.Status.Conditions {
		if intro := conditions[c.Type]; intro != "" && e.wf.Status.FindCondition(c.Type) != nil {
			e.say(nil, "%s%s", intro, with(": ", c.Message))
		}
	}
}

// groupBy groups nodes by a key. The groups, and the nodes in each, keep their order.
func groupBy(nodes []*workflow.Node, key func(*workflow.Node) string) (groups [][]*workflow.Node) {
	indexes := map[string]int{}
	for _, node := range nodes {
		i, seen := indexes[key(node)]
		if !seen {
			i = len(groups)
			indexes[key(node)] = i
			groups = append(groups, nil)
		}
		groups[i] = append(groups[i], node)
	}
	return groups
}

// partition splits items into those that match and the others, and keeps their order.
func partition[T any](items []T, matches func(T) bool) (matching, others []T) {
	for _, item := range items {
		if matches(item) {
			matching = append(matching, item)
		} else {
			others = append(others, item)
		}
	}
	return matching, others
}
