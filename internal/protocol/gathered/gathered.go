// Package gathered owns the two locations of an artifact that is gathered from a loop.
//
// Between templates it is a reference to the loop, whose size does not depend on the loop's. For a pod or a memoization cache,
// which cannot see the nodes, it is a listing of where each item's artifact is. Each is written as a plugin's location,
// so that Argo's clients keep it when they edit the status. No artifact plugin can have a slash in its name.
package gathered

import (
	"encoding/json"
	"fmt"
	"iter"
	"path"
	"strconv"

	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
	"github.com/tiphys-io/tiphys/workflow"
)

const (
	loopPlugin    = "tiphys.io/loop"
	listingPlugin = "tiphys.io/gathered"

	// maxListing is the bytes of JSON that a listing may unpack to.
	maxListing = 64 << 20
)

// Loop refers to one output artifact of each of a loop's items.
type Loop struct {
	// Name begins the names of the items' nodes.
	Name     string
	Artifact string
}

// Location returns the reference as a location.
func (l Loop) Location() workflow.ArtifactLocation {
	return workflow.ArtifactLocation{Plugin: &workflow.PluginArtifact{Name: loopPlugin, Key: l.Name, Configuration: l.Artifact}}
}

// LoopAt is the inverse of Loop.Location.
func LoopAt(l *workflow.ArtifactLocation) (loop Loop, ok bool) {
	if l.Plugin == nil || l.Plugin.Name != loopPlugin {
		return Loop{}, false
	}
	return Loop{Name: l.Plugin.Key, Artifact: l.Plugin.Configuration}, true
}

// IsListing reports whether Entry.Pack has made a location.
func IsListing(l *workflow.ArtifactLocation) bool {
	return l.Plugin != nil && l.Plugin.Name == listingPlugin
}

// Is reports whether a location is a reference or a listing.
func Is(l *workflow.ArtifactLocation) bool {
	_, isLoop := LoopAt(l)
	return isLoop || IsListing(l)
}

// Entry is one item's artifact or, if it has no location, a directory of entries.
// Those are named by their positions alone, so no listing can lead out of its directory or through a link.
type Entry struct {
	workflow.ArtifactLocation `json:",inline"`

	Archive *workflow.ArchiveStrategy `json:"archive,omitempty"`
	// SubPath is the only part of the artifact to keep, once it is unpacked.
	SubPath string `json:"subPath,omitempty"`
	// Optional is the output's.
	Optional bool `json:"optional,omitempty"`

	// Items has nil for each that has no entry.
	Items []*Entry `json:"items,omitempty"`
}

// IsDirectory reports whether the entry is a loop's.
func (e *Entry) IsDirectory() bool { return e.Kind() == "" }

// Loose reports whether the artifact was stored as it is, with a key for each file.
func (e *Entry) Loose() bool { return e.Archive != nil && e.Archive.None != nil }

// All yields the entry as ".", and those inside it by their paths, each directory before its content.
func (e *Entry) All() iter.Seq2[string, *Entry] {
	return func(yield func(string, *Entry) bool) { e.walk(".", yield) }
}

func (e *Entry) walk(name string, yield func(string, *Entry) bool) bool {
	if !yield(name, e) {
		return false
	}
	for index, item := range e.Items {
		if item != nil && e.IsDirectory() && !item.walk(path.Join(name, strconv.Itoa(index)), yield) {
			return false
		}
	}
	return true
}

// Locations returns those of the artifacts in the entry. The caller may change them.
func (e *Entry) Locations() (locations []*workflow.ArtifactLocation) {
	for _, entry := range e.All() {
		if !entry.IsDirectory() {
			locations = append(locations, &entry.ArtifactLocation)
		}
	}
	return locations
}

// Pack returns the listing of the entry. Its key is only for people to read.
func (e *Entry) Pack() (workflow.ArtifactLocation, error) {
	data, err := json.Marshal(e)
	if err == nil && len(data) > maxListing {
		err = fmt.Errorf("the locations to gather take more than %d MiB", maxListing>>20)
	}
	if err != nil {
		return workflow.ArtifactLocation{}, err
	}
	key := fmt.Sprintf("(%d gathered)", len(e.Locations()))
	listing := &workflow.PluginArtifact{Name: listingPlugin, Key: key, Configuration: execapi.Pack(data)}
	return workflow.ArtifactLocation{Plugin: listing}, nil
}

// Unpack is the inverse of Entry.Pack.
func Unpack(listing *workflow.ArtifactLocation) (*Entry, error) {
	root := &Entry{}
	data, err := execapi.Unpack(listing.Plugin.Configuration, maxListing)
	if err == nil {
		err = json.Unmarshal(data, root)
	}
	if err != nil {
		return nil, fmt.Errorf("read the listing of a gathered artifact: %w", err)
	}
	return root, nil
}

// Sources returns the locations in a listing, and any other location itself. A listing that cannot be read has none.
func Sources(l *workflow.ArtifactLocation) []*workflow.ArtifactLocation {
	if !IsListing(l) {
		return []*workflow.ArtifactLocation{l}
	}
	root, err := Unpack(l)
	if err != nil {
		return nil
	}
	return root.Locations()
}

// Index reads the name of an entry.
func Index(name string) (index int, ok bool) {
	index, err := strconv.Atoi(name)
	return index, err == nil && index >= 0 && strconv.Itoa(index) == name
}
