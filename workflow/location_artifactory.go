package workflow

import (
	"net/url"

	corev1 "k8s.io/api/core/v1"
)

// ArtifactoryArtifact is a file in Artifactory. Its key is the URL's path.
type ArtifactoryArtifact struct {
	URL string `json:"url"`

	BasicAuth `json:",inline"`
}

// ArtifactoryRepository is a folder in Artifactory.
type ArtifactoryRepository struct {
	BasicAuth `json:",inline"`

	RepoURL   string `json:"repoURL,omitempty"`
	KeyFormat string `json:"keyFormat,omitempty"`
}

func (a *ArtifactoryArtifact) address() string { return urlOrEmpty(a.URL).Path }
func (a *ArtifactoryArtifact) blank() bool     { return a.URL == "" }

func (a *ArtifactoryArtifact) check(c LocationChecker) {
	if !a.blank() && !a.keyOnly() {
		c.URL("url", a.URL)
	}
}

func (a *ArtifactoryArtifact) secrets() []*corev1.SecretKeySelector {
	return []*corev1.SecretKeySelector{a.UsernameSecret, a.PasswordSecret}
}

func (a *ArtifactoryArtifact) keyOnly() bool {
	parsed := urlOrEmpty(a.URL)
	return parsed.Host == "" && parsed.Path != ""
}

func (a *ArtifactoryArtifact) withKey(key string) ArtifactLocation {
	other := *a
	if parsed := urlOrEmpty(a.URL); parsed.Path != key { // otherwise the URL keeps its own escapes
		parsed.Path = key
		other.URL = parsed.String()
	}
	return ArtifactLocation{Artifactory: &other}
}

// usesPasswordOf reports whether a, which may be nil, is on the repository's server and has no password of its own.
func (a *ArtifactoryArtifact) usesPasswordOf(repository *Repository) bool {
	if a == nil || a.UsernameSecret != nil || repository == nil || repository.Artifactory == nil {
		return false
	}
	return urlOrEmpty(a.URL).Host == urlOrEmpty(repository.Artifactory.RepoURL).Host
}

func (r *ArtifactoryRepository) keyFormat() string { return r.KeyFormat }

func (r *ArtifactoryRepository) root() (ArtifactLocation, error) {
	return ArtifactLocation{Artifactory: &ArtifactoryArtifact{URL: r.RepoURL, BasicAuth: r.BasicAuth}}, nil
}

func urlOrEmpty(text string) *url.URL {
	if parsed, err := url.Parse(text); err == nil {
		return parsed
	}
	return &url.URL{}
}
