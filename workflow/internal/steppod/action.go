package steppod

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/internal/protocol/agenttask"
	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

// acts reports whether main is the agent, in a resource or HTTP step.
func (b *builder) acts() bool { return len(b.agents) > 0 && b.agents[0].verb == agenttask.Act }

func (b *builder) addActor() error {
	if len(b.Outputs) > 0 {
		return fmt.Errorf("outputs.artifacts.%s: a resource or HTTP step makes no files", b.Outputs[0].Name)
	}
	container, err := b.agentBase(workflow.MainContainer, b.demanded(agentForQuota))
	if err != nil {
		return err
	}
	agent := &agentContainer{name: workflow.MainContainer, verb: agenttask.Act}
	if b.Template.HTTP != nil {
		b.layout.HTTP = true
		agent.task.HTTP, err = expand("http", b.Template.HTTP, b.Scope)
	} else {
		err = b.describeResource(&agent.task)
	}
	if len(b.Logs) > 0 {
		b.planSaves(agent)
	}
	b.pod.Spec.Containers, b.agents = []corev1.Container{container}, []*agentContainer{agent}
	if b.StandIn == nil {
		b.pod.Annotations[annotationReport] = "true"
	}
	return err
}

func (b *builder) describeResource(t *agenttask.Task) (err error) {
	if t.Resource, err = expand("resource", b.Template.Resource, b.Scope); err != nil {
		return err
	}
	t.Owner = b.pod.OwnerReferences[0]
	if from := t.Resource.ManifestFrom; from != nil {
		if from.Artifact == nil {
			return errors.New("resource.manifestFrom: it names no artifact")
		}
		input := workflow.FindArtifact(b.Inputs, from.Artifact.Name)
		if input == nil {
			return fmt.Errorf("resource.manifestFrom: the step has no input artifact %q", from.Artifact.Name)
		}
		t.Inputs = []agenttask.Item{{Artifact: *input}}
	}
	for _, p := range b.Template.Outputs.Parameters {
		if p.ValueFrom == nil || p.ValueFrom.JSONPath == "" && p.ValueFrom.JQFilter == "" {
			continue
		}
		from := &workflow.ValueFrom{JSONPath: p.ValueFrom.JSONPath, JQFilter: p.ValueFrom.JQFilter, Default: p.ValueFrom.Default}
		if from, err = expand("outputs.parameters."+p.Name+".valueFrom", from, b.Scope); err != nil {
			return err
		}
		t.Parameters = append(t.Parameters, workflow.Parameter{Name: p.Name, ValueFrom: from})
	}
	if len(t.Parameters) > execapi.MaxParameters {
		return fmt.Errorf("outputs.parameters: there are %d, and the limit is %d", len(t.Parameters), execapi.MaxParameters)
	}
	return b.useExecutorAccount()
}

// useExecutorAccount follows Argo, where a resource step acts as the executor's account if that has one of its own.
func (b *builder) useExecutorAccount() error {
	executor := cmp.Or(b.Template.Executor, b.Workflow.Spec.Executor)
	if executor == nil || executor.ServiceAccountName == "" {
		return nil
	}
	name, err := tmpl.Expand(executor.ServiceAccountName, b.Scope)
	if err != nil {
		return fmt.Errorf("executor.serviceAccountName: %w", err)
	}
	b.pod.Spec.ServiceAccountName, b.pod.Spec.AutomountServiceAccountToken = name, new(true)
	return nil
}

// reconcileActor makes our defaults give way to a patch that was written for any container called main.
func (b *builder) reconcileActor() error {
	main := b.main()
	if main == nil {
		return nil
	}
	giveWay(main, agentForQuota)
	if own := main.SecurityContext; isRoot(b.podSecurity().RunAsUser) && own != nil && own.RunAsUser == nil {
		own.RunAsUser = new(int64(executorUser))
	}
	// Under Argo, init fetches the manifest and wait stores the log, so their proxies and certificates are needed here.
	var helpers corev1.Container
	if len(b.agents[0].task.Inputs) > 0 {
		if err := patchOwn(&helpers, b.patches[initContainer]...); err != nil {
			return fmt.Errorf("podSpecPatch: container %q: %w", initContainer, err)
		}
	}
	if len(b.Logs) > 0 {
		if err := patchOwn(&helpers, b.patches[waitContainer]...); err != nil {
			return fmt.Errorf("podSpecPatch: container %q: %w", waitContainer, err)
		}
	}
	addDefaults(main, helpers.Env...)
	main.EnvFrom = slices.Concat(helpers.EnvFrom, main.EnvFrom)
	main.VolumeMounts = mirror(main.VolumeMounts, helpers.VolumeMounts)
	return nil
}
