package workflow

import corev1 "k8s.io/api/core/v1"

// RawArtifact is a file whose content is in the workflow.
type RawArtifact struct {
	Data string `json:"data"`
}

func (*RawArtifact) address() string                      { return "" }
func (*RawArtifact) blank() bool                          { return false }
func (*RawArtifact) check(LocationChecker)                {}
func (*RawArtifact) secrets() []*corev1.SecretKeySelector { return nil }
