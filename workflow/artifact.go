package workflow

import "strings"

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

// FindArtifact returns the artifact of that name, or nil.
func FindArtifact(artifacts []Artifact, name string) *Artifact {
	for i := range artifacts {
		if artifacts[i].Name == name {
			return &artifacts[i]
		}
	}
	return nil
}

// LogOf returns the container whose log archiveLogs has saved as this output. Another output may have such a name, but has a path.
func (a *Artifact) LogOf() (container string, isLog bool) {
	container, isLog = strings.CutSuffix(a.Name, "-logs")
	return container, isLog && a.Path == ""
}
