package workflow

import (
	"encoding/json"
	"fmt"
)

// This file lists the kinds of artifact location. To add one, give it a field and a row here, and a
// file location_KIND.go in which its type implements place. Its driver goes in internal/runtime/artifact.

// ArtifactLocation says where an artifact is kept. The json.RawMessage fields are kinds that Tiphys refuses by name.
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

// Repository is where artifacts go that name no location of their own.
type Repository struct {
	ArchiveLogs *bool                  `json:"archiveLogs,omitempty"`
	S3          *S3Repository          `json:"s3,omitempty"`
	Plugin      *PluginRepository      `json:"plugin,omitempty"`
	Artifactory *ArtifactoryRepository `json:"artifactory,omitempty"`
	HDFS        json.RawMessage        `json:"hdfs,omitempty"`
	OSS         json.RawMessage        `json:"oss,omitempty"`
	GCS         json.RawMessage        `json:"gcs,omitempty"`
	Azure       json.RawMessage        `json:"azure,omitempty"`
}

type locationKind struct {
	// name is the field's name in JSON.
	name string
	// in returns the field, and whether it is set.
	in func(*ArtifactLocation) (place, bool)

	byURL, readOnly, unsupported bool
}

// locationKinds is in order of precedence, which matters only to a location that wrongly sets several.
var locationKinds = []locationKind{
	{name: "s3", in: func(l *ArtifactLocation) (place, bool) { return l.S3, l.S3 != nil }},
	{name: "plugin", in: func(l *ArtifactLocation) (place, bool) { return l.Plugin, l.Plugin != nil }},
	{name: "http", byURL: true, in: func(l *ArtifactLocation) (place, bool) { return l.HTTP, l.HTTP != nil }},
	{name: "artifactory", byURL: true,
		in: func(l *ArtifactLocation) (place, bool) { return l.Artifactory, l.Artifactory != nil }},
	{name: "git", readOnly: true, in: func(l *ArtifactLocation) (place, bool) { return l.Git, l.Git != nil }},
	{name: "raw", readOnly: true, in: func(l *ArtifactLocation) (place, bool) { return l.Raw, l.Raw != nil }},
	{name: "azure", unsupported: true, in: func(l *ArtifactLocation) (place, bool) { return opaque(l.Azure), l.Azure != nil }},
	{name: "gcs", unsupported: true, in: func(l *ArtifactLocation) (place, bool) { return opaque(l.GCS), l.GCS != nil }},
	{name: "hdfs", unsupported: true, in: func(l *ArtifactLocation) (place, bool) { return opaque(l.HDFS), l.HDFS != nil }},
	{name: "oss", unsupported: true, in: func(l *ArtifactLocation) (place, bool) { return opaque(l.OSS), l.OSS != nil }},
}

// LocationKindNames lists the supported kinds, for messages.
const LocationKindNames = "s3, git, http, raw, artifactory and plugin"

// place returns the field that is set, or nil. The repository may be nil.
func (r *Repository) place() repositoryPlace {
	switch {
	case r == nil:
		return nil
	case r.S3 != nil:
		return r.S3
	case r.Artifactory != nil:
		return r.Artifactory
	case r.Plugin != nil:
		return r.Plugin
	case r.HDFS != nil:
		return unsupportedRepository("hdfs")
	case r.OSS != nil:
		return unsupportedRepository("oss")
	case r.GCS != nil:
		return unsupportedRepository("gcs")
	case r.Azure != nil:
		return unsupportedRepository("azure")
	}
	return nil
}

// unsupportedRepository is the name of a kind, and the error of using it.
type unsupportedRepository string

func (r unsupportedRepository) keyFormat() string               { return "" }
func (r unsupportedRepository) root() (ArtifactLocation, error) { return ArtifactLocation{}, r }

func (r unsupportedRepository) Error() string {
	return fmt.Sprintf("an artifact repository of kind %s is not supported: use s3, artifactory or the built-in store",
		string(r))
}
