package steppod

import (
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/internal/protocol/agenttask"
	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
	"github.com/tiphys-io/tiphys/workflow"
)

const (
	inputsVolume = "tiphys-inputs"
	inputsDir    = "/var/run/tiphys-inputs"

	// maxOutputArtifacts keeps their list within a pod's annotations, and the agent's report within its termination message.
	maxOutputArtifacts = 500
)

// addLoader has the agent fetch the inputs before any container of the user's starts.
func (b *builder) addLoader() {
	if len(b.Inputs) == 0 || b.StandIn != nil || b.mainIsAgent() {
		return
	}
	agent, container := b.addAgent(loadContainer, agenttask.Load)
	own := b.main().VolumeMounts
	outsideEmptyDir := slices.ContainsFunc(b.Inputs, func(input workflow.Artifact) bool {
		mount, _ := mountOf(own, input.Path)
		return mount != nil && b.volume(mount.Name).EmptyDir == nil
	})
	agent.task.User = b.chooseLoaderUser(&container, outsideEmptyDir)
	// The executor, as the step's user, can help only a loader that is neither root nor that user.
	user := userOf(b.pod.Spec.SecurityContext, &container)
	needsHelp := !isRoot(user) && (user == nil || !ptr.Equal(user, userOf(b.pod.Spec.SecurityContext, b.main())))
	readers := onlyMain
	if !b.layout.hasMain() {
		readers = b.layout.mains()
	}
	readers = slices.Concat(readers, b.mirrors)
	for i := range b.Inputs {
		input := agenttask.Item{Artifact: b.Inputs[i]}
		if input.Path == "" {
			b.failf("inputs.artifacts.%s: it has no path", input.Name)
		}
		target := path.Join("/", input.Path)
		if mount, relative := mountOf(own, target); mount == nil {
			b.mountIn(readers, corev1.VolumeMount{Name: inputsVolume, MountPath: target, SubPath: agenttask.InputName(i)})
		} else {
			input.Volume = b.placeInput(agent, i, mount, relative, needsHelp)
		}
		if input.Git != nil && needsHelp && b.mayBeRoot(b.main()) {
			b.primary.Own = append(b.primary.Own, literal(target))
		}
		agent.task.Inputs = append(agent.task.Inputs, input)
	}
	b.pod.Spec.InitContainers = slices.Insert(b.pod.Spec.InitContainers, 0, container)
	b.addArtifactPlugins(agent)
}

// placeInput arranges for an input to be written to one of the step's volumes. An agent that
// needs help cannot write to every volume, so the executor stands by to do it as the step's user.
func (b *builder) placeInput(
	agent *agentContainer, i int, mount *corev1.VolumeMount, relative string, needsHelp bool,
) *agenttask.Place {
	var place *agenttask.Place
	alone := len(b.layout.Members) < 2
	if mount.SubPathExpr == "" {
		place = agent.place(mount, relative)
		place.Fallback = alone && needsHelp && b.volume(mount.Name).EmptyDir == nil
		if !place.Fallback {
			return place
		}
	} else if !alone {
		b.failf("inputs.artifacts.%s: in a container set, the mount of volume %q that holds its path must have no subPathExpr",
			b.Inputs[i].Name, mount.Name)
	}
	b.share(b.main(), inputsVolume, inputsDir)
	move := execapi.Move{From: inputsDir + "/" + agenttask.InputName(i), To: literal(path.Join("/", b.Inputs[i].Path))}
	b.primary.Place = append(b.primary.Place, move)
	return place
}

// addSaver has the agent store the outputs and logs once the main containers have ended.
func (b *builder) addSaver() {
	if len(b.Outputs)+len(b.Logs) == 0 || b.StandIn != nil || b.mainIsAgent() {
		return
	}
	if len(b.Outputs) > maxOutputArtifacts {
		b.failf("outputs.artifacts: there are %d, and the limit is %d", len(b.Outputs), maxOutputArtifacts)
		return
	}
	agent, container := b.addAgent(waitContainer, agenttask.Save)
	mains := b.layout.mains()
	agent.task.Await = mains
	for _, artifact := range b.Outputs {
		if artifact.Path == "" {
			b.failf("outputs.artifacts.%s: it has no path", artifact.Name)
		}
		output := agenttask.Item{Artifact: artifact}
		staged := execapi.Output{Path: literal(output.Path)}
		if mount, relative := b.readableInPlace(output.Path); mount != nil {
			output.Volume = agent.place(mount, relative)
			staged.Mount = literal(path.Join("/", mount.MountPath))
			b.primary.Reader = waitContainer
		}
		b.primary.Artifacts = append(b.primary.Artifacts, staged)
		agent.task.Outputs = append(agent.task.Outputs, output)
	}
	b.planSaves(agent)
	// It follows the main containers at once, so that no sidecar's image keeps it from seeing them start.
	at := 1 + slices.IndexFunc(b.pod.Spec.Containers, func(c corev1.Container) bool { return c.Name == mains[len(mains)-1] })
	b.pod.Spec.Containers = slices.Insert(b.pod.Spec.Containers, at, container)
	b.addArtifactPlugins(agent)
}

// planSaves gives the agent the logs, and records all that it is to store.
func (b *builder) planSaves(agent *agentContainer) {
	for _, output := range agent.task.Outputs {
		b.layout.Saves = append(b.layout.Saves, save{Name: output.Name, Key: output.Key()})
	}
	for _, name := range slices.Sorted(slices.Values(b.layout.mains())) {
		if log, archived := b.Logs[name]; archived {
			agent.task.Logs = append(agent.task.Logs, agenttask.Log{Artifact: log, Container: name})
			b.layout.Saves = append(b.layout.Saves, save{Name: log.Name, Key: log.Key()})
		}
	}
	b.layout.Saver = agent.name
}

// readableInPlace returns the mount of main's through which the agent can see
// all of an output, if there is one. Any other output is copied for it.
func (b *builder) readableInPlace(output string) (*corev1.VolumeMount, string) {
	mounts := b.main().VolumeMounts
	mount, relative := mountOf(mounts, output)
	if !path.IsAbs(output) || mount == nil || mount.SubPathExpr != "" {
		return nil, ""
	}
	// A mount with a subPath may be a file, which cannot confine the agent as a directory does.
	if relative == "." && (mount.SubPath != "" || b.volume(mount.Name).HostPath != nil) {
		return nil, ""
	}
	for i := range mounts {
		if _, nested := below(output, mounts[i].MountPath); nested && &mounts[i] != mount {
			return nil, ""
		}
	}
	return mount, relative
}
