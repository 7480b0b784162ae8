package workflow

import "encoding/json"

// StoreName is the plugin name under which workflows address the built-in store.
const StoreName = "packages"

// ArtifactGCFinalizer holds a workflow until the artifacts that are to be collected are gone.
const ArtifactGCFinalizer = argoPrefix + "artifact-gc"

// The values of ArtifactGC.Strategy.
const (
	ArtifactGCOnCompletion = "OnWorkflowCompletion"
	ArtifactGCOnDeletion   = "OnWorkflowDeletion"
	ArtifactGCNever        = "Never"
)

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
	ArchiveLogs *bool             `json:"archiveLogs,omitempty"`
	S3          *S3Repository     `json:"s3,omitempty"`
	Plugin      *PluginRepository `json:"plugin,omitempty"`
	Artifactory json.RawMessage   `json:"artifactory,omitempty"`
	HDFS        json.RawMessage   `json:"hdfs,omitempty"`
	OSS         json.RawMessage   `json:"oss,omitempty"`
	GCS         json.RawMessage   `json:"gcs,omitempty"`
	Azure       json.RawMessage   `json:"azure,omitempty"`
}

// S3Repository is a bucket. Its Key is not used.
type S3Repository struct {
	S3Artifact `json:",inline"`

	// KeyFormat is the prefix of a step's keys, and may hold tags. KeyPrefix is its older, plainer form.
	KeyFormat string `json:"keyFormat,omitempty"`
	KeyPrefix string `json:"keyPrefix,omitempty"`
}

// PluginRepository is a named driver. StoreName is the only one.
type PluginRepository struct {
	Name          string `json:"name"`
	Configuration string `json:"configuration,omitempty"`
	KeyFormat     string `json:"keyFormat,omitempty"`
}
