package platform

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/internal/protocol/artifactplugin"
	"github.com/tiphys-io/tiphys/workflow"
)

// PluginImage returns the image that ArtifactDrivers has for an artifact plugin.
func (s *Settings) PluginImage(name string) (string, error) {
	at := slices.IndexFunc(s.ArtifactDrivers, func(d workflow.ArtifactDriver) bool { return d.Name == name })
	if at < 0 {
		return "", fmt.Errorf("the artifact plugin %.100q is not among the artifactDrivers of the controller's config map", name)
	}
	return s.ArtifactDrivers[at].Image, nil
}

// SetPluginImages gives each artifact plugin in a new pod its image.
func (s *Settings) SetPluginImages(spec *corev1.PodSpec) (err error) {
	for i := range spec.InitContainers {
		container := &spec.InitContainers[i]
		if name := artifactplugin.In(container.Name); name != "" && container.Image == "" {
			if container.Image, err = s.PluginImage(name); err != nil {
				return err
			}
		}
	}
	return nil
}
