package steppod

import (
	"fmt"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/internal/protocol/agenttask"
	"github.com/tiphys-io/tiphys/internal/protocol/artifactcreds"
	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
	"github.com/tiphys-io/tiphys/workflow"
)

const (
	scratchVolume = "tiphys-scratch"
	scratchDir    = "/var/run/tiphys-scratch"
	// mountsDir is where an agent finds the step's own volumes.
	mountsDir = "/var/run/tiphys-volumes"
)

// An agentContainer is what one of the agent's containers is to do.
type agentContainer struct {
	name, verb string
	task       agenttask.Task
	// mounts are the step's own, as its main container has them.
	mounts []corev1.VolumeMount
}

// addAgent returns the instructions for a new container of the agent's, and the container.
func (b *builder) addAgent(name, verb string) (*agentContainer, corev1.Container, error) {
	resources := b.agentResources()
	if verb == agenttask.Load && slices.ContainsFunc(b.Inputs, func(a workflow.Artifact) bool { return a.Git != nil }) {
		resources = b.cloneResources()
	}
	container, err := b.agentBase(name, resources)
	if main := b.main().SecurityContext; main != nil && main.RunAsUser != nil && !isRoot(main.RunAsUser) {
		// As one user, each can use the other's files, whatever their modes.
		if own := container.SecurityContext; own != nil && own.RunAsUser == nil {
			own.RunAsUser, own.RunAsGroup = main.RunAsUser, main.RunAsGroup
		}
	}
	agent := &agentContainer{name: name, verb: verb}
	b.agents = append(b.agents, agent)
	return agent, container, err
}

// place gives the agent one of main's mounts, and returns where it finds a path below that.
func (a *agentContainer) place(mount *corev1.VolumeMount, relative string) *agenttask.Place {
	i := slices.IndexFunc(a.mounts, func(m corev1.VolumeMount) bool { return m.Name == mount.Name && m.SubPath == mount.SubPath })
	if i < 0 {
		i = len(a.mounts)
		a.mounts = append(a.mounts, corev1.VolumeMount{
			Name: mount.Name, SubPath: mount.SubPath, MountPath: mountsDir + "/" + strconv.Itoa(i), ReadOnly: a.verb == agenttask.Save,
		})
	}
	return &agenttask.Place{Mount: i, Path: relative}
}

// instructAgents gives each of the agent's containers its command, its task and, them alone, the credentials.
func (b *builder) instructAgents() error {
	if len(b.agents) == 0 {
		return nil
	}
	credentials, needed := b.credentials()
	if needed {
		b.pod.Spec.Volumes = append(b.pod.Spec.Volumes, credentials)
	}
	size := 0
	for container := range b.containers {
		i := slices.IndexFunc(b.agents, func(a *agentContainer) bool { return a.name == container.Name })
		if i < 0 {
			continue
		}
		agent := b.agents[i]
		command := agenttask.Command{Verb: agent.verb, TerminationLog: terminationLog(container), Limit: b.messageLimit(), Scratch: scratchDir}
		b.share(container, scratchVolume, scratchDir)
		if needed {
			mount := artifactcreds.Mount()
			addMount(container, mount)
			command.Access = mount.MountPath
		}
		if agent.verb == agenttask.Load {
			b.share(container, inputsVolume, inputsDir)
			command.Inputs = inputsDir
		} else if b.accompanied() {
			b.share(container, executorVolume, executorDir)
			command.Peers, command.Name = executorDir, agent.name
		}
		for _, mount := range agent.mounts {
			addMount(container, mount)
			command.Mounts = append(command.Mounts, mount.MountPath)
		}
		agenttask.MountCA(&b.pod.Spec, container)
		container.Command, container.Args = append([]string{"/" + execapi.AgentExecutable}, command.Args()...), nil

		agent.task.Namespace, agent.task.StoreURL, agent.task.StoreCA = b.pod.Namespace, b.Executor.StoreURL, b.Executor.StoreCA
		agent.task.WorkflowUID = string(b.Workflow.UID)
		variables, err := agent.task.Variables()
		if err != nil {
			return err
		}
		size += addVariables(container, variables)
	}
	if size > maxStagedBytes {
		return fmt.Errorf("the manifest, request or raw artifacts take %d KiB when packed, and a pod can carry %d KiB", size>>10, maxStagedBytes>>10)
	}
	return nil
}

// credentials returns the volume with all that the agents' tasks call for.
func (b *builder) credentials() (corev1.Volume, bool) {
	var locations []*workflow.ArtifactLocation
	var headers []*corev1.SecretKeySelector
	for _, agent := range b.agents {
		t := &agent.task
		for _, items := range [][]agenttask.Item{t.Inputs, t.Outputs} {
			for i := range items {
				locations = append(locations, &items[i].ArtifactLocation)
			}
		}
		for i := range t.Logs {
			locations = append(locations, &t.Logs[i].ArtifactLocation)
		}
		if t.HTTP != nil {
			for _, header := range t.HTTP.Headers {
				if header.ValueFrom != nil {
					headers = append(headers, header.ValueFrom.SecretKeyRef)
				}
			}
		}
	}
	volume, needed := artifactcreds.Volume(locations...)
	if more, some := artifactcreds.SecretVolume(headers...); some {
		return joinProjections(more, volume), true
	}
	return volume, needed
}

// joinProjections adds the sources of other to volume, less the files that it has: a path may be projected only once.
func joinProjections(volume, other corev1.Volume) corev1.Volume {
	var taken []corev1.KeyToPath
	for _, source := range volume.Projected.Sources {
		taken = append(taken, source.Secret.Items...)
	}
	for _, source := range other.Projected.Sources {
		if secret := source.Secret; secret != nil {
			if secret.Items = slices.DeleteFunc(secret.Items, func(item corev1.KeyToPath) bool { return slices.Contains(taken, item) }); len(secret.Items) == 0 {
				continue
			}
		}
		volume.Projected.Sources = append(volume.Projected.Sources, source)
	}
	return volume
}
