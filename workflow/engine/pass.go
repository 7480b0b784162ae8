package engine

import (
	"maps"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/workflow"
)

// pass is the working state of one Step.
type pass struct {
	in Input
	// wf is a shallow copy of the input; its maps and slices are copied before they are changed.
	wf *workflow.Workflow
	*graph
	templates *library
	globals   *globals
	// localScope is the templateScope of a node that one of the workflow's own templates calls.
	localScope string

	halt *halt
	// starting is set in the pass that starts a run, a client's retry included.
	starting    bool
	specChanged bool
	// impatient makes a missing global output an error: nothing is left that could produce it.
	impatient bool
	// withheld says why a variable that should have a value has none.
	withheld map[string]error
	// built keeps pods from one walk to the next.
	built map[string]*corev1.Pod
	// lists does the same for parsed withParam values, by their text.
	lists map[string]jsonItems

	// taken are the locks that this pass was granted, and holders the IDs of all that hold any, once asked for.
	taken   []workflow.Holding
	holders map[string]bool
	// awaited is the lock that the workflow itself waits for, or "", if this pass has learned that.
	awaited *string
	// retiring holds the IDs of the frames that wait only for their daemons to end.
	retiring map[string]bool

	// These are for the Result.
	clone, discard []Reference
	budget, letGo  bool
	deletions      []Deletion
	newVolumes     []*corev1.PersistentVolumeClaim
	newBudget      *policyv1.PodDisruptionBudget
	memories       []Memory
	samples        []Sample
	// mapsRead, if not nil, collects the names of the ConfigMaps that parameters are read from.
	mapsRead map[string]bool

	round
}

// round is what one walk over the graph found. Only the last walk's counts.
type round struct {
	create      []*corev1.Pod
	moreCreates bool
	stops       []*corev1.Pod
	execs       []Exec
	kills       []Deletion
	claims      []Claim
	clocks      []Sample
	needs       Needs
	wake        time.Time
	// waiting is set when something outside will move the workflow: a pod, a timer, a fact or a person.
	waiting bool
	// late is set when a node is held back for a global output that does not exist yet.
	late bool
	// cleanup is set if the workflow has been deleted and its cleanup is still to succeed.
	cleanup *cleanup
}

func newPass(in Input) *pass {
	wf := *in.Workflow
	// Times are stored in whole seconds; keeping more would make a result depend on who reads it.
	now := metav1.NewTime(in.Now.UTC().Truncate(time.Second))
	p := &pass{in: in, wf: &wf, graph: newGraph(wf.Name, wf.Status.Nodes, now)}
	p.globals = &globals{pass: p}
	p.useSpec(wf.EffectiveSpec())
	return p
}

// due reports whether a time has come. If not, it asks to be woken then.
func (p *pass) due(at time.Time) bool {
	if !p.in.Now.Before(at) {
		return true
	}
	if p.wake.IsZero() || at.Before(p.wake) {
		p.wake = at
	}
	return false
}

// changed notes a change outside the nodes.
func (p *pass) changed(change Change) { p.change = max(p.change, change) }

func (p *pass) setLabel(key, value string) { p.setEntry(&p.wf.Labels, key, value) }

func (p *pass) setAnnotation(key, value string) { p.setEntry(&p.wf.Annotations, key, value) }

func (p *pass) setEntry(entries *map[string]string, key, value string) {
	if current, ok := (*entries)[key]; ok && current == value {
		return
	}
	updated := make(map[string]string, len(*entries)+1)
	maps.Copy(updated, *entries)
	updated[key] = value
	*entries = updated
	p.changed(Advanced)
}

func (p *pass) setCondition(condition workflow.Condition, change Change) {
	conditions := p.wf.Status.Conditions
	i := slices.IndexFunc(conditions, func(c workflow.Condition) bool { return c.Type == condition.Type })
	switch {
	case i < 0:
		conditions = append(slices.Clip(conditions), condition)
	case conditions[i] == condition:
		return
	default:
		conditions = slices.Clone(conditions)
		conditions[i] = condition
	}
	p.wf.Status.Conditions = conditions
	p.changed(change)
}

// noteCondition makes a condition true if there is a message, and else false if it is there at all.
func (p *pass) noteCondition(conditionType workflow.ConditionType, message string) {
	if message != "" {
		p.setCondition(workflow.Condition{Type: conditionType, Status: metav1.ConditionTrue, Message: clip(message)}, Advanced)
	} else if p.wf.Status.FindCondition(conditionType) != nil {
		p.setCondition(workflow.Condition{Type: conditionType, Status: metav1.ConditionFalse}, Advanced)
	}
}

func (p *pass) result() Result {
	status := &p.wf.Status
	p.noteLocks()
	if status.Phase != "" {
		p.setLabel(workflow.LabelPhase, string(status.Phase))
		p.setLabel(workflow.LabelCompleted, strconv.FormatBool(status.Phase.Finished()))
	}
	status.Nodes = p.nodes
	release := p.releasable() // it may ask to be woken
	result := Result{
		Workflow: p.wf, Change: p.change, SpecChanged: p.storeSpec(), Transitions: p.transitions(),
		Create: p.create, MoreCreates: p.moreCreates, Stop: p.stops, Release: release, Needs: p.needs, Wake: p.wake,
		Exec: p.execs, Delete: append(p.deletions, p.kills...), Clone: p.clone, Budget: p.budget, LetGo: p.letGo,
		Volumes: p.newVolumes, Disruption: p.newBudget, Discard: p.discard, Remember: p.memories,
		Claims: p.claims, Samples: append(p.samples, p.clocks...),
	}
	result.TimedOut = p.halt != nil && p.halt.message == deadlineMessage
	if p.change == Unchanged {
		result.Workflow = p.in.Workflow
	}
	return result
}
