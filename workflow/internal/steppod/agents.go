package steppod

import (
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/internal/protocol/agenttask"
	"github.com/tiphys-io/tiphys/internal/protocol/artifactcreds"
	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
	"github.com/tiphys-io/tiphys/internal/protocol/gathered"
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
func (b *builder) addAgent(name, verb string) (*agentContainer, corev1.Container) {
	resources := b.helperResources(agentForQuota, agentGuaranteed)
	if verb == agenttask.Load && slices.ContainsFunc(b.Inputs, func(a workflow.Artifact) bool { return a.Git != nil }) {
		resources = b.cloneResources()
	}
	container := b.ownContainer(name, b.Executor.AgentImage, resources)
	// As one user, each can use the other's files, whatever their modes.
	if main, own := securityOf(b.main()), securityOf(&container); isOtherThanRoot(main.RunAsUser) && own.RunAsUser == nil {
		own.RunAsUser, own.RunAsGroup = main.RunAsUser, main.RunAsGroup
	}
	agent := &agentContainer{name: name, verb: verb}
	b.agents = append(b.agents, agent)
	return agent, container
}

// agent returns the instructions for a container, or nil if it is not the agent's.
func (b *builder) agent(container string) *agentContainer {
	if i := slices.IndexFunc(b.agents, func(a *agentContainer) bool { return a.name == container }); i >= 0 {
		return b.agents[i]
	}
	return nil
}

// place gives the agent one of main's mounts, and returns where it finds a path below that.
func (a *agentContainer) place(mount *corev1.VolumeMount, relative string) *agenttask.Place {
	i := slices.IndexFunc(a.mounts, func(m corev1.VolumeMount) bool { return m.Name == mount.Name && m.SubPath == mount.SubPath })
	if i < 0 {
		i = len(a.mounts)
		a.mounts = append(a.mounts, corev1.VolumeMount{
			Name: mount.Name, SubPath: mount.SubPath,
			MountPath: mountsDir + "/" + strconv.Itoa(i), ReadOnly: a.verb == agenttask.Save,
		})
	}
	return &agenttask.Place{Mount: i, Path: relative}
}

// instructAgents gives each of the agent's containers its command, its task and the credentials, which no other container gets.
func (b *builder) instructAgents() {
	if b.mainIsAgent() {
		b.addArtifactPlugins(b.agents[0])
	}
	credentials, needed := b.credentials()
	if needed {
		b.pod.Spec.Volumes = append(b.pod.Spec.Volumes, credentials)
	}
	size := 0
	for container := range b.containers {
		agent := b.agent(container.Name)
		if agent == nil {
			continue
		}
		command := agenttask.Command{
			Verb: agent.verb, TerminationLog: terminationLog(container), Limit: b.messageLimit(), Scratch: scratchDir,
		}
		b.share(container, scratchVolume, scratchDir)
		if needed {
			mount := artifactcreds.Mount()
			addMount(container, mount)
			command.Access = mount.MountPath
		}
		if agent.verb == agenttask.Load {
			b.share(container, inputsVolume, inputsDir)
			command.Inputs = inputsDir
		} else if b.hasPeers() {
			b.share(container, executorVolume, executorDir)
			command.Peers, command.Name = executorDir, agent.name
		}
		for _, mount := range agent.mounts {
			addMount(container, mount)
			command.Mounts = append(command.Mounts, mount.MountPath)
		}
		agenttask.MountCA(&b.pod.Spec, container)
		container.Command, container.Args = append([]string{"/" + execapi.AgentExecutable}, command.Args()...), nil

		agent.task.Namespace, agent.task.WorkflowUID = b.pod.Namespace, string(b.Workflow.UID)
		agent.task.StoreURL, agent.task.StoreCA = b.Executor.StoreURL, b.Executor.StoreCA
		variables, err := agent.task.Variables()
		b.check(err)
		size += addVariables(container, variables)
	}
	b.checkPackedSize("the manifest, request, raw artifacts or gathered keys", size)
}

// credentials returns the volume with all that the agents' tasks call for.
func (b *builder) credentials() (volume corev1.Volume, needed bool) {
	var locations []*workflow.ArtifactLocation
	for _, agent := range b.agents {
		locations = append(locations, agent.locations()...)
	}
	return artifactcreds.Volume(locations...)
}

// locations returns all that an agent reads or writes.
func (a *agentContainer) locations() (locations []*workflow.ArtifactLocation) {
	t := &a.task
	if t.HTTP != nil { // its headers name Secrets as an HTTP artifact's do
		locations = append(locations, &workflow.ArtifactLocation{HTTP: &workflow.HTTPArtifact{Headers: t.HTTP.Headers}})
	}
	for _, item := range slices.Concat(t.Inputs, t.Outputs) {
		locations = append(locations, gathered.Sources(&item.ArtifactLocation)...)
	}
	for _, log := range t.Logs {
		locations = append(locations, &log.ArtifactLocation)
	}
	return locations
}
