//go:build linux

package localrun

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/tiphys-io/tiphys/internal/cli/stub"
	"github.com/tiphys-io/tiphys/workflow"
)

// inputsOwner marks the files of inputs in the store.
const inputsOwner = "local-inputs"

// An Input is a local file or directory that stands for an input artifact.
type Input struct {
	flag string
	file *localFile
	// artifact has its name and its place in the store. That depends on the content, so a change to it changes the steps' inputs.
	artifact workflow.Artifact
}

// ReadInputs takes the values of --artifact, each NAME=PATH.
func ReadInputs(flags []string) (inputs []*Input, err error) {
	for _, flag := range flags {
		name, path, _ := strings.Cut(flag, "=")
		input := &Input{flag: "--artifact " + flag, artifact: workflow.Artifact{Name: name}}
		if name == "" || path == "" {
			return nil, fmt.Errorf("%s: want NAME=PATH", input.flag)
		} else if slices.ContainsFunc(inputs, func(other *Input) bool { return other.artifact.Name == name }) {
			return nil, fmt.Errorf("%s: %s is given twice", input.flag, name)
		}
		if input.file, err = readLocal(path); err != nil {
			return nil, fmt.Errorf("%s: %w", input.flag, err)
		}
		inputs = append(inputs, input)
	}
	return inputs, nil
}

// Attach makes the input the workflow's argument of that name. If the workflow can take no such argument,
// it replaces the location of each artifact of that name that a step or a template fetches for itself.
func (in *Input) Attach(l *Library) error {
	in.locate(l)
	name, arguments := in.artifact.Name, &l.Own.Arguments
	known := l.argumentArtifacts()
	if slices.Contains(known, name) {
		others := slices.DeleteFunc(arguments.Artifacts, func(a workflow.Artifact) bool { return a.Name == name })
		arguments.Artifacts = append(others, in.artifact)
		return nil
	}
	found := false
	for _, c := range l.calls {
		lists := [][]workflow.Artifact{c.template.Inputs.Artifacts}
		if c.step != nil {
			lists = append(lists, c.step.Arguments.Artifacts)
		}
		for _, list := range lists {
			for i := range list {
				if a := &list[i]; a.Kind() != "" && a.Name == name {
					a.ArtifactLocation, found = in.artifact.ArtifactLocation, true
				} else if a.Kind() != "" {
					known = append(known, a.Name)
				}
			}
		}
	}
	if slices.Sort(known); !found {
		return fmt.Errorf("%s: the workflow takes no artifact %q from outside%s", in.flag, name, stub.Choices(name, slices.Compact(known)))
	}
	return nil
}

// MissingInput returns an error if the entrypoint needs an artifact that it is not given.
func (l *Library) MissingInput() error {
	entrypoint := findTemplate(l.layers, l.entrypoint())
	for i := 0; entrypoint != nil && i < len(entrypoint.Inputs.Artifacts); i++ {
		a := &entrypoint.Inputs.Artifacts[i]
		given := slices.ContainsFunc(l.layers, func(spec *workflow.Spec) bool {
			return workflow.FindArtifact(spec.Arguments.Artifacts, a.Name) != nil
		})
		if !given && !a.Optional && a.Kind() == "" && a.From+a.FromExpression == "" {
			return fmt.Errorf("template %q takes the artifact %q; pass --artifact %[2]s=PATH", entrypoint.Name, a.Name)
		}
	}
	return nil
}

// locate prefers a package, which says itself how it is packed. But an input's own `archive` outranks that,
// and then only a directory that is stored file by file is sure to arrive as one.
func (in *Input) locate(l *Library) {
	location := &workflow.PluginArtifact{Name: workflow.StoreName, Key: "local-input@" + in.file.digest, Configuration: "kind: package"}
	overrules := func(c call) bool {
		return slices.ContainsFunc(c.template.Inputs.Artifacts, func(a workflow.Artifact) bool {
			return a.Archive != nil && a.Archive.Tar == nil
		})
	}
	if in.file.isDir && slices.ContainsFunc(l.calls, overrules) {
		location.Key, location.Configuration = inputsOwner+"/"+in.file.digest, ""
		in.artifact.Archive = &workflow.ArchiveStrategy{None: &workflow.Empty{}}
	}
	in.artifact.Plugin = location
}

// Upload puts the inputs in the store.
func (s *Store) Upload(ctx context.Context, inputs []*Input) error {
	for _, in := range inputs {
		if err := s.save(ctx, inputsOwner, &in.artifact, in.file); err != nil {
			return fmt.Errorf("%s: %w", in.flag, err)
		}
	}
	return nil
}

// Withdraw undoes Upload.
func (s *Store) Withdraw(ctx context.Context, inputs []*Input) error {
	for _, in := range inputs {
		if err := s.remove(ctx, inputsOwner, in.artifact.Plugin); err != nil {
			return err
		}
	}
	return nil
}
