package workflow

import (
	"encoding/json"
	"fmt"
	"path"
	"reflect"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// A place is the field of an ArtifactLocation that is set. Other packages ask the location, and never switch on its kind.
type place interface {
	// address is the key of a keyedPlace, and otherwise the URL, if any.
	address() string
	blank() bool
	// secrets lists the keys that the driver may read. Entries may be nil.
	secrets() []*corev1.SecretKeySelector
	check(LocationChecker)
}

// A keyedPlace keeps files under keys.
type keyedPlace interface {
	place
	withKey(key string) ArtifactLocation
	keyOnly() bool
}

// A bucketPlace is in an object store. Artifact GC deletes from it in a pod.
type bucketPlace interface {
	keyedPlace
	withoutBucket() ArtifactLocation
}

// A urlPlace has no key, but a path can be appended to its URL.
type urlPlace interface {
	place
	join(subPath string) (ArtifactLocation, error)
}

// opaque is a location of a kind that Tiphys lacks, or the zero value for no location.
type opaque struct {
	kind   string
	fields json.RawMessage
}

func (opaque) address() string                      { return "" }
func (o opaque) blank() bool                        { return o.fields == nil }
func (opaque) secrets() []*corev1.SecretKeySelector { return nil }

func (o opaque) check(c LocationChecker) {
	if len(o.fields) > 0 && string(o.fields) != "null" {
		c.Unsupported(routes[o.kind])
	}
}

// find returns the kind of the location and its field. If none is set, they are the zero kind and a blank place.
func (l *ArtifactLocation) find() (locationKind, place) {
	for _, kind := range locationKinds {
		if p, set := kind.in(l); set {
			return kind, p
		}
	}
	return locationKind{}, opaque{}
}

func (l *ArtifactLocation) kind() locationKind {
	kind, _ := l.find()
	return kind
}

func (l *ArtifactLocation) place() place {
	_, p := l.find()
	return p
}

// Kind returns the name of the field that is set, such as "s3", or "" if none is.
func (l *ArtifactLocation) Kind() string { return l.kind().name }

// ReadOnly reports whether the kind is for inputs only.
func (l *ArtifactLocation) ReadOnly() bool { return l.kind().readOnly }

// ByURL reports whether the location is a file at a URL. It may have a key too.
func (l *ArtifactLocation) ByURL() bool { return l.kind().byURL }

// PlainURL reports whether the location is a file at a URL, and of a kind that has no keys.
func (l *ArtifactLocation) PlainURL() bool { return l.ByURL() && !l.Keyed() }

// Listable reports whether the location is of a kind whose keys can be listed.
func (l *ArtifactLocation) Listable() bool { return l.Keyed() && !l.ByURL() }

// Keyed reports whether the location is of a kind that keeps files under keys.
func (l *ArtifactLocation) Keyed() bool {
	_, keyed := l.place().(keyedPlace)
	return keyed
}

// Blank reports whether the location names nothing to read, as when a tag for its URL or key is empty.
func (l *ArtifactLocation) Blank() bool { return l.place().blank() }

// Address returns the key or else the URL, which may hold a password. It is "" for kinds that have neither.
func (l *ArtifactLocation) Address() string { return l.place().address() }

// Secrets lists the Secret keys that the location's driver may read. Entries may be nil.
func (l *ArtifactLocation) Secrets() []*corev1.SecretKeySelector { return l.place().secrets() }

// Key returns "" for a location that is not Keyed.
func (l *ArtifactLocation) Key() string {
	if p, keyed := l.place().(keyedPlace); keyed {
		return p.address()
	}
	return ""
}

// KeyOnly reports whether the location leaves all but its key to the repository.
func (l *ArtifactLocation) KeyOnly() bool {
	p, keyed := l.place().(keyedPlace)
	return keyed && p.keyOnly()
}

// WithKey returns another key in the same bucket or store. A location that is not Keyed is returned as it is.
func (l *ArtifactLocation) WithKey(key string) ArtifactLocation {
	p, keyed := l.place().(keyedPlace)
	if !keyed {
		return *l
	}
	other := p.withKey(key)
	other.ArchiveLogs = l.ArchiveLogs
	return other
}

// Within returns the location of a file or directory inside this one.
func (l *ArtifactLocation) Within(subPath string) (ArtifactLocation, error) {
	if strings.Contains("/"+subPath+"/", "/../") {
		return *l, fmt.Errorf("subPath %q leads out of the artifact", subPath)
	}
	if p, isURL := l.place().(urlPlace); isURL {
		other, err := p.join(subPath)
		other.ArchiveLogs = l.ArchiveLogs
		return other, err
	}
	if l.Key() == "" {
		return *l, fmt.Errorf("subPath: a %s artifact has no key to add it to", l.Kind())
	}
	return l.WithKey(path.Join(l.Key(), subPath)), nil
}

// In completes a key-only location from the repository, which may be nil.
func (l *ArtifactLocation) In(repository *Repository) (ArtifactLocation, error) {
	if !l.KeyOnly() && !l.Artifactory.usesPasswordOf(repository) {
		return *l, nil
	}
	root, err := repository.Location()
	return root.WithKey(l.Key()), err
}

// RelativeTo undoes In: of a location in the repository's bucket it keeps only the key. The repository may be nil.
func (l *ArtifactLocation) RelativeTo(repository *Repository) ArtifactLocation {
	p, inBucket := l.place().(bucketPlace)
	root, err := repository.Location()
	if inBucket && err == nil && reflect.DeepEqual(l.WithKey(""), root) {
		return p.withoutBucket()
	}
	return *l
}

// IgnoredBucket returns a warning if l names a bucket that was replaced by the one in used, and otherwise "".
func (l *ArtifactLocation) IgnoredBucket(used *ArtifactLocation) string {
	var noun, named, actual string
	switch {
	case l.S3 != nil && used.S3 != nil:
		noun, named, actual = "bucket", l.S3.Bucket, used.S3.Bucket
	case l.Azure != nil && used.Azure != nil:
		noun, named, actual = "container", l.Azure.Container, used.Azure.Container
	}
	if named == "" || named == actual {
		return ""
	}
	return fmt.Sprintf("an artifact names the %[1]s %[2]q but no endpoint, so it is in the repository's %[1]s %[3]q: "+
		"add %[4]s.endpoint and credentials to use another", noun, named, actual, l.Kind())
}

// Collector says who deletes an artifact in artifact GC.
type Collector int

const (
	// CollectorNone is for packages, and for kinds that cannot delete.
	CollectorNone Collector = iota
	// CollectorPod is for buckets, whose credentials the controller does not read.
	CollectorPod
	// CollectorStore is for plain files in the built-in store.
	CollectorStore
	// CollectorUnsupported is for kinds that Tiphys lacks.
	CollectorUnsupported
)

// Collector returns who deletes an artifact at this location.
func (l *ArtifactLocation) Collector() Collector {
	kind, p := l.find()
	if kind.unsupported {
		return CollectorUnsupported
	}
	switch p := p.(type) {
	case bucketPlace:
		return CollectorPod
	case interface{ collector() Collector }:
		return p.collector()
	}
	return CollectorNone
}

// LocationChecker is the validator, as one field of a location sees it.
//
// +kubebuilder:object:generate=false
type LocationChecker interface {
	// Missing reports a required field that is empty.
	Missing(field string)
	// Risk reports what fails a step that uses the location as it is written.
	Risk(message string)
	// Unsupported refuses the kind, and tells what to use in its place.
	Unsupported(route string)
	// URL checks a field that holds one.
	URL(field, url string)
	// Request checks the fields url and headers.
	Request(url string, headers []HTTPHeader)
	// Plugin checks a reference to the built-in store.
	Plugin(*PluginArtifact)
}

// Check has each field that is set check itself, with the checker that is returned for its name.
func (l *ArtifactLocation) Check(checkerFor func(field string) LocationChecker) {
	for _, kind := range locationKinds {
		if p, set := kind.in(l); set {
			p.check(checkerFor(kind.name))
		}
	}
}

// Ambiguous reports whether more than one supported kind is set.
func (l *ArtifactLocation) Ambiguous() bool {
	count := 0
	for _, kind := range locationKinds {
		if _, set := kind.in(l); set && !kind.unsupported {
			count++
		}
	}
	return count > 1
}
