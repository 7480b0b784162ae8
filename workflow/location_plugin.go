package workflow

import (
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

// StoreName is the plugin name under which workflows address the built-in store.
const StoreName = "packages"

// PluginArtifact is kept by a named driver.
type PluginArtifact struct {
	Name                     string `json:"name,omitempty"`
	Key                      string `json:"key"`
	Configuration            string `json:"configuration,omitempty"`
	ConnectionTimeoutSeconds int32  `json:"connectionTimeoutSeconds,omitempty"`
}

// ArtifactDriver is an artifact plugin that the config map offers.
// +k8s:deepcopy-gen=false
type ArtifactDriver struct {
	Name                     string `json:"name"`
	Image                    string `json:"image"`
	ConnectionTimeoutSeconds int32  `json:"connectionTimeoutSeconds,omitempty"`
}

// PluginRepository is the built-in store or an ArtifactDriver.
type PluginRepository struct {
	Name          string `json:"name"`
	Configuration string `json:"configuration,omitempty"`
	KeyFormat     string `json:"keyFormat,omitempty"`
}

// External reports whether the artifact, which may be nil, is kept by an ArtifactDriver rather than the built-in store.
func (p *PluginArtifact) External() bool { return p != nil && p.Name != "" && p.Name != StoreName }

// IsPackage reports whether the key names a package, "name@version", rather than a plain file of the built-in store.
func (p *PluginArtifact) IsPackage() (bool, error) {
	if p.External() {
		return false, nil
	}
	var configuration struct {
		Kind string `json:"kind"`
	}
	if err := yaml.UnmarshalStrict([]byte(p.Configuration), &configuration); err != nil {
		return false, fmt.Errorf("configuration: %w", err)
	}
	if kind := configuration.Kind; kind != "" && kind != "package" && kind != "artifact" {
		return false, fmt.Errorf("configuration: kind %q is not package or artifact", kind)
	}
	return configuration.Kind == "package", nil
}

func (p *PluginArtifact) address() string                      { return p.Key }
func (p *PluginArtifact) blank() bool                          { return p.Key == "" }
func (p *PluginArtifact) check(c LocationChecker)              { c.Plugin(p) }
func (p *PluginArtifact) secrets() []*corev1.SecretKeySelector { return nil }

// keyOnly follows Argo, where a plugin's location with no configuration stands for the repository.
func (p *PluginArtifact) keyOnly() bool { return p.Name == "" || p.External() && p.Configuration == "" }

func (p *PluginArtifact) withKey(key string) ArtifactLocation {
	other := *p
	other.Key = key
	return ArtifactLocation{Plugin: &other}
}

func (p *PluginArtifact) collector() Collector {
	if p.External() {
		return CollectorPod
	}
	if isPackage, err := p.IsPackage(); err != nil || isPackage {
		return CollectorNone
	}
	return CollectorStore
}

func (r *PluginRepository) keyFormat() string { return r.KeyFormat }

func (r *PluginRepository) root() (ArtifactLocation, error) {
	switch r.Name {
	case "":
		return ArtifactLocation{}, errors.New("the artifact repository's plugin has no name")
	case StoreName:
		return ArtifactLocation{Plugin: &PluginArtifact{Name: StoreName}}, nil
	}
	return ArtifactLocation{Plugin: &PluginArtifact{Name: r.Name, Configuration: r.Configuration}}, nil
}
