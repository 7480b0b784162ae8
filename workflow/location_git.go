package workflow

import corev1 "k8s.io/api/core/v1"

// KnownHostsKey is the key, in the Secret of a git artifact's SSH key, that may list trusted hosts.
const KnownHostsKey = "known_hosts"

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

func (a *GitArtifact) address() string { return a.Repo }
func (a *GitArtifact) blank() bool     { return a.Repo == "" }

func (a *GitArtifact) check(c LocationChecker) {
	if a.Repo == "" {
		c.Missing("repo")
	}
}

func (a *GitArtifact) secrets() []*corev1.SecretKeySelector {
	all := []*corev1.SecretKeySelector{a.UsernameSecret, a.PasswordSecret, a.SSHPrivateKeySecret}
	if key := a.SSHPrivateKeySecret; key != nil {
		all = append(all, &corev1.SecretKeySelector{LocalObjectReference: key.LocalObjectReference, Key: KnownHostsKey})
	}
	return all
}
