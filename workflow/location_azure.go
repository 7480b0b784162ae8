package workflow

import corev1 "k8s.io/api/core/v1"

// AzureContainer is a container in Azure Blob Storage.
type AzureContainer struct {
	// Endpoint is the URL of the storage account.
	Endpoint  string `json:"endpoint"`
	Container string `json:"container"`
	// AccountKeySecret holds the account's shared key, or a SAS token.
	AccountKeySecret *corev1.SecretKeySelector `json:"accountKeySecret,omitempty"`
	// UseSDKCreds uses the pod's identity, even if there is a key.
	UseSDKCreds bool `json:"useSDKCreds,omitempty"`
}

// AzureArtifact is a blob. Its key is the blob's name.
type AzureArtifact struct {
	AzureContainer `json:",inline"`

	Blob string `json:"blob"`
}

// AzureRepository is a container, and the prefix of a step's keys in it.
type AzureRepository struct {
	AzureContainer `json:",inline"`

	BlobNameFormat string `json:"blobNameFormat,omitempty"`
}

func (c AzureContainer) withKey(key string) ArtifactLocation {
	return ArtifactLocation{Azure: &AzureArtifact{AzureContainer: c, Blob: key}}
}

func (a *AzureArtifact) address() string                 { return a.Blob }
func (a *AzureArtifact) blank() bool                     { return a.Blob == "" }
func (a *AzureArtifact) withoutBucket() ArtifactLocation { return AzureContainer{}.withKey(a.Blob) }

// As in Argo, a container without an endpoint is ignored, and so is an endpoint without a container.
func (a *AzureArtifact) keyOnly() bool { return a.Endpoint == "" || a.Container == "" }

func (a *AzureArtifact) check(c LocationChecker) {
	if a.keyOnly() {
		return
	}
	c.URL("endpoint", a.Endpoint)
	if a.AccountKeySecret == nil && !a.UseSDKCreds {
		c.Risk("needs accountKeySecret, or useSDKCreds for the pod's identity")
	}
}

func (a *AzureArtifact) secrets() []*corev1.SecretKeySelector {
	if a.UseSDKCreds {
		return nil
	}
	return []*corev1.SecretKeySelector{a.AccountKeySecret}
}

func (r *AzureRepository) keyFormat() string               { return r.BlobNameFormat }
func (r *AzureRepository) root() (ArtifactLocation, error) { return r.withKey(""), nil }
