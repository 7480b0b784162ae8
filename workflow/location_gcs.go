package workflow

import corev1 "k8s.io/api/core/v1"

// GCSBucket is a bucket in Google Cloud Storage.
type GCSBucket struct {
	Bucket string `json:"bucket,omitempty"`
	// ServiceAccountKeySecret holds a key in JSON. Without one, the pod's identity is used.
	ServiceAccountKeySecret *corev1.SecretKeySelector `json:"serviceAccountKeySecret,omitempty"`
}

// GCSArtifact is an object in Google Cloud Storage.
type GCSArtifact struct {
	GCSBucket `json:",inline"`

	Key string `json:"key"`
}

// GCSRepository is a bucket, and the prefix of a step's keys in it.
type GCSRepository struct {
	GCSBucket `json:",inline"`

	KeyFormat string `json:"keyFormat,omitempty"`
}

func (b GCSBucket) withKey(key string) ArtifactLocation {
	return ArtifactLocation{GCS: &GCSArtifact{GCSBucket: b, Key: key}}
}

func (a *GCSArtifact) address() string                 { return a.Key }
func (a *GCSArtifact) blank() bool                     { return a.Key == "" }
func (a *GCSArtifact) keyOnly() bool                   { return a.Bucket == "" }
func (a *GCSArtifact) check(LocationChecker)           {}
func (a *GCSArtifact) withoutBucket() ArtifactLocation { return GCSBucket{}.withKey(a.Key) }

func (a *GCSArtifact) secrets() []*corev1.SecretKeySelector {
	return []*corev1.SecretKeySelector{a.ServiceAccountKeySecret}
}

func (r *GCSRepository) keyFormat() string               { return r.KeyFormat }
func (r *GCSRepository) root() (ArtifactLocation, error) { return r.withKey(""), nil }
