package podnode

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/graph"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/scope"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/state"
	"github.com/tiphys-io/tiphys/workflow/internal/steppod"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
	"github.com/tiphys-io/tiphys/workflow/wait"
)

// AgentPod is the pod that a workflow's HTTP and plugin steps share, as one step of the engine sees it.
type AgentPod struct {
	s *state.State
	// pod is nil unless it is in sight.
	pod   *corev1.Pod
	state steppod.AgentState
	// These are worked out on first use.
	needs            *agentNeeds
	built            *corev1.Pod
	builtWithPlugins bool
	// firstWrite is the earliest end, after the pod's creation, of a stored node that may have written a Secret. Zero means none.
	firstWrite *time.Time
}

// agentNeeds is what the workflow's templates ask of the pod.
type agentNeeds struct {
	secrets []*corev1.SecretKeySelector
	plugins bool
}

// FindAgentPod looks at the workflow's agent pod, if it has one.
func FindAgentPod(s *state.State) *AgentPod {
	a, wf := &AgentPod{s: s}, s.Workflow
	if pod := s.Facts.Pods[workflow.AgentPodName(wf.Name)]; pod != nil && workflow.SameRun(&wf.ObjectMeta, pod) {
		a.pod, a.state = pod, steppod.AssessAgent(pod)
		if pod.DeletionTimestamp != nil && unreachable(wf, pod) {
			a.state.Ended = true
		}
	}
	return a
}

// link returns what is known of the connection to this very pod.
func (a *AgentPod) link() facts.Agent {
	if a.pod == nil || a.pod.UID != a.s.Facts.Agent.Pod {
		return facts.Agent{}
	}
	return a.s.Facts.Agent
}

// hasFailed reports whether the pod has ended in a way that the next one may too, and its steps have yet to be told.
func (a *AgentPod) hasFailed() bool {
	return a.state.Ended && !a.state.Idle && a.pod.DeletionTimestamp == nil && a.pod.UID != a.s.Facts.RemovedAgent
}

// cannotReach leaves out the words that differ from one try to the next, since each change costs a write.
func cannotReach(err error) string {
	text := err.Error()
	return "cannot reach the agent pod: " + strings.TrimSpace(text[strings.LastIndex(text, ": ")+1:])
}

// canTake reports whether the agent can take a step now. If not, it asks for what is missing, and may have a message for the node.
func (a *AgentPod) canTake(h *handler) (can bool, message string, err error) {
	isPlugin, link := h.Node.Type == workflow.NodePlugin, a.link()
	if isPlugin && !a.state.Plugins {
		if err := a.checkPlugins(); err != nil {
			return false, "", err
		}
	}
	switch {
	case a.pod == nil:
		message, err = a.create(h)
		return false, message, err
	case a.state.Ended || a.pod.DeletionTimestamp != nil || isPlugin && !a.state.Plugins:
		return false, "waiting for the agent pod to be replaced", nil
	case !a.state.Running && !a.state.Starting || isPlugin && !a.state.PluginsRunning:
		return false, a.state.Message, nil
	case link.Forbidden:
		return false, "", fmt.Errorf("cannot reach the agent pod: %w", link.Err)
	case link.Err != nil:
		message = cannotReach(link.Err)
	}
	h.After.Agent.Wanted = true
	return link.Connected, message, nil
}

// checkPlugins says why no plugin step can run, or returns facts.ErrPending.
func (a *AgentPod) checkPlugins() error {
	switch plugins := a.s.Facts.Plugins; {
	case a.s.Settings.NoAgentPod:
		return errors.New("a plugin step needs the agent pod, and the controller's config map has disableAgentPodCreation")
	case plugins == nil:
		a.s.Facts.Needs.Plugins = true
		return facts.ErrPending
	case plugins.Err != nil:
		return plugins.Err
	case len(plugins.List) == 0:
		none := "no executor plugin is installed in the workflow's namespace or the controller's"
		return errors.New(strings.Join(append([]string{none}, plugins.Ignored...), "; "))
	}
	return nil
}

// create asks for the pod, and returns any retryable error that its last create has met.
func (a *AgentPod) create(h *handler) (refusal string, err error) {
	last := h.Facts.CreateErrors[workflow.AgentPodName(h.Workflow.Name)]
	if last.Permanent {
		return "", errors.New("creating the agent pod: " + last.Message)
	}
	if a.built == nil {
		if a.built, err = a.build(h); err != nil {
			return "", err
		}
	}
	if !slices.Contains(h.After.Create, a.built) {
		h.After.Create = append(h.After.Create, a.built)
	}
	return last.Message, nil
}

func (a *AgentPod) build(h *handler) (*corev1.Pod, error) {
	step, _, _ := NewRequest(h.State, h.Invocation) // its errors are about artifacts
	step.Admission = h.Facts.Admission.For(workflow.AgentPodName(h.Workflow.Name))
	if h.Cleanup != nil {
		step.Detached = workflow.DetachedForCleanup
	}
	request := &steppod.AgentRequest{Request: step, Secrets: a.findNeeds().secrets}
	if a.needs.plugins || h.Node.Type == workflow.NodePlugin {
		switch err := a.checkPlugins(); {
		case errors.Is(err, facts.ErrPending):
			return nil, err
		case err == nil: // else HTTP steps still run
			request.Plugins, request.Ignored = a.expandPlugins(), h.Facts.Plugins.Ignored
			a.builtWithPlugins = true
		}
	}
	pod, err := steppod.BuildAgent(request)
	if err == nil {
		err = h.Settings.AdmitPod(pod.Namespace, &pod.Spec)
	}
	if err != nil {
		return nil, fmt.Errorf("the agent pod: %w", err)
	}
	return pod, nil
}

// expandPlugins fills in the tags of those in the workflow's spec. One that has its source in its arguments may have braces of its own.
func (a *AgentPod) expandPlugins() []steppod.Plugin {
	plugins := slices.Clone(a.s.Facts.Plugins.List)
	for i := range min(len(plugins), len(a.s.Workflow.Spec.ExecutorPlugins)) {
		if container, err := tmpl.ExpandAll(&plugins[i].Container, a.s.Values.Globals); err == nil {
			plugins[i].Container = *container
		}
	}
	return plugins
}

func (a *AgentPod) findNeeds() *agentNeeds {
	if a.needs != nil {
		return a.needs
	}
	a.needs = &agentNeeds{}
	var visit func(*workflow.Template)
	visit = func(t *workflow.Template) {
		if t == nil {
			return
		}
		a.needs.plugins = a.needs.plugins || t.Plugin != nil
		a.needs.secrets = append(a.needs.secrets, headerSecrets(t, a.s.Values.Globals)...)
		for step := range t.Members() {
			visit(step.Inline)
		}
	}
	wf := a.s.Workflow
	visit(wf.Spec.TemplateDefaults)
	for i := range wf.Spec.Templates {
		visit(&wf.Spec.Templates[i])
	}
	for _, key := range slices.Sorted(maps.Keys(wf.Status.StoredTemplates)) {
		visit(new(wf.Status.StoredTemplates[key]))
	}
	return a.needs
}

// headerSecrets leaves out those whose tags cannot be filled in, and those whose names would have the pod refused.
func headerSecrets(t *workflow.Template, variables tmpl.Scope) (secrets []*corev1.SecretKeySelector) {
	for _, written := range writtenSecrets(t) {
		secret, err := tmpl.ExpandAll(written, variables)
		if err == nil && len(validation.IsDNS1123Subdomain(secret.Name))+len(validation.IsConfigMapKey(secret.Key)) == 0 {
			secrets = append(secrets, secret)
		}
	}
	return secrets
}

func writtenSecrets(t *workflow.Template) (secrets []*corev1.SecretKeySelector) {
	for _, header := range cmp.Or(t.HTTP, &workflow.HTTPRequest{}).Headers {
		if from := header.ValueFrom; from != nil && from.SecretKeyRef != nil {
			secrets = append(secrets, from.SecretKeyRef)
		}
	}
	return secrets
}

// hasSecretsOf reports whether the pod has, or will have, current copies of the Secrets in a step's headers.
func (a *AgentPod) hasSecretsOf(in *scope.Invocation) bool {
	written := writtenSecrets(in.Template)
	if len(written) == 0 {
		return true
	}
	secrets := headerSecrets(in.Template, in)
	if len(secrets) < len(written) || !steppod.NewEquipment(a.findNeeds().secrets).HasSecrets(secrets) {
		return false
	}
	return a.pod == nil || a.state.Ended || a.state.HasSecrets(secrets) && !a.predatesWorkBefore(in.Node)
}

// predatesWorkBefore reports whether a step or a person may have written a Secret between the
// pod's creation and a node's start. A kubelet takes a minute or more to bring a running pod the change.
func (a *AgentPod) predatesWorkBefore(node *workflow.Node) bool {
	mayHaveWritten := func(other *workflow.Node) bool {
		return other != nil && other.Type != workflow.NodeHTTP && graph.IsLeaf(other.Type) && other.FinishedAt.After(a.pod.CreationTimestamp.Time)
	}
	if a.firstWrite == nil {
		a.firstWrite = &time.Time{}
		for _, other := range a.s.Workflow.Stored.Status.Nodes {
			if mayHaveWritten(other) && (a.firstWrite.IsZero() || other.FinishedAt.Time.Before(*a.firstWrite)) {
				*a.firstWrite = other.FinishedAt.Time
			}
		}
	}
	for _, other := range a.s.Workflow.Nodes.Changes() {
		if mayHaveWritten(other) && !other.FinishedAt.After(node.StartedAt.Time) {
			return true
		}
	}
	return !a.firstWrite.IsZero() && !a.firstWrite.After(node.StartedAt.Time)
}

// Settle completes what a walk has asked of the pod, and releases the agent pods that are of no more use.
func (a *AgentPod) Settle() (waits wait.For) {
	s := a.s
	creates := a.built != nil && slices.Contains(s.After.Create, a.built)
	switch {
	case (creates || a.state.Ended) && len(s.Workflow.Nodes.Select((*workflow.Node).MayBeSent)) > 0:
		// A walk that had to wait has not come to that step.
		s.After.Create = slices.DeleteFunc(s.After.Create, workflow.IsAgentPod)
		creates = false
	case a.state.Ended:
		s.After.Release = append(s.After.Release, a.pod)
	case a.state.Running || a.state.Starting:
		s.After.Agent.Pod, s.After.Agent.Starting = a.pod, a.state.Starting
	}
	if a.pod != nil && !a.state.Ended {
		waits = wait.Deadline(deletionReportedBy(a.pod))
	}
	switch argos := s.Facts.Pods[workflow.ArgoAgentPodName(s.Workflow.Name)]; {
	case argos == nil:
		s.After.Agent.EmptyTaskSet = creates && a.builtWithPlugins
	case a.argosAgentIsDone():
		s.After.Agent.EmptyTaskSet = true
		s.After.Release = append(s.After.Release, argos)
	default:
		s.Facts.Needs.TaskSet = true
	}
	return waits
}

func (a *AgentPod) argosAgentIsDone() bool {
	if a.s.Facts.TaskSet == nil {
		return false
	}
	for id := range a.s.Facts.TaskSet.Steps {
		if node := a.s.Workflow.Nodes.Get(id); node != nil && !node.Phase.Settled() {
			return false
		}
	}
	return true
}
