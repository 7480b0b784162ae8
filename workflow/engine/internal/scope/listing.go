package scope

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tiphys-io/tiphys/internal/protocol/gathered"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/graph"
	"github.com/tiphys-io/tiphys/workflow/nodename"
	"github.com/tiphys-io/tiphys/workflow/reason"
)

var errTooManyGathered = fmt.Errorf("a step may gather at most %d artifacts: gather them in batches", workflow.MaxGathered)

// A Lister turns the gathered artifacts of one step into listings, within workflow.MaxGathered.
type Lister struct {
	values *Resolver
	// items counts those that it has looked at, which also ends a circle of references in an edited status.
	items int
}

// Lister returns one for the invocation's inputs.
func (in *Invocation) Lister() *Lister { return &Lister{values: in.values} }

// List returns the entry of any artifact.
func (l *Lister) List(a *workflow.Artifact) (*gathered.Entry, error) {
	entry, err := l.list(a)
	if loop, isLoop := gathered.LoopAt(&a.ArtifactLocation); isLoop && err == nil {
		err = l.values.checkApart(loop, entry)
	}
	return entry, err
}

func (l *Lister) list(a *workflow.Artifact) (*gathered.Entry, error) {
	if gathered.IsListing(&a.ArtifactLocation) {
		entry, err := gathered.Unpack(&a.ArtifactLocation)
		if err != nil {
			return nil, err
		}
		return entry, l.count(len(entry.Locations()))
	}
	reference, isLoop := gathered.LoopAt(&a.ArtifactLocation)
	if !isLoop {
		return &gathered.Entry{ArtifactLocation: a.ArtifactLocation, Archive: a.Archive, Optional: a.Optional}, nil
	}
	loop, err := l.values.endedLoop(reference.Name)
	if err != nil {
		return nil, err
	}
	items := loop.Items()
	if err := l.count(len(items)); err != nil {
		return nil, err
	}
	directory := &gathered.Entry{Items: make([]*gathered.Entry, len(items))}
	for index, item := range items {
		if output := artifactOf(item, reference.Artifact); output != nil {
			if directory.Items[index], err = l.list(output); err != nil {
				return nil, err
			}
		}
	}
	return directory, nil
}

func (l *Lister) count(items int) error {
	if l.items += items; l.items > workflow.MaxGathered {
		return errTooManyGathered
	}
	return nil
}

// artifactOf returns what an item, which may be nil, adds to a gathered artifact, or nil.
func artifactOf(item *workflow.Node, name string) *workflow.Artifact {
	if !gives(item) {
		return nil
	}
	if output := workflow.FindArtifact(item.Outputs.Artifacts, name); output != nil && output.Kind() != "" {
		return output
	}
	return nil
}

// checkApart refuses a loop whose pods have overwritten each other's entries. Items may well pass on the same artifact.
func (r *Resolver) checkApart(loop gathered.Loop, directory *gathered.Entry) error {
	seen, repeated := sets.New[string](), sets.New[string]()
	for _, location := range directory.Locations() {
		if address := location.Address(); seen.Has(address) {
			repeated.Insert(address)
		} else {
			seen.Insert(address)
		}
	}
	if len(repeated) == 0 {
		return nil
	}
	wf := r.Globals.wf
	ids := wf.Nodes.Select(func(node *workflow.Node) bool { return hasSaved(node) && nodename.Repeats(loop.Name, node.Name) })
	slices.SortFunc(ids, func(a, b string) int { return strings.Compare(wf.Nodes.Get(a).Name, wf.Nodes.Get(b).Name) })
	type saving struct {
		node   *workflow.Node
		output *workflow.Artifact
	}
	earlier := map[string]saving{}
	for _, id := range ids {
		node := wf.Nodes.Get(id)
		for i := range node.Outputs.Artifacts {
			output := &node.Outputs.Artifacts[i]
			if !repeated.Has(output.Address()) {
				continue
			}
			if other := earlier[output.Address()]; other.node != nil && reflect.DeepEqual(other.output.ArtifactLocation, output.ArtifactLocation) {
				return fmt.Errorf("%s and %s have saved %q in the same place, so one is lost: put {{pod.name}} in its key",
					nodename.Readable(wf.Name, other.node.Name), nodename.Readable(wf.Name, node.Name), output.Name)
			}
			earlier[output.Address()] = saving{node, output}
		}
	}
	return nil
}

// hasSaved reports whether a node's own pod has succeeded and saved its outputs, in this run or in one that is reused.
func hasSaved(node *workflow.Node) bool {
	return (node.Type == workflow.NodePod || reason.IsReused(node)) && gives(node) && !node.IsCacheHit()
}

// endedLoop finds a loop by its name. That is a task's own node, and a step's items are in its group.
func (r *Resolver) endedLoop(name string) (graph.Loop, error) {
	wf := r.Globals.wf
	group := wf.Nodes.Find(name)
	if around, _ := nodename.Split(wf.Name, name); group == nil && strings.HasSuffix(around, "]") {
		group = wf.Nodes.Find(around)
	}
	if group == nil || !group.Phase.Settled() {
		return graph.Loop{}, fmt.Errorf("it is gathered from %s, which has not ended in this run", name)
	}
	return wf.Nodes.Loop(group.ID, name), nil
}

// partOfGathered follows a subPath, at a cost that does not depend on the length of the loops.
func (r *Resolver) partOfGathered(a *workflow.Artifact, subPath string) (*workflow.Artifact, error) {
	names := slices.DeleteFunc(strings.Split(subPath, "/"), func(name string) bool { return name == "" || name == "." })
	if slices.Contains(names, "..") {
		return nil, errors.New("it leads out of the artifact")
	}
	for ; len(names) > 0; names = names[1:] {
		reference, isLoop := gathered.LoopAt(&a.ArtifactLocation)
		if !isLoop {
			return r.partOfEntry(a, names)
		}
		loop, loopErr := r.endedLoop(reference.Name)
		index, err := entryIndex(names[0])
		if err := cmp.Or(loopErr, err); err != nil {
			return nil, err
		}
		if a = artifactOf(loop.At(index), reference.Artifact); a == nil {
			return nil, errNoEntry(index)
		}
	}
	return a, nil
}

// partOfEntry follows the rest of a subPath, in a listing or in one item's artifact.
func (r *Resolver) partOfEntry(a *workflow.Artifact, names []string) (*workflow.Artifact, error) {
	entry, err := (&Lister{values: r}).List(a)
	if err != nil {
		return nil, err
	}
	for ; len(names) > 0 && entry.IsDirectory(); names = names[1:] {
		index, err := entryIndex(names[0])
		if err != nil {
			return nil, err
		}
		if index >= len(entry.Items) || entry.Items[index] == nil {
			return nil, errNoEntry(index)
		}
		entry = entry.Items[index]
	}
	part := &workflow.Artifact{ArtifactLocation: entry.ArtifactLocation, Archive: entry.Archive}
	switch rest := path.Join(entry.SubPath, path.Join(names...)); {
	case rest == "" && !entry.IsDirectory():
	case entry.Loose():
		part.ArtifactLocation, err = entry.Within(rest)
	default:
		entry.SubPath, part.Archive = rest, nil
		part.ArtifactLocation, err = entry.Pack()
	}
	return part, err
}

func entryIndex(name string) (int, error) {
	index, ok := gathered.Index(name)
	if !ok {
		return 0, fmt.Errorf("the entries of a gathered artifact are named by their items' indexes, and %q is none", name)
	}
	return index, nil
}

func errNoEntry(index int) error {
	return fmt.Errorf("%w: the loop has no item %d that succeeded and saved the artifact", ErrNoValue, index)
}

// WithListings returns outputs, which may be nil, with a listing in place of each reference to a loop.
func (r *Resolver) WithListings(outputs *workflow.Outputs) (*workflow.Outputs, error) {
	if outputs == nil {
		return nil, nil
	}
	listed := *outputs
	listed.Artifacts = slices.Clone(outputs.Artifacts)
	for i := range listed.Artifacts {
		a := &listed.Artifacts[i]
		if _, isLoop := gathered.LoopAt(&a.ArtifactLocation); !isLoop {
			continue
		}
		entry, err := (&Lister{values: r}).List(a)
		if err == nil {
			a.ArtifactLocation, err = entry.Pack()
		}
		if err != nil {
			return nil, err
		}
	}
	return &listed, nil
}
