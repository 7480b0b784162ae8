package validate

import (
	"cmp"
	"maps"
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/steppod"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

// These checks find what the pod's builder or the API server would refuse. The controller
// leaves most such faults for the step to report, as Argo does, so that exit handlers run.

// checkPodFields checks the fields that both a workflow and a template may set.
func (c *checker) checkPodFields(field string, settings *workflow.PodSettings) {
	c.checkLabels(field+".nodeSelector", settings.NodeSelector)
	if name := settings.ServiceAccountName; name != "" && !tmpl.HasTag(name) {
		c.checkObjectName(field+".serviceAccountName", name, false)
	}
	if resources := settings.PodResources; resources != nil {
		c.checkRequests(field+".podResources", resources)
	}
}

func (c *checker) isPatched(t *template) bool {
	return t.PodSpecPatch != "" || c.spec.PodSpecPatch != ""
}

// checkPod checks the pod of a container, a script or a container set.
func (c *checker) checkPod(t *template) {
	c.checkLabels(t.path+".metadata.labels", t.Metadata.Labels)
	if c.isPatched(t) {
		return // the patch may correct any of what follows
	}
	switch {
	case t.Container != nil:
		c.checkContainerFields(t, t.path+".container", t.Container)
	case t.Script != nil:
		c.checkContainerFields(t, t.path+".script", &t.Script.Container)
	default:
		c.checkMounts(t, t.path+".containerSet", t.ContainerSet.VolumeMounts)
		for i := range t.ContainerSet.Containers {
			c.checkContainerFields(t, index(t.path+".containerSet.containers", i), &t.ContainerSet.Containers[i].Container)
		}
	}
	for i := range t.InitContainers {
		c.checkContainerFields(t, index(t.path+".initContainers", i), &t.InitContainers[i].Container)
	}
	for i := range t.Sidecars {
		c.checkContainerFields(t, index(t.path+".sidecars", i), &t.Sidecars[i].Container)
	}
}

func (c *checker) checkContainerFields(t *template, field string, container *corev1.Container) {
	c.checkMounts(t, field, container.VolumeMounts)
	c.checkRequests(field+".resources", &container.Resources)
	c.checkChoice(field, "imagePullPolicy", string(container.ImagePullPolicy),
		string(corev1.PullAlways), string(corev1.PullIfNotPresent), string(corev1.PullNever))
	for i, variable := range container.Env {
		switch {
		case variable.Name == "":
			c.add(index(field+".env", i)+".name", "is required")
		case variable.Value != "" && variable.ValueFrom != nil:
			c.add(index(field+".env", i), "has both value and valueFrom; keep one")
		}
	}
}

func (c *checker) checkRequests(field string, resources *corev1.ResourceRequirements) {
	for _, name := range slices.Sorted(maps.Keys(resources.Requests)) {
		request := resources.Requests[name]
		if limit, limited := resources.Limits[name]; limited && request.Cmp(limit) > 0 {
			c.add(field+".requests."+string(name), "%s is more than the limit of %s", request.String(), limit.String())
		}
	}
}

func (c *checker) checkMounts(t *template, container string, mounts []corev1.VolumeMount) {
	taken := map[string]bool{}
	for i, mount := range mounts {
		field := index(container+".volumeMounts", i)
		switch place := path.Clean(mount.MountPath); {
		case mount.MountPath == "":
			c.add(field+".mountPath", "is required")
		case taken[place]:
			c.add(field+".mountPath", "%q is also the path of another mount", mount.MountPath)
		default:
			taken[place] = true
		}
		if !tmpl.HasTag(mount.Name) {
			c.checkMountedVolume(t, field+".name", mount.Name)
		}
	}
}

func (c *checker) checkMountedVolume(t *template, field, name string) {
	if c.volumes == nil {
		c.volumes = namesOfVolumes(c.spec.Volumes, c.spec.VolumeClaimTemplates)
	}
	if t.volumes == nil {
		t.volumes = namesOfVolumes(t.Volumes, nil)
	}
	switch {
	case len(validation.IsDNS1123Label(name)) > 0:
		c.add(field, notDNSLabel, name)
	case c.partial || t.volumes.mayHave(name) || c.volumes.mayHave(name):
	default:
		hint := cmp.Or(c.hint(name, maps.Keys(t.volumes.names)), c.hint(name, maps.Keys(c.volumes.names)))
		c.add(field, "neither the template nor the workflow declares the volume %q%s", name, hint)
	}
}

// volumeNames are the volumes that a template or a workflow declares.
type volumeNames struct {
	names  map[string]bool
	tagged bool // some name holds a tag
}

func namesOfVolumes(volumes []corev1.Volume, claims []corev1.PersistentVolumeClaim) *volumeNames {
	v := &volumeNames{names: map[string]bool{}}
	for i := range volumes {
		v.names[volumes[i].Name] = true
	}
	for i := range claims {
		v.names[claims[i].Name] = true
	}
	v.tagged = hasTaggedKey(v.names)
	return v
}

func (v *volumeNames) mayHave(name string) bool { return v.tagged || v.names[name] }

// owners says what has each container name, in the words of a message.
type owners map[string]string

// checkContainers checks a template whose pod runs the user's containers.
func (c *checker) checkContainers(t *template) {
	switch {
	case t.Container != nil && t.Container.Image == "":
		c.add(t.path+".container.image", "is required")
	case t.Script != nil && t.Script.Image == "":
		c.add(t.path+".script.image", "is required")
	}
	c.graded(atRunTime, func() {
		taken := owners{}
		if t.ContainerSet != nil {
			c.checkContainerSet(t, taken)
		} else {
			taken[workflow.MainContainer] = "the step's own container"
		}
		for i, init := range t.InitContainers {
			c.checkContainer(t, index(t.path+".initContainers", i), &init.Container, taken, steppod.ReservedInitNames)
		}
		for i, sidecar := range t.Sidecars {
			c.checkContainer(t, index(t.path+".sidecars", i), &sidecar.Container, taken, steppod.ReservedNames)
		}
	})
}

// checkContainer checks a container that has a name of its own, and adds that to taken.
func (c *checker) checkContainer(t *template, path string, container *corev1.Container, taken owners, reserved []string) {
	switch name := container.Name; {
	case name == "":
		c.add(path+".name", "is required")
	case taken[name] != "":
		c.add(path+".name", "%q is also the name of %s", name, taken[name])
	case slices.Contains(reserved, name):
		c.add(path+".name", "%q is the name of a container that the controller adds; choose another", name)
	case !tmpl.HasTag(name) && len(validation.IsDNS1123Label(name)) > 0:
		c.add(path+".name", notDNSLabel, name)
	default:
		taken[name] = path
	}
	if !c.isPatched(t) {
		c.require(path+".image", container.Image)
	}
}

func (c *checker) checkContainerSet(t *template, taken owners) {
	set, path := t.ContainerSet, t.path+".containerSet"
	if n := len(set.Containers); n == 0 || n > steppod.MaxMembers {
		c.add(path+".containers", "has %d containers; a set takes from 1 to %d", n, steppod.MaxMembers)
		return
	}
	for i := range set.Containers {
		c.checkContainer(t, index(path+".containers", i), &set.Containers[i].Container, taken, steppod.ReservedNames)
	}
	if !t.setMayHaveMain() && len(t.Inputs.Artifacts)+len(t.Outputs.Parameters)+len(t.Outputs.Artifacts) > 0 {
		c.add(path+".containers", "needs a container named %q, which has the template's input artifacts and outputs",
			workflow.MainContainer)
	}
	if retry := set.RetryStrategy; retry != nil {
		c.checkCount(path, "retryStrategy.retries", retry.Retries)
		c.checkUnitDuration(path, "retryStrategy.duration", retry.Duration)
	}
	c.checkSetOrder(path+".containers", set.Containers)
}

func (t *template) setMayHaveMain() bool {
	return slices.ContainsFunc(t.ContainerSet.Containers, func(member workflow.SetContainer) bool {
		return member.Name == workflow.MainContainer || tmpl.HasTag(member.Name)
	})
}

func (c *checker) checkSetOrder(path string, members []workflow.SetContainer) {
	positions, dynamic := make(map[string]int, len(members)), false
	for i := range members {
		positions[members[i].Name] = i
		dynamic = dynamic || tmpl.HasTag(members[i].Name)
	}
	edges := make([][]int, len(members))
	for i := range members {
		for j, name := range members[i].Dependencies {
			if position, ok := positions[name]; ok {
				edges[i] = append(edges[i], position)
			} else if !dynamic && !tmpl.HasTag(name) {
				field := index(index(path, i)+".dependencies", j)
				c.add(field, "the set has no container %q%s", name, c.hint(name, maps.Keys(positions)))
			}
		}
	}
	if _, cycle := sortTasks(edges); cycle != nil {
		c.reportCycle(path, cycle, func(i int) string { return members[i].Name })
	}
}
