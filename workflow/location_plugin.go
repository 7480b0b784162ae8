package workflow

import (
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

// PluginRepository is a named driver. StoreName is the only one.
type PluginRepository struct {
	Name          string `json:"name"`
	Configuration string `json:"configuration,omitempty"`
	KeyFormat     string `json:"keyFormat,omitempty"`
}

// IsPackage reports whether the key names a package, "name@version", rather than a plain file of the built-in store.
func (p *PluginArtifact) IsPackage() (bool, error) {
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
func (p *PluginArtifact) keyOnly() bool                        { return p.Name == "" }
func (p *PluginArtifact) check(c LocationChecker)              { c.Plugin(p) }
func (p *PluginArtifact) secrets() []*corev1.SecretKeySelector { return nil }

func (p *PluginArtifact) withKey(key string) ArtifactLocation {
	other := *p
	other.Key = key
	return ArtifactLocation{Plugin: &other}
}

func (p *PluginArtifact) collector() Collector {
	if p.Name != "" && p.Name != StoreName {
		return CollectorUnsupported
	}
	if isPackage, err := p.IsPackage(); err != nil || isPackage {
		return CollectorNone
	}
	return CollectorStore
}

func (r *PluginRepository) keyFormat() string { return r.KeyFormat }

func (r *PluginRepository) root() (ArtifactLocation, error) {
	if r.Name != StoreName {
		return ArtifactLocation{}, unsupportedRepository(fmt.Sprintf("plugin %q", r.Name))
	}
	return ArtifactLocation{Plugin: &PluginArtifact{Name: StoreName}}, nil
}
