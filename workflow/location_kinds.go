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
	GCS         *GCSArtifact         `json:"gcs,omitempty"`
	Azure       *AzureArtifact       `json:"azure,omitempty"`
	HDFS        json.RawMessage      `json:"hdfs,omitempty"`
	OSS         json.RawMessage      `json:"oss,omitempty"`
}

// Repository is where artifacts go that name no location of their own.
type Repository struct {
	ArchiveLogs *bool                  `json:"archiveLogs,omitempty"`
	S3          *S3Repository          `json:"s3,omitempty"`
	Plugin      *PluginRepository      `json:"plugin,omitempty"`
	Artifactory *ArtifactoryRepository `json:"artifactory,omitempty"`
	GCS         *GCSRepository         `json:"gcs,omitempty"`
	Azure       *AzureRepository       `json:"azure,omitempty"`
	HDFS        json.RawMessage        `json:"hdfs,omitempty"`
	OSS         json.RawMessage        `json:"oss,omitempty"`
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
	{name: "gcs", in: func(l *ArtifactLocation) (place, bool) { return l.GCS, l.GCS != nil }},
	{name: "azure", in: func(l *ArtifactLocation) (place, bool) { return l.Azure, l.Azure != nil }},
	{name: "plugin", in: func(l *ArtifactLocation) (place, bool) { return l.Plugin, l.Plugin != nil }},
	{name: "http", byURL: true, in: func(l *ArtifactLocation) (place, bool) { return l.HTTP, l.HTTP != nil }},
	{name: "artifactory", byURL: true,
		in: func(l *ArtifactLocation) (place, bool) { return l.Artifactory, l.Artifactory != nil }},
	{name: "git", readOnly: true, in: func(l *ArtifactLocation) (place, bool) { return l.Git, l.Git != nil }},
	{name: "raw", readOnly: true, in: func(l *ArtifactLocation) (place, bool) { return l.Raw, l.Raw != nil }},
	{name: "hdfs", unsupported: true, in: func(l *ArtifactLocation) (place, bool) { return opaque{"hdfs", l.HDFS}, l.HDFS != nil }},
	{name: "oss", unsupported: true, in: func(l *ArtifactLocation) (place, bool) { return opaque{"oss", l.OSS}, l.OSS != nil }},
}

// LocationKindNames lists the supported kinds, for messages.
const LocationKindNames = "s3, gcs, azure, git, http, raw, artifactory and plugin"

// routes tell what to use in place of the kinds that Tiphys lacks.
var routes = map[string]string{
	"hdfs": "use an artifact plugin, or for single files http with a WebHDFS URL",
	"oss":  "use s3 with the bucket's S3-compatible endpoint and addressingStyle: virtual-hosted, or an artifact plugin",
}

// place returns the field that is set, or nil. The repository may be nil.
// A chart's values can set several, so the order is Argo's.
func (r *Repository) place() repositoryPlace {
	switch {
	case r == nil:
		return nil
	case r.Artifactory != nil:
		return r.Artifactory
	case r.Azure != nil:
		return r.Azure
	case r.GCS != nil:
		return r.GCS
	case r.HDFS != nil:
		return unsupportedRepository("hdfs")
	case r.OSS != nil:
		return unsupportedRepository("oss")
	case r.Plugin != nil:
		return r.Plugin
	case r.S3 != nil:
		return r.S3
	}
	return nil
}

// unsupportedRepository is the name of a kind, and the error of using it.
type unsupportedRepository string

func (r unsupportedRepository) keyFormat() string               { return "" }
func (r unsupportedRepository) root() (ArtifactLocation, error) { return ArtifactLocation{}, r }

func (r unsupportedRepository) Error() string {
	return fmt.Sprintf("an artifact repository of kind %s is not supported: %s", string(r), routes[string(r)])
}
