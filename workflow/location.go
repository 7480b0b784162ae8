package workflow

import (
	"fmt"
	"net/url"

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

// Key returns the key in a bucket, in the built-in store or in Artifactory, or "" for other locations.
func (l *ArtifactLocation) Key() string {
	switch {
	case l.S3 != nil:
		return l.S3.Key
	case l.Plugin != nil:
		return l.Plugin.Key
	case l.Artifactory != nil:
		return l.Artifactory.address().Path
	}
	return ""
}

// WithKey returns a location in the same bucket or store. Other locations are returned as they are.
func (l *ArtifactLocation) WithKey(key string) ArtifactLocation {
	other := *l
	switch {
	case l.S3 != nil:
		other.S3 = new(*l.S3)
		other.S3.Key = key
	case l.Plugin != nil:
		other.Plugin = new(*l.Plugin)
		other.Plugin.Key = key
	case l.Artifactory != nil:
		if address := l.Artifactory.address(); address.Path != key { // else it keeps its own escapes
			address.Path = key
			other.Artifactory = &ArtifactoryArtifact{URL: address.String(), BasicAuth: l.Artifactory.BasicAuth}
		}
	}
	return other
}

// address is empty if the URL is malformed.
func (a *ArtifactoryArtifact) address() *url.URL {
	if address, err := url.Parse(a.URL); err == nil {
		return address
	}
	return &url.URL{}
}

// Keyed reports whether the location is of a kind that keeps files under keys.
func (l *ArtifactLocation) Keyed() bool {
	return l.S3 != nil || l.Plugin != nil || l.Artifactory != nil
}

// KeyOnly reports whether the location leaves all but its key to the repository.
// As in Argo, so does one that has a bucket but no endpoint, or an endpoint but no bucket.
func (l *ArtifactLocation) KeyOnly() bool {
	switch {
	case l.S3 != nil:
		return l.S3.Endpoint == "" || l.S3.Bucket == ""
	case l.Plugin != nil:
		return l.Plugin.Name == ""
	case l.Artifactory != nil:
		address := l.Artifactory.address()
		return address.Host == "" && address.Path != ""
	}
	return false
}

// In returns the location in full: a key-only one is placed in the repository, which may be nil.
// One in the repository's Artifactory that has no password gets the repository's.
func (l *ArtifactLocation) In(repository *Repository) (ArtifactLocation, error) {
	if !l.KeyOnly() && !l.Artifactory.borrowsPassword(repository) {
		return *l, nil
	}
	root, err := repository.Location()
	return root.WithKey(l.Key()), err
}

func (a *ArtifactoryArtifact) borrowsPassword(repository *Repository) bool {
	if a == nil || a.UsernameSecret != nil || repository == nil || repository.Artifactory == nil {
		return false
	}
	return a.address().Host == (&ArtifactoryArtifact{URL: repository.Artifactory.RepoURL}).address().Host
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
