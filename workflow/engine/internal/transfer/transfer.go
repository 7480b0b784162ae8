// Package transfer works out what a step's pod loads and saves, and where.
package transfer

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/internal/base/lazymap"
	"github.com/tiphys-io/tiphys/internal/protocol/gathered"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/scope"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

// Planner locates the artifacts of one step.
type Planner struct {
	// Warning tells of the first bucket that was named without an endpoint, and that the repository's has replaced.
	Warning string

	spec *workflow.Spec
	// repository is nil if the workflow has none.
	repository *workflow.Repository
	step       *scope.Invocation
}

// For returns the planner of a step.
func For(wf *workflow.Workflow, step *scope.Invocation) *Planner {
	p := &Planner{spec: &wf.Spec, step: step}
	if status := wf.Status.ArtifactRepositoryRef; status != nil {
		p.repository = status.Repository
	}
	return p
}

// Inputs locates the input artifacts. An optional one that has no source is left out.
func (p *Planner) Inputs() (inputs []workflow.Artifact, err error) {
	lister := p.step.Lister()
	for _, input := range p.step.Inputs.Artifacts {
		if input.Kind() == "" {
			continue
		}
		written := input.ArtifactLocation
		declared := workflow.FindArtifact(p.step.Template.Inputs.Artifacts, input.Name)
		switch {
		case gathered.Is(&written):
			input.ArtifactLocation, err = p.list(lister, &input)
		case declared != nil && declared.KeyOnly():
			input.ArtifactLocation, err = p.locate(written, input.Name)
		default: // a key that another step recorded is the repository's
			input.ArtifactLocation, err = input.In(p.repository)
		}
		if err != nil {
			return inputs, fmt.Errorf("inputs.artifacts.%s: %w", input.Name, err)
		}
		p.Warning = cmp.Or(p.Warning, written.IgnoredBucket(&input.ArtifactLocation))
		inputs = append(inputs, input)
	}
	return inputs, nil
}

// list returns the listing of a gathered input, with each location complete.
func (p *Planner) list(lister *scope.Lister, input *workflow.Artifact) (workflow.ArtifactLocation, error) {
	root, err := lister.List(input)
	if err != nil {
		return workflow.ArtifactLocation{}, err
	}
	for _, location := range root.Locations() {
		if *location, err = location.In(p.repository); err != nil {
			return workflow.ArtifactLocation{}, err
		}
	}
	return root.Pack()
}

// Outputs locates the output artifacts, and the logs to archive by their containers' names.
func (p *Planner) Outputs() (outputs []workflow.Artifact, logs map[string]workflow.Artifact, err error) {
	for _, declared := range p.step.Template.Outputs.Artifacts {
		output, err := tmpl.ExpandAll(&declared, p.step)
		if err == nil {
			err = cmp.Or(scope.CheckOutputName(output.Name, outputs), scope.CheckPath(declared.Path, output.Path))
		}
		if err != nil {
			return nil, nil, fmt.Errorf("outputs.artifacts.%s: %w", declared.Name, err)
		}
		outputs = append(outputs, *output)
	}
	var logged []string
	if p.archivesLogs() {
		logged = MainContainers(p.step)
	}
	for i, file := range fileNames(outputs, logged) {
		location, err := p.locate(outputs[i].ArtifactLocation, file)
		if err != nil {
			return nil, nil, fmt.Errorf("outputs.artifacts.%s: %w", outputs[i].Name, err)
		}
		p.Warning = cmp.Or(p.Warning, outputs[i].IgnoredBucket(&location))
		outputs[i].ArtifactLocation = location
	}
	for _, container := range logged {
		location, err := p.locate(workflow.ArtifactLocation{}, container+".log")
		if err != nil {
			return nil, nil, fmt.Errorf("archiveLogs: %w", err)
		}
		lazymap.Set(&logs, container, workflow.Artifact{Name: container + "-logs", ArtifactLocation: location})
	}
	return outputs, logs, nil
}

// MainContainers names the containers that do a step's work.
func MainContainers(step *scope.Invocation) []string {
	if step.Template.ContainerSet == nil {
		return []string{workflow.MainContainer}
	}
	var names []string
	for _, container := range step.Template.ContainerSet.Containers {
		names = append(names, tmpl.ExpandOrKeep(container.Name, step))
	}
	return names
}

// archivesLogs lets a repository insist. Otherwise the template outranks the workflow.
func (p *Planner) archivesLogs() bool {
	switch location := p.step.Template.ArchiveLocation; {
	case p.step.Template.Kind().Node != workflow.NodePod:
		return false
	case p.repository != nil && ptr.Deref(p.repository.ArchiveLogs, false):
		return true
	case location != nil && location.ArchiveLogs != nil:
		return *location.ArchiveLogs
	}
	return ptr.Deref(p.spec.ArchiveLogs, false)
}

func (p *Planner) archiveLocation() *workflow.ArtifactLocation {
	return cmp.Or(p.step.Template.ArchiveLocation, &workflow.ArtifactLocation{})
}

// locate completes a location from the template's archiveLocation, then from the repository.
// file is the name that it gets if it has no key.
func (p *Planner) locate(location workflow.ArtifactLocation, file string) (workflow.ArtifactLocation, error) {
	if location.Kind() != "" && !location.Keyed() {
		return location, nil
	}
	if location.ByURL() && !location.KeyOnly() { // its URL is whole, even with no path
		return location.In(p.repository)
	}
	folder, err := tmpl.ExpandAll(p.archiveLocation(), p.step)
	if err != nil {
		return location, fmt.Errorf("archiveLocation: %w", err)
	}
	key := location.Key()
	if location.Kind() == "" || location.KeyOnly() && folder.Keyed() {
		location = *folder
		location.ArchiveLogs = nil
	}
	switch {
	case location.PlainURL():
		return location.Within(file)
	case location.Kind() == "":
		location, err = p.repository.Location()
	default:
		location, err = location.In(p.repository)
	}
	if err != nil || key != "" {
		return location.WithKey(key), err
	}
	if folder.Key() != "" {
		return location.WithKey(path.Join(folder.Key(), file)), nil
	}
	prefix, err := tmpl.Expand(p.repository.KeyFormat(), p.step)
	if err != nil {
		return location, fmt.Errorf("the repository's keyFormat: %w", err)
	}
	return location.WithKey(path.Join(location.Key(), prefix, file)), nil // an Artifactory repository has a key of its own
}

// Saved returns, as a node records them, the outputs and logs for which saved says yes.
// A key that saved returns is the one that the pod was given, which a tag may not yield twice.
func (p *Planner) Saved(saved func(*workflow.Artifact) (key string, ok bool)) ([]workflow.Artifact, error) {
	outputs, logs, err := p.Outputs()
	for _, container := range slices.Sorted(maps.Keys(logs)) {
		outputs = append(outputs, logs[container])
	}
	var recorded []workflow.Artifact
	for _, output := range outputs {
		key, ok := saved(&output)
		if !ok {
			continue
		}
		key = cmp.Or(key, output.Key())
		if p.archiveLocation().Kind() == "" {
			output.ArtifactLocation = output.RelativeTo(p.repository) // clients complete it from the status
		}
		output.ArtifactLocation = output.WithKey(key)
		recorded = append(recorded, output)
	}
	return recorded, err
}

// Collected reports whether artifact GC will delete one of the step's artifacts.
func (p *Planner) Collected(artifact workflow.Artifact) bool {
	var strategy string
	if artifact.ArtifactGC != nil {
		strategy = tmpl.ExpandOrKeep(artifact.ArtifactGC.Strategy, p.step)
	}
	if common := p.spec.ArtifactGC; strategy == "" && common != nil {
		strategy = common.Strategy
	}
	return strategy == workflow.ArtifactGCOnCompletion || strategy == workflow.ArtifactGCOnDeletion
}

// AnyCollected reports whether the step may save anything that artifact GC will delete.
func (p *Planner) AnyCollected() bool {
	return slices.ContainsFunc(p.step.Template.Outputs.Artifacts, p.Collected) ||
		p.archivesLogs() && p.Collected(workflow.Artifact{})
}

// fileNames returns the last part of each output's default key. Those are Argo's, except where Argo would store
// two different files under one: then a later output gets its own name in front.
func fileNames(outputs []workflow.Artifact, logs []string) []string {
	names := make([]string, len(outputs))
	for i := range outputs {
		names[i] = fileName(&outputs[i])
	}
	sources := map[string]string{}
	for _, container := range logs {
		sources[container+".log"] = ""
	}
	for i := range outputs {
		output := &outputs[i]
		if output.Key() != "" || output.PlainURL() {
			continue
		}
		source := path.Clean(output.Path) + extension(output.Archive)
		if other, taken := sources[names[i]]; taken && other != source {
			free := output.Name + "-" + names[i]
			for slices.Contains(names, free) || slices.Contains(logs, strings.TrimSuffix(free, ".log")) {
				free = output.Name + "-" + free
			}
			names[i] = free
		}
		sources[names[i]] = source
	}
	return names
}

func fileName(output *workflow.Artifact) string {
	suffix := extension(output.Archive)
	if base := path.Base(path.Join("/", output.Path)); suffix == "" && base != "/" {
		return base
	}
	return output.Name + suffix
}

func extension(archive *workflow.ArchiveStrategy) string {
	switch {
	case archive != nil && archive.None != nil:
		return ""
	case archive != nil && archive.Zip != nil:
		return ".zip"
	}
	return ".tgz"
}
