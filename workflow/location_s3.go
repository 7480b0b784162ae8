package workflow

import (
	"cmp"
	"path"

	corev1 "k8s.io/api/core/v1"
)

// S3Artifact is an object in an S3-compatible service.
type S3Artifact struct {
	Key                      string                    `json:"key,omitempty"`
	Endpoint                 string                    `json:"endpoint,omitempty"`
	Bucket                   string                    `json:"bucket,omitempty"`
	Region                   string                    `json:"region,omitempty"`
	Insecure                 *bool                     `json:"insecure,omitempty"`
	AddressingStyle          string                    `json:"addressingStyle,omitempty"`
	AccessKeySecret          *corev1.SecretKeySelector `json:"accessKeySecret,omitempty"`
	SecretKeySecret          *corev1.SecretKeySelector `json:"secretKeySecret,omitempty"`
	SessionTokenSecret       *corev1.SecretKeySelector `json:"sessionTokenSecret,omitempty"`
	CASecret                 *corev1.SecretKeySelector `json:"caSecret,omitempty"`
	RoleARN                  string                    `json:"roleARN,omitempty"`
	UseSDKCreds              bool                      `json:"useSDKCreds,omitempty"`
	CreateBucketIfNotPresent *S3BucketOptions          `json:"createBucketIfNotPresent,omitempty"`
	EncryptionOptions        *S3Encryption             `json:"encryptionOptions,omitempty"`
}

// S3BucketOptions apply to a bucket that is created on first use.
type S3BucketOptions struct {
	ObjectLocking bool `json:"objectLocking,omitempty"`
}

// S3Encryption selects server-side encryption.
type S3Encryption struct {
	EnableEncryption            bool                      `json:"enableEncryption,omitempty"`
	KMSKeyID                    string                    `json:"kmsKeyId,omitempty"`
	KMSEncryptionContext        string                    `json:"kmsEncryptionContext,omitempty"`
	ServerSideCustomerKeySecret *corev1.SecretKeySelector `json:"serverSideCustomerKeySecret,omitempty"`
}

// S3Repository is a bucket. Its Key is not used.
type S3Repository struct {
	S3Artifact `json:",inline"`

	// KeyFormat is the prefix of a step's keys, and may hold tags. KeyPrefix is its older, plainer form.
	KeyFormat string `json:"keyFormat,omitempty"`
	KeyPrefix string `json:"keyPrefix,omitempty"`
}

func (a *S3Artifact) address() string       { return a.Key }
func (a *S3Artifact) blank() bool           { return a.Key == "" }
func (a *S3Artifact) check(LocationChecker) {}

// As in Argo, a bucket without an endpoint is ignored, and so is an endpoint without a bucket.
func (a *S3Artifact) keyOnly() bool { return a.Endpoint == "" || a.Bucket == "" }

func (a *S3Artifact) withKey(key string) ArtifactLocation {
	other := *a
	other.Key = key
	return ArtifactLocation{S3: &other}
}

func (a *S3Artifact) withoutBucket() ArtifactLocation {
	return ArtifactLocation{S3: &S3Artifact{Key: a.Key}}
}

func (a *S3Artifact) secrets() []*corev1.SecretKeySelector {
	all := []*corev1.SecretKeySelector{a.AccessKeySecret, a.SecretKeySecret, a.SessionTokenSecret, a.CASecret}
	if a.EncryptionOptions != nil {
		all = append(all, a.EncryptionOptions.ServerSideCustomerKeySecret)
	}
	return all
}

func (r *S3Repository) root() (ArtifactLocation, error) { return r.withKey(""), nil }

func (r *S3Repository) keyFormat() string {
	return cmp.Or(r.KeyFormat, path.Join(r.KeyPrefix, defaultKeyFormat))
}
