package steppod

import (
	"fmt"
	"maps"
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
func (b *builder) addLoader() error {
	if len(b.Inputs) == 0 || b.StandIn != nil || b.acts() {
		return nil
	}
	agent, container, err := b.addAgent(loadContainer, agenttask.Load)
	if err != nil {
		return err
	}
	own := b.main().VolumeMounts
	onForeignVolume := slices.ContainsFunc(b.Inputs, func(input workflow.Artifact) bool {
		mount, _ := holder(own, input.Path)
		return mount != nil && b.volume(mount.Name).EmptyDir == nil
	})
	if agent.task.User, err = b.chooseLoaderUser(&container, onForeignVolume); err != nil {
		return err
	}
	// The executor, as the step's user, can help only a loader that is neither root nor that user.
	user := userOf(b.pod.Spec.SecurityContext, &container)
	needsHelp := !isRoot(user) && (user == nil || !ptr.Equal(user, userOf(b.pod.Spec.SecurityContext, b.main())))
	for i := range b.Inputs {
		input := agenttask.Item{Artifact: b.Inputs[i]}
		if input.Path == "" {
			return fmt.Errorf("inputs.artifacts.%s: it has no path", input.Name)
		}
		target := path.Join("/", input.Path)
		if mount, relative := holder(own, target); mount == nil {
			b.mountInput(corev1.VolumeMount{Name: inputsVolume, MountPath: target, SubPath: agenttask.InputName(i)})
		} else if input.Volume, err = b.placeInput(agent, i, mount, relative, needsHelp); err != nil {
			return fmt.Errorf("inputs.artifacts.%s: %w", input.Name, err)
		}
		if input.Git != nil && needsHelp && b.mayBeRoot(b.main()) {
			b.primary.Own = append(b.primary.Own, literal(target))
		}
		agent.task.Inputs = append(agent.task.Inputs, input)
	}
	b.pod.Spec.InitContainers = slices.Insert(b.pod.Spec.InitContainers, 0, container)
	return nil
}

// mountInput shows an input to main and to those that mirror it. In a set with no main, every member gets it.
func (b *builder) mountInput(mount corev1.VolumeMount) {
	readers := onlyMain
	if !b.layout.hasMain() {
		readers = b.layout.mains()
	}
	for container := range b.containers {
		if slices.Contains(readers, container.Name) || slices.Contains(b.mirrors, container.Name) {
			container.VolumeMounts = mirror(container.VolumeMounts, []corev1.VolumeMount{mount})
		}
	}
}

// placeInput arranges for an input to be written to one of the step's volumes. An agent that
// needs help cannot write to every volume, so the executor stands by to do it as the step's user.
func (b *builder) placeInput(agent *agentContainer, index int, mount *corev1.VolumeMount, relative string, needsHelp bool) (*agenttask.Place, error) {
	var place *agenttask.Place
	if mount.SubPathExpr == "" {
		place = agent.place(mount, relative)
	}
	switch alone := len(b.layout.Members) < 2; {
	case place == nil && !alone:
		return nil, fmt.Errorf("in a container set, the mount of volume %q that holds its path must have no subPathExpr", mount.Name)
	case place != nil && (!alone || !needsHelp || b.volume(mount.Name).EmptyDir != nil):
		return place, nil
	case place != nil:
		place.Fallback = true
	}
	b.share(b.main(), inputsVolume, inputsDir)
	b.primary.Place = append(b.primary.Place, execapi.Move{
		From: inputsDir + "/" + agenttask.InputName(index), To: literal(path.Join("/", b.Inputs[index].Path)),
	})
	return place, nil
}

// addSaver has the agent store the outputs and logs once the main containers have ended.
func (b *builder) addSaver() error {
	if len(b.Outputs)+len(b.Logs) == 0 || b.StandIn != nil || b.acts() {
		return nil
	}
	if len(b.Outputs) > maxOutputArtifacts {
		return fmt.Errorf("outputs.artifacts: there are %d, and the limit is %d", len(b.Outputs), maxOutputArtifacts)
	}
	agent, container, err := b.addAgent(waitContainer, agenttask.Save)
	if err != nil {
		return err
	}
	mains := b.layout.mains()
	agent.task.Await = mains
	for i := range b.Outputs {
		output := agenttask.Item{Artifact: b.Outputs[i]}
		if output.Path == "" {
			return fmt.Errorf("outputs.artifacts.%s: it has no path", output.Name)
		}
		staged := execapi.Output{Path: literal(output.Path)}
		if mount, relative := b.readableInPlace(output.Path); mount != nil {
			output.Volume, staged.Mount = agent.place(mount, relative), literal(path.Join("/", mount.MountPath))
			b.primary.Reader = waitContainer
		}
		b.primary.Artifacts = append(b.primary.Artifacts, staged)
		agent.task.Outputs = append(agent.task.Outputs, output)
	}
	b.planSaves(agent)
	// It follows the main containers at once, so that no sidecar's image keeps it from seeing them start.
	at := 1 + slices.IndexFunc(b.pod.Spec.Containers, func(c corev1.Container) bool { return c.Name == mains[len(mains)-1] })
	b.pod.Spec.Containers = slices.Insert(b.pod.Spec.Containers, at, container)
	return nil
}

// planSaves gives the agent the logs, and records all that it is to store.
func (b *builder) planSaves(agent *agentContainer) {
	t := &agent.task
	for i := range t.Outputs {
		b.layout.Saves = append(b.layout.Saves, saveOf(&t.Outputs[i].Artifact))
	}
	for _, name := range slices.Sorted(maps.Keys(b.Logs)) {
		if log := b.Logs[name]; slices.Contains(b.layout.mains(), name) {
			t.Logs, b.layout.Saves = append(t.Logs, agenttask.Log{Artifact: log, Container: name}), append(b.layout.Saves, saveOf(&log))
		}
	}
	b.layout.Saver = agent.name
}

func saveOf(a *workflow.Artifact) save { return save{Name: a.Name, Key: a.Key()} }

// readableInPlace returns the mount of main's through which the agent can see
// all of an output, if there is one. Any other output is copied for it.
func (b *builder) readableInPlace(output string) (*corev1.VolumeMount, string) {
	mounts := b.main().VolumeMounts
	mount, relative := holder(mounts, output)
	// A mount with a subPath may be a file, which cannot confine the agent as a directory does.
	if !path.IsAbs(output) || mount == nil || mount.SubPathExpr != "" || relative == "." && (mount.SubPath != "" || b.volume(mount.Name).HostPath != nil) {
		return nil, ""
	}
	for i := range mounts {
		if _, nested := below(output, mounts[i].MountPath); nested && &mounts[i] != mount {
			return nil, ""
		}
	}
	return mount, relative
}
