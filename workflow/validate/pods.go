package validate

import (
	"cmp"
	"maps"
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

// These checks find what the pod's builder or the API server would refuse. The controller
// leaves such a fault for the step to report, as Argo does, so that exit handlers run.

// checkSharedPodFields checks what spec gives to every pod.
func (c *checker) checkSharedPodFields() {
	if metadata := c.spec.PodMetadata; metadata != nil {
		c.graded(asRisk, func() {
			c.checkLabels("spec.podMetadata.labels", metadata.Labels)
			// A tag that stays as text is no valid label.
			checkTags(&scope{checker: c}, "spec.podMetadata", &workflow.Metadata{Labels: metadata.Labels})
		})
	}
}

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

func (c *checker) checkLabels(field string, labels map[string]string) {
	for _, key := range sortedKeys(labels) {
		c.checkLabel(field+"."+key, key, labels[key])
	}
}

// checkPod checks the pod of a container, a script or a container set.
func (c *checker) checkPod(t *template) {
	c.checkLabels(t.path+".metadata.labels", t.Metadata.Labels)
	if t.PodSpecPatch != "" || c.spec.PodSpecPatch != "" {
		return // a patch may put anything right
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
		c.add(field, "%q is not a valid name: use at most 63 lower-case letters and digits, with '-' between them", name)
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
