package engine

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"strings"

	"github.com/tiphys-io/tiphys/internal/lazymap"
	storeapi "github.com/tiphys-io/tiphys/internal/store/api"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

// An artifact travels between templates as a variable whose value is its JSON.

func artifactValue(artifacts []workflow.Artifact, name string) (string, tmpl.State) {
	if artifact := workflow.FindArtifact(artifacts, name); artifact != nil && artifact.Kind() != "" {
		return marshal(artifact), tmpl.Present
	}
	return "", tmpl.Absent
}

func artifactNames(artifacts []workflow.Artifact) []string {
	names := make([]string, len(artifacts))
	for i := range artifacts {
		names[i] = artifacts[i].Name
	}
	return names
}

// source returns the location and the packing of the artifact that written stands for.
func (p *pass) source(written *workflow.Artifact, scope tmpl.Scope) (*workflow.Artifact, error) {
	own, err := tmpl.ExpandAll(&workflow.Artifact{SubPath: written.SubPath, ArtifactLocation: written.ArtifactLocation}, scope)
	if err != nil {
		return nil, err
	}
	found := workflow.Artifact{ArtifactLocation: own.ArtifactLocation}
	if written.From != "" || written.FromExpression != "" {
		text, err := p.valueFrom(&workflow.ValueFrom{Parameter: written.From, Expression: written.FromExpression}, scope)
		if err != nil {
			return nil, err
		}
		if found = (workflow.Artifact{}); json.Unmarshal([]byte(text), &found) != nil {
			return nil, fmt.Errorf("%s is not an artifact", cmp.Or(written.FromExpression, written.From))
		}
	}
	if found.Blank() {
		return nil, fmt.Errorf("%w: it has no location", errNoValue)
	}
	location, err := p.pinPackage(found.ArtifactLocation)
	if err == nil && own.SubPath != "" {
		location, err = location.Within(own.SubPath)
	}
	return &workflow.Artifact{ArtifactLocation: location, Archive: cmp.Or(written.Archive, found.Archive)}, err
}

// bindArtifacts gives each input artifact its location. An optional one may be left without.
func (p *pass) bindArtifacts(s *templateScope, arguments []workflow.Artifact, caller tmpl.Scope) error {
	for _, declared := range s.template.Inputs.Artifacts {
		input := workflow.Artifact{Name: declared.Name, Optional: declared.Optional, Mode: declared.Mode, RecurseMode: declared.RecurseMode}
		var source *workflow.Artifact
		err := fmt.Errorf("%w: no argument was given", errNoValue)
		if argument := workflow.FindArtifact(arguments, declared.Name); argument != nil {
			source, err = p.source(argument, caller)
			input.Optional = input.Optional || argument.Optional
		}
		if hasOwn := declared.Kind() != "" || declared.From != "" || declared.FromExpression != ""; err != nil && hasOwn && p.defaultApplies(err) {
			source, err = p.source(&declared, s)
		}
		if err == nil {
			input.ArtifactLocation, input.Archive = source.ArtifactLocation, cmp.Or(declared.Archive, source.Archive)
		}
		if err == nil || input.Optional && p.defaultApplies(err) {
			input.Path, err = tmpl.Expand(declared.Path, s)
		}
		if err == nil {
			err = checkPath(declared.Path, input.Path)
		}
		if err != nil {
			return fmt.Errorf("inputs.artifacts.%s: %w", declared.Name, err)
		}
		s.inputs.Artifacts = append(s.inputs.Artifacts, input)
	}
	return nil
}

// passOn computes the output artifacts of a template that has no pod.
func (p *pass) passOn(declared []workflow.Artifact, scope tmpl.Scope) ([]workflow.Artifact, error) {
	var outputs []workflow.Artifact
	for i := range declared {
		output, err := p.source(&declared[i], scope)
		if err == nil {
			output.Name, output.GlobalName = expandLeniently(declared[i].Name, scope), expandLeniently(declared[i].GlobalName, scope)
			err = checkOutputName(output.Name, outputs)
		}
		switch {
		case err == nil:
			outputs = append(outputs, *output)
		case !declared[i].Optional || !p.defaultApplies(err):
			return nil, fmt.Errorf("outputs.artifacts.%s: %w", declared[i].Name, err)
		}
	}
	return outputs, nil
}

// pins are the versions that `latest` stands for. The UID keeps them from applying to a resubmitted copy.
type pins struct {
	UID      string            `json:"uid"`
	Versions map[string]string `json:"versions"`
}

// pinPackage replaces `latest` by the version that was the newest when the workflow first used the package.
func (p *pass) pinPackage(location workflow.ArtifactLocation) (workflow.ArtifactLocation, error) {
	if location.Plugin == nil || p.rehearsing() {
		return location, nil
	}
	if isPackage, err := location.Plugin.IsPackage(); err != nil || !isPackage {
		return location, err
	}
	ref, subPath, _ := strings.Cut(location.Key(), "/")
	name, version, versioned := strings.Cut(ref, "@")
	if versioned && version != storeapi.Latest {
		return location, nil
	}
	var pinned pins
	if json.Unmarshal([]byte(p.wf.Annotations[workflow.AnnotationPackages]), &pinned) != nil || pinned.UID != string(p.wf.UID) {
		pinned = pins{UID: string(p.wf.UID)}
	}
	if pinned.Versions[name] == "" {
		switch fact, known := p.in.Facts.Packages[name]; {
		case !known:
			return location, ask(p, &p.needs.Packages, name)
		case fact.Err != nil:
			return location, fmt.Errorf("package %q: %w", name, fact.Err)
		case fact.Version == "":
			return location, fmt.Errorf("%w: there is no package %q in namespace %q", errNoValue, name, p.wf.Namespace)
		default:
			lazymap.Set(&pinned.Versions, name, fact.Version)
			p.setAnnotation(workflow.AnnotationPackages, marshal(pinned))
		}
	}
	return location.WithKey(path.Join(name+"@"+pinned.Versions[name], subPath)), nil
}

// pinRepository settles, once, where the workflow's artifacts go.
func (p *pass) pinRepository() error {
	if p.wf.Status.ArtifactRepositoryRef != nil {
		return nil
	}
	fact := p.in.Facts.Repository
	if fact == nil {
		p.needs.Repository = cmp.Or(p.wf.Spec.ArtifactRepositoryRef, &workflow.ArtifactRepositoryRef{})
		if ref, err := tmpl.ExpandAll(p.needs.Repository, p.globals); err == nil {
			p.needs.Repository = ref
		}
		return errBlocked
	}
	if fact.Err != nil {
		return errors.New("the artifact repository cannot be used: " + fact.Err.Error())
	}
	if p.wf.Status.ArtifactRepositoryRef = fact.Status; fact.Status != nil {
		p.changed(Advanced)
	}
	return nil
}
