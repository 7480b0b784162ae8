package workflow

import (
	"encoding/json"
	"errors"
	"fmt"
)

// StoreName is the plugin name under which workflows address the built-in store.
const StoreName = "packages"

// RepositoryStatus is the artifact repository that a workflow has settled on, and where it was found.
type RepositoryStatus struct {
	ArtifactRepositoryRef `json:",inline"`

	Namespace string `json:"namespace,omitempty"`
	// Default says that it is the controller's.
	Default    bool        `json:"default,omitempty"`
	Repository *Repository `json:"artifactRepository,omitempty"`
}

// Repository is where artifacts go that name no place of their own. The raw
// fields are kinds that Tiphys only has to recognise.
type Repository struct {
	ArchiveLogs *bool                  `json:"archiveLogs,omitempty"`
	S3          *S3Repository          `json:"s3,omitempty"`
	Plugin      *PluginRepository      `json:"plugin,omitempty"`
	Artifactory *ArtifactoryRepository `json:"artifactory,omitempty"`
	HDFS        json.RawMessage        `json:"hdfs,omitempty"`
	OSS         json.RawMessage        `json:"oss,omitempty"`
	GCS         json.RawMessage        `json:"gcs,omitempty"`
	Azure       json.RawMessage        `json:"azure,omitempty"`
}

// S3Repository is a bucket. Its Key is not used.
type S3Repository struct {
	S3Artifact `json:",inline"`

	// KeyFormat is the prefix of a step's keys, and may hold tags. KeyPrefix is its older, plainer form.
	KeyFormat string `json:"keyFormat,omitempty"`
	KeyPrefix string `json:"keyPrefix,omitempty"`
}

// ArtifactoryRepository is a folder in Artifactory.
type ArtifactoryRepository struct {
	BasicAuth `json:",inline"`

	RepoURL   string `json:"repoURL,omitempty"`
	KeyFormat string `json:"keyFormat,omitempty"`
}

// PluginRepository is a named driver. StoreName is the only one.
type PluginRepository struct {
	Name          string `json:"name"`
	Configuration string `json:"configuration,omitempty"`
	KeyFormat     string `json:"keyFormat,omitempty"`
}

// ArtifactRepositoryRef names the ConfigMap key that describes a repository.
type ArtifactRepositoryRef struct {
	ConfigMap string `json:"configMap,omitempty"`
	Key       string `json:"key,omitempty"`
}

// Location returns the repository as a location with no key, or in Artifactory with its folder's. The repository may be nil.
func (r *Repository) Location() (ArtifactLocation, error) {
	var kind string
	switch {
	case r == nil:
	case r.S3 != nil:
		return (&ArtifactLocation{S3: &r.S3.S3Artifact}).WithKey(""), nil
	case r.Artifactory != nil:
		return ArtifactLocation{Artifactory: &ArtifactoryArtifact{URL: r.Artifactory.RepoURL, BasicAuth: r.Artifactory.BasicAuth}}, nil
	case r.Plugin != nil && r.Plugin.Name == StoreName:
		return ArtifactLocation{Plugin: &PluginArtifact{Name: StoreName}}, nil
	case r.Plugin != nil:
		kind = fmt.Sprintf("plugin %q", r.Plugin.Name)
	default:
		kind = r.foreignKind()
	}
	if kind == "" {
		return ArtifactLocation{}, errors.New("no artifact repository is configured: install manifests/overlays/store, or set artifactRepository in the config map")
	}
	return ArtifactLocation{}, fmt.Errorf("an artifact repository of kind %s is not supported: use s3, artifactory or the built-in store", kind)
}

// Located reports whether the repository, which may be nil, names a place of any kind.
func (r *Repository) Located() bool {
	return r != nil && (r.S3 != nil || r.Plugin != nil || r.Artifactory != nil || r.foreignKind() != "")
}

func (r *Repository) foreignKind() string {
	return (&ArtifactLocation{HDFS: r.HDFS, OSS: r.OSS, GCS: r.GCS, Azure: r.Azure}).Kind()
}
