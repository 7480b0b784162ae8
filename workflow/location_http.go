package workflow

import (
	"net/url"

	corev1 "k8s.io/api/core/v1"
)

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

func (a *HTTPArtifact) address() string         { return a.URL }
func (a *HTTPArtifact) blank() bool             { return a.URL == "" }
func (a *HTTPArtifact) check(c LocationChecker) { c.Request(a.URL, a.Headers) }

func (a *HTTPArtifact) join(subPath string) (_ ArtifactLocation, err error) {
	other := *a
	other.URL, err = url.JoinPath(a.URL, subPath)
	return ArtifactLocation{HTTP: &other}, err
}

func (a *HTTPArtifact) secrets() []*corev1.SecretKeySelector {
	var all []*corev1.SecretKeySelector
	for _, header := range a.Headers {
		if header.ValueFrom != nil {
			all = append(all, header.ValueFrom.SecretKeyRef)
		}
	}
	if auth := a.Auth; auth != nil {
		all = append(all, auth.BasicAuth.UsernameSecret, auth.BasicAuth.PasswordSecret,
			auth.ClientCert.ClientCertSecret, auth.ClientCert.ClientKeySecret,
			auth.OAuth2.ClientIDSecret, auth.OAuth2.ClientSecretSecret, auth.OAuth2.TokenURLSecret)
	}
	return all
}
