package steppod

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/internal/protocol/agenttask"
	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
	"github.com/tiphys-io/tiphys/workflow"
)

// mainIsAgent reports whether main is the agent, in a resource, data or HTTP step.
func (b *builder) mainIsAgent() bool { return len(b.agents) > 0 && b.agents[0].verb == agenttask.Act }

// addActor makes the agent the main container of a resource, data or HTTP step.
func (b *builder) addActor() {
	if len(b.Outputs) > 0 && b.Template.Data == nil { // Argo runs a data step that declares some, and saves none
		b.failf("outputs.artifacts.%s: a resource or HTTP step makes no files", b.Outputs[0].Name)
	}
	container := b.ownContainer(workflow.MainContainer, b.Executor.AgentImage, b.forQuota(agentForQuota))
	agent := &agentContainer{name: workflow.MainContainer, verb: agenttask.Act}
	switch {
	case b.Template.HTTP != nil:
		b.layout.Answers = true
		agent.task.HTTP = expand(b, "http", b.Template.HTTP, b.Scope)
	case b.Template.Data != nil:
		b.layout.Answers = true
		b.describeData(&agent.task)
	default:
		b.describeResource(&agent.task)
	}
	if len(b.Logs) > 0 {
		b.planSaves(agent)
	}
	b.pod.Spec.Containers = []corev1.Container{container}
	b.agents = []*agentContainer{agent}
	if b.StandIn == nil {
		b.pod.Annotations[annotationReport] = "true"
	}
}

func (b *builder) describeResource(t *agenttask.Task) {
	t.Resource = expand(b, "resource", b.Template.Resource, b.Scope)
	t.Owner = b.pod.OwnerReferences[0]
	if from := t.Resource.ManifestFrom; from != nil {
		if from.Artifact == nil {
			b.failf("resource.manifestFrom: it names no artifact")
		} else if input := workflow.FindArtifact(b.Inputs, from.Artifact.Name); input == nil {
			b.failf("resource.manifestFrom: the step has no input artifact %q", from.Artifact.Name)
		} else {
			t.Inputs = []agenttask.Item{{Artifact: *input}}
		}
	}
	for _, p := range b.Template.Outputs.Parameters {
		if p.ValueFrom == nil || p.ValueFrom.JSONPath == "" && p.ValueFrom.JQFilter == "" {
			continue
		}
		from := &workflow.ValueFrom{JSONPath: p.ValueFrom.JSONPath, JQFilter: p.ValueFrom.JQFilter, Default: p.ValueFrom.Default}
		from = expand(b, "outputs.parameters."+p.Name+".valueFrom", from, b.Scope)
		t.Parameters = append(t.Parameters, workflow.Parameter{Name: p.Name, ValueFrom: from})
	}
	if len(t.Parameters) > execapi.MaxParameters {
		b.failf("outputs.parameters: there are %d, and the limit is %d", len(t.Parameters), execapi.MaxParameters)
	}
	// As in Argo, a resource step acts as the executor's account if that has one of its own.
	if executor := cmp.Or(b.Template.Executor, b.Workflow.Spec.Executor); executor != nil && executor.ServiceAccountName != "" {
		b.pod.Spec.ServiceAccountName = b.expandText("executor.serviceAccountName", executor.ServiceAccountName)
		b.pod.Spec.AutomountServiceAccountToken = new(true)
	}
}

// yieldMainToPatch makes the agent's defaults give way to a patch that was written for any container called main.
func (b *builder) yieldMainToPatch() {
	main := b.main()
	yieldDefaults(main, agentForQuota)
	if own := main.SecurityContext; isRoot(b.podSecurity().RunAsUser) && own != nil && own.RunAsUser == nil {
		own.RunAsUser = new(int64(executorUser))
	}
}

func (b *builder) fitActorToPatch() {
	main := b.main()
	if main == nil {
		return
	}
	b.yieldMainToPatch()
	// Under Argo, init fetches the manifest and wait stores the log, so their proxies and certificates are needed here.
	var helpers corev1.Container
	if len(b.agents[0].task.Inputs) > 0 {
		b.patchAs(initContainer, &helpers)
	}
	if len(b.Logs) > 0 {
		b.patchAs(waitContainer, &helpers)
	}
	addDefaults(main, helpers.Env...)
	main.EnvFrom = slices.Concat(helpers.EnvFrom, main.EnvFrom)
	main.VolumeMounts = mirror(main.VolumeMounts, helpers.VolumeMounts...)
}
