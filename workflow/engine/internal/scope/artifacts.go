package scope

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/tiphys-io/tiphys/internal/protocol/gathered"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

func hasSource(a *workflow.Artifact) bool {
	return a.From != "" || a.FromExpression != "" || a.Kind() != ""
}

// artifact returns the location and the packing of the artifact that written stands for.
// An artifact travels between templates as a variable whose value is its JSON.
func (r *Resolver) artifact(written *workflow.Artifact, scope tmpl.Scope) (*workflow.Artifact, error) {
	own, err := tmpl.ExpandAll(&workflow.Artifact{SubPath: written.SubPath, ArtifactLocation: written.ArtifactLocation}, scope)
	if err != nil {
		return nil, err
	}
	found := workflow.Artifact{ArtifactLocation: own.ArtifactLocation}
	if written.From != "" || written.FromExpression != "" {
		text, err := r.valueFrom(&workflow.ValueFrom{Parameter: written.From, Expression: written.FromExpression}, scope)
		if err != nil {
			return nil, err
		}
		found = workflow.Artifact{}
		if err := json.Unmarshal([]byte(text), &found); err != nil {
			return nil, fmt.Errorf("%s is not an artifact", cmp.Or(written.FromExpression, written.From))
		}
	}
	if found.Blank() {
		return nil, fmt.Errorf("%w: it has no location", ErrNoValue)
	}
	if own.SubPath != "" && gathered.Is(&found.ArtifactLocation) {
		part, err := r.partOfGathered(&found, own.SubPath)
		if err != nil {
			return nil, fmt.Errorf("subPath %q: %w", own.SubPath, err)
		}
		return &workflow.Artifact{ArtifactLocation: part.ArtifactLocation, Archive: cmp.Or(written.Archive, part.Archive)}, nil
	}
	location, err := r.sources.PinPackage(found.ArtifactLocation)
	if err == nil && own.SubPath != "" {
		location, err = location.Within(own.SubPath)
	}
	return &workflow.Artifact{ArtifactLocation: location, Archive: cmp.Or(written.Archive, found.Archive)}, err
}

func (r *Resolver) outputArtifacts(declared []workflow.Artifact, scope tmpl.Scope) ([]workflow.Artifact, error) {
	var outputs []workflow.Artifact
	for i := range declared {
		written := &declared[i]
		if !hasSource(written) { // as under Argo
			continue
		}
		output, err := r.artifact(written, scope)
		if err == nil {
			output.Name = tmpl.ExpandOrKeep(written.Name, scope)
			output.GlobalName = tmpl.ExpandOrKeep(written.GlobalName, scope)
			err = CheckOutputName(output.Name, outputs)
		}
		switch {
		case err == nil:
			outputs = append(outputs, *output)
		case !written.Optional || !r.defaultApplies(err):
			return nil, fmt.Errorf("outputs.artifacts.%s: %w", written.Name, err)
		}
	}
	return outputs, nil
}

// CheckOutputName checks an artifact's name whose tags are filled in. It becomes part of a key.
func CheckOutputName(name string, earlier []workflow.Artifact) error {
	switch {
	case name == "":
		return errors.New("its name is empty once its tags are filled in")
	case strings.Contains(name, "/"):
		return fmt.Errorf("its name becomes %q, and may not hold a '/'", name)
	case workflow.FindArtifact(earlier, name) != nil:
		return fmt.Errorf("its name becomes %q, which another output has", name)
	}
	return nil
}

// CheckPath keeps a parameter from leading an artifact's path out of the directory that the template names.
func CheckPath(written, expanded string) error {
	climbs := func(text string) bool { return slices.Contains(strings.Split(text, "/"), "..") }
	if climbs(written) || !climbs(expanded) {
		return nil
	}
	fixed, _, _ := strings.Cut(written, "{{")
	dir, _ := path.Split(fixed)
	if dir == "" || strings.HasPrefix(path.Clean(expanded), strings.TrimSuffix(path.Clean(dir), "/")+"/") {
		return nil
	}
	return fmt.Errorf("its path becomes %q, in which '..' leads out of the directory of %q", expanded, written)
}
