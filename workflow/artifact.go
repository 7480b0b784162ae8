package workflow

import (
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
)

// Artifact is a file or directory that moves into or out of a step.
type Artifact struct {
	Name           string           `json:"name"`
	Path           string           `json:"path,omitempty"`
	From           string           `json:"from,omitempty"`
	FromExpression string           `json:"fromExpression,omitempty"`
	SubPath        string           `json:"subPath,omitempty"`
	GlobalName     string           `json:"globalName,omitempty"`
	Optional       bool             `json:"optional,omitempty"`
	Mode           *int32           `json:"mode,omitempty"`
	RecurseMode    bool             `json:"recurseMode,omitempty"`
	Archive        *ArchiveStrategy `json:"archive,omitempty"`
	ArtifactGC     *ArtifactGC      `json:"artifactGC,omitempty"`
	Deleted        bool             `json:"deleted,omitempty"`

	ArtifactLocation `json:",inline"`
}

// ArchiveStrategy says how an output artifact is packed.
type ArchiveStrategy struct {
	Tar  *TarStrategy `json:"tar,omitempty"`
	Zip  *Empty       `json:"zip,omitempty"`
	None *Empty       `json:"none,omitempty"`
}

// TarStrategy packs an artifact as a gzipped tar file.
type TarStrategy struct {
	CompressionLevel *int32 `json:"compressionLevel,omitempty"`
}

// ArtifactLocation says where an artifact is kept. The raw fields are
// locations that Tiphys only has to recognise.
type ArtifactLocation struct {
	ArchiveLogs *bool                `json:"archiveLogs,omitempty"`
	S3          *S3Artifact          `json:"s3,omitempty"`
	Git         *GitArtifact         `json:"git,omitempty"`
	HTTP        *HTTPArtifact        `json:"http,omitempty"`
	Raw         *RawArtifact         `json:"raw,omitempty"`
	Plugin      *PluginArtifact      `json:"plugin,omitempty"`
	Artifactory *ArtifactoryArtifact `json:"artifactory,omitempty"`
	HDFS        json.RawMessage      `json:"hdfs,omitempty"`
	OSS         json.RawMessage      `json:"oss,omitempty"`
	GCS         json.RawMessage      `json:"gcs,omitempty"`
	Azure       json.RawMessage      `json:"azure,omitempty"`
}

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

// GitArtifact is a checkout of a repository.
type GitArtifact struct {
	Repo                  string                    `json:"repo"`
	Revision              string                    `json:"revision,omitempty"`
	Branch                string                    `json:"branch,omitempty"`
	SingleBranch          bool                      `json:"singleBranch,omitempty"`
	Depth                 *uint64                   `json:"depth,omitempty"`
	Fetch                 []string                  `json:"fetch,omitempty"`
	DisableSubmodules     bool                      `json:"disableSubmodules,omitempty"`
	UsernameSecret        *corev1.SecretKeySelector `json:"usernameSecret,omitempty"`
	PasswordSecret        *corev1.SecretKeySelector `json:"passwordSecret,omitempty"`
	SSHPrivateKeySecret   *corev1.SecretKeySelector `json:"sshPrivateKeySecret,omitempty"`
	InsecureIgnoreHostKey bool                      `json:"insecureIgnoreHostKey,omitempty"`
	InsecureSkipTLS       bool                      `json:"insecureSkipTLS,omitempty"`
}

// HTTPArtifact is the body at a URL.
type HTTPArtifact struct {
	URL               string       `json:"url"`
	Headers           []HTTPHeader `json:"headers,omitempty"`
	Auth              *HTTPAuth    `json:"auth,omitempty"`
	SaveStreamViaFile bool         `json:"saveStreamViaFile,omitempty"`
}

// HTTPAuth holds the credentials for an HTTP artifact.
type HTTPAuth struct {
	BasicAuth  BasicAuth      `json:"basicAuth,omitzero"`
	ClientCert ClientCertAuth `json:"clientCert,omitzero"`
	OAuth2     OAuth2Auth     `json:"oauth2,omitzero"`
}

// BasicAuth is a user name and password.
type BasicAuth struct {
	UsernameSecret *corev1.SecretKeySelector `json:"usernameSecret,omitempty"`
	PasswordSecret *corev1.SecretKeySelector `json:"passwordSecret,omitempty"`
}

// ClientCertAuth is a TLS client certificate.
type ClientCertAuth struct {
	ClientCertSecret *corev1.SecretKeySelector `json:"clientCertSecret,omitempty"`
	ClientKeySecret  *corev1.SecretKeySelector `json:"clientKeySecret,omitempty"`
}

// OAuth2Auth is an OAuth 2 client-credentials grant.
type OAuth2Auth struct {
	ClientIDSecret     *corev1.SecretKeySelector `json:"clientIDSecret,omitempty"`
	ClientSecretSecret *corev1.SecretKeySelector `json:"clientSecretSecret,omitempty"`
	TokenURLSecret     *corev1.SecretKeySelector `json:"tokenURLSecret,omitempty"`
	Scopes             []string                  `json:"scopes,omitempty"`
	EndpointParams     []KeyValue                `json:"endpointParams,omitempty"`
}

// KeyValue is one entry of an ordered map.
type KeyValue struct {
	Key   string `json:"key"`
	Value string `json:"value,omitempty"`
}

// ArtifactoryArtifact is a file in Artifactory. Its key is the URL's path.
type ArtifactoryArtifact struct {
	URL string `json:"url"`

	BasicAuth `json:",inline"`
}

// RawArtifact is a file whose content is in the workflow.
type RawArtifact struct {
	Data string `json:"data"`
}

// PluginArtifact is kept by a named driver.
type PluginArtifact struct {
	Name                     string `json:"name,omitempty"`
	Key                      string `json:"key"`
	Configuration            string `json:"configuration,omitempty"`
	ConnectionTimeoutSeconds int32  `json:"connectionTimeoutSeconds,omitempty"`
}

// FindArtifact returns the artifact of that name, or nil.
func FindArtifact(artifacts []Artifact, name string) *Artifact {
	for i := range artifacts {
		if artifacts[i].Name == name {
			return &artifacts[i]
		}
	}
	return nil
}
