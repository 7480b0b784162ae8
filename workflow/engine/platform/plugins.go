package platform

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/internal/protocol/artifactplugin"
	"github.com/tiphys-io/tiphys/workflow"
)

// SetPluginImages gives each artifact plugin in a new pod the image that ArtifactDrivers has for it.
func (s *Settings) SetPluginImages(spec *corev1.PodSpec) error {
	for i := range spec.InitContainers {
		container := &spec.InitContainers[i]
		name := artifactplugin.In(container.Name)
		if name == "" || container.Image != "" {
			continue
		}
		at := slices.IndexFunc(s.ArtifactDrivers, func(d workflow.ArtifactDriver) bool { return d.Name == name })
		if at < 0 {
			return fmt.Errorf("the artifact plugin %.100q is not among the artifactDrivers of the controller's config map", name)
		}
		container.Image = s.ArtifactDrivers[at].Image
	}
	return nil
}
