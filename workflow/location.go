package workflow

import (
	"fmt"

	"sigs.k8s.io/yaml"
)

// Kind returns the name of the field that is set, such as "s3", or "" if none is.
func (l *ArtifactLocation) Kind() string {
	for _, kind := range []struct {
		name string
		set  bool
	}{
		{"s3", l.S3 != nil}, {"git", l.Git != nil}, {"http", l.HTTP != nil}, {"raw", l.Raw != nil}, {"plugin", l.Plugin != nil},
		{"artifactory", l.Artifactory != nil}, {"hdfs", l.HDFS != nil}, {"oss", l.OSS != nil}, {"gcs", l.GCS != nil}, {"azure", l.Azure != nil},
	} {
		if kind.set {
			return kind.name
		}
	}
	return ""
}

// Key returns the key in a bucket or in the built-in store, or "" for other locations.
func (l *ArtifactLocation) Key() string {
	switch {
	case l.S3 != nil:
		return l.S3.Key
	case l.Plugin != nil:
		return l.Plugin.Key
	}
	return ""
}

// WithKey returns a location in the same bucket or store. Other locations are returned as they are.
func (l *ArtifactLocation) WithKey(key string) ArtifactLocation {
	other := *l
	if l.S3 != nil {
		other.S3 = new(*l.S3)
		other.S3.Key = key
	} else if l.Plugin != nil {
		other.Plugin = new(*l.Plugin)
		other.Plugin.Key = key
	}
	return other
}

// KeyOnly reports whether the location leaves all but its key to the repository.
func (l *ArtifactLocation) KeyOnly() bool {
	return l.S3 != nil && l.S3.Endpoint == "" && l.S3.Bucket == "" || l.Plugin != nil && l.Plugin.Name == ""
}

// In returns the location in full: a key-only one is placed in the repository, which may be nil.
func (l *ArtifactLocation) In(repository *Repository) (ArtifactLocation, error) {
	if !l.KeyOnly() {
		return *l, nil
	}
	root, err := repository.Location()
	return root.WithKey(l.Key()), err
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
