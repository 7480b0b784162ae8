package workflow

import (
	"cmp"
	"errors"
)

const defaultKeyFormat = "{{workflow.name}}/{{pod.name}}"

// RepositoryStatus is the artifact repository that a workflow uses for its whole run, and where it was found.
type RepositoryStatus struct {
	ArtifactRepositoryRef `json:",inline"`

	Namespace string `json:"namespace,omitempty"`
	// Default says that it is the controller's.
	Default    bool        `json:"default,omitempty"`
	Repository *Repository `json:"artifactRepository,omitempty"`
}

// ArtifactRepositoryRef names the ConfigMap key that describes a repository.
type ArtifactRepositoryRef struct {
	ConfigMap string `json:"configMap,omitempty"`
	Key       string `json:"key,omitempty"`
}

// A repositoryPlace is the field of a Repository that is set.
type repositoryPlace interface {
	root() (ArtifactLocation, error)
	// keyFormat is "" for the default.
	keyFormat() string
}

// Located reports whether the repository, which may be nil, sets a location of any kind.
func (r *Repository) Located() bool { return r.place() != nil }

// Location returns the repository, which may be nil, as a location. Its key is empty, or the folder that all others are in.
func (r *Repository) Location() (ArtifactLocation, error) {
	if !r.Located() {
		return ArtifactLocation{}, errors.New("no artifact repository is configured: " +
			"install manifests/overlays/store, or set artifactRepository in the config map")
	}
	return r.place().root()
}

// KeyFormat returns the prefix of a step's keys, which holds tags. The repository may be nil.
func (r *Repository) KeyFormat() string {
	if !r.Located() {
		return defaultKeyFormat
	}
	return cmp.Or(r.place().keyFormat(), defaultKeyFormat)
}

// Locate completes the location of a node's output, if it has only a key.
// Argo's executor records one like that even if the template names a bucket of its own.
func (w *Workflow) Locate(node *Node, l *ArtifactLocation) (ArtifactLocation, error) {
	return w.LocateIn(cmp.Or(w.TemplateOf(node), &Template{}).ArchiveLocation, l)
}

// LocateIn completes a location that has only a key: from a template's archiveLocation, which may be nil, or else from the repository.
func (w *Workflow) LocateIn(archive, l *ArtifactLocation) (ArtifactLocation, error) {
	if l.KeyOnly() && archive != nil && archive.Keyed() && !archive.KeyOnly() {
		return archive.WithKey(l.Key()), nil
	}
	return l.In(cmp.Or(w.Status.ArtifactRepositoryRef, &RepositoryStatus{}).Repository)
}
