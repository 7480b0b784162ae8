package engine

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"

	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/internal/lazymap"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/steppod"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

// repository returns the workflow's artifact repository, or nil.
func (p *pass) repository() *workflow.Repository {
	if status := p.wf.Status.ArtifactRepositoryRef; status != nil {
		return status.Repository
	}
	return nil
}

// planTransfers says what a step's pod loads and saves, and where.
func (p *pass) planTransfers(request *steppod.Request, s *templateScope) (err error) {
	for _, input := range s.artifacts() {
		if input.Kind() == "" {
			continue
		}
		written := input.ArtifactLocation
		if declared := workflow.FindArtifact(s.template.Inputs.Artifacts, input.Name); declared != nil && declared.KeyOnly() {
			input.ArtifactLocation, err = p.locate(s, input.ArtifactLocation, input.Name)
		} else { // a key that another step recorded is the repository's
			input.ArtifactLocation, err = input.In(p.repository())
		}
		if err != nil {
			return fmt.Errorf("inputs.artifacts.%s: %w", input.Name, err)
		}
		p.noteIgnoredBucket(&written, &input.ArtifactLocation)
		request.Inputs = append(request.Inputs, input)
	}
	request.Outputs, request.Logs, err = p.planSaves(s)
	return err
}

// planSaves locates a step's output artifacts, and the logs to archive by their containers' names.
func (p *pass) planSaves(s *templateScope) (outputs []workflow.Artifact, logs map[string]workflow.Artifact, err error) {
	declared := s.template.Outputs.Artifacts
	for i := range declared {
		output, err := tmpl.ExpandAll(&declared[i], s)
		if err == nil {
			err = cmp.Or(checkOutputName(output.Name, outputs), checkPath(declared[i].Path, output.Path))
		}
		if err != nil {
			return nil, nil, fmt.Errorf("outputs.artifacts.%s: %w", declared[i].Name, err)
		}
		outputs = append(outputs, *output)
	}
	var logged []string
	if p.archivesLogs(s.template) {
		logged = mainContainers(s)
	}
	for i, file := range fileNames(outputs, logged) {
		location, err := p.locate(s, outputs[i].ArtifactLocation, file)
		if err != nil {
			return nil, nil, fmt.Errorf("outputs.artifacts.%s: %w", outputs[i].Name, err)
		}
		p.noteIgnoredBucket(&outputs[i].ArtifactLocation, &location)
		outputs[i].ArtifactLocation = location
	}
	for _, container := range logged {
		location, err := p.locate(s, workflow.ArtifactLocation{}, container+".log")
		if err != nil {
			return nil, nil, fmt.Errorf("archiveLogs: %w", err)
		}
		lazymap.Set(&logs, container, workflow.Artifact{Name: container + "-logs", ArtifactLocation: location})
	}
	return outputs, logs, nil
}

// archivesLogs lets a repository insist. Otherwise the template outranks the workflow.
func (p *pass) archivesLogs(template *workflow.Template) bool {
	if template.HTTP != nil {
		return false
	}
	if repository := p.repository(); repository != nil && ptr.Deref(repository.ArchiveLogs, false) {
		return true
	}
	if location := template.ArchiveLocation; location != nil && location.ArchiveLogs != nil {
		return *location.ArchiveLogs
	}
	return ptr.Deref(p.wf.Spec.ArchiveLogs, false)
}

// locate completes a location. What it leaves open comes from the template's archiveLocation, then from the repository.
// file is the name that it gets if it has no key.
func (p *pass) locate(s *templateScope, location workflow.ArtifactLocation, file string) (workflow.ArtifactLocation, error) {
	if location.Kind() != "" && !location.Keyed() {
		return location, nil
	}
	if location.ByURL() && !location.KeyOnly() { // its URL is whole, even with no path
		return location.In(p.repository())
	}
	folder, err := tmpl.ExpandAll(cmp.Or(s.template.ArchiveLocation, &workflow.ArtifactLocation{}), s)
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
		location, err = p.repository().Location()
	default:
		location, err = location.In(p.repository())
	}
	if err != nil || key != "" {
		return location.WithKey(key), err
	}
	prefix := folder.Key()
	if prefix == "" {
		if prefix, err = tmpl.Expand(p.repository().KeyFormat(), s); err != nil {
			return location, fmt.Errorf("the repository's keyFormat: %w", err)
		}
		prefix = path.Join(location.Key(), prefix) // an Artifactory repository is a folder
	}
	return location.WithKey(path.Join(prefix, file)), nil
}

// savedArtifacts returns, as a node records them, those of a step's artifacts for which saved says yes.
// A key that saved returns is the one that the pod was given, which a tag may not yield twice.
func (p *pass) savedArtifacts(s *templateScope, saved func(*workflow.Artifact) (key string, ok bool)) ([]workflow.Artifact, error) {
	outputs, logs, err := p.planSaves(s)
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
		if cmp.Or(s.template.ArchiveLocation, &workflow.ArtifactLocation{}).Kind() == "" {
			output.ArtifactLocation = output.RelativeTo(p.repository()) // clients complete it from the status
		}
		output.ArtifactLocation = output.WithKey(key)
		recorded = append(recorded, output)
	}
	return recorded, err
}

// collected reports whether garbage collection will delete an artifact with these settings, which may be nil.
func (p *pass) collected(own *workflow.ArtifactGC, scope tmpl.Scope) bool {
	var strategy string
	if own != nil {
		strategy = expandLeniently(own.Strategy, scope)
	}
	if common := p.wf.Spec.ArtifactGC; strategy == "" && common != nil {
		strategy = common.Strategy
	}
	return strategy == workflow.ArtifactGCOnCompletion || strategy == workflow.ArtifactGCOnDeletion
}

// holdForArtifacts adds the finalizer in the same write as the first node whose pod may save something to collect.
func (p *pass) holdForArtifacts(s *templateScope) {
	if !bodyType(s.template).HasPod() || p.deleting() {
		return
	}
	collects := slices.ContainsFunc(s.template.Outputs.Artifacts, func(a workflow.Artifact) bool { return p.collected(a.ArtifactGC, s) })
	if collects || p.archivesLogs(s.template) && p.collected(nil, s) {
		p.setFinalizer(workflow.ArtifactGCFinalizer, true)
	}
	if (collects || p.wf.Spec.ArtifactGC != nil) && p.wf.Status.ArtifactGCStatus == nil { // Argo's clients count on it
		p.wf.Status.ArtifactGCStatus = &workflow.ArtifactGCStatus{}
		p.changed(Advanced)
	}
}

// listUnreported records what a step that was cut short may yet save as it ends, so that it is collected too.
func (p *pass) listUnreported(s *templateScope) {
	node := p.nodes[s.node.ID]
	if !node.Phase.Settled() || node.Outputs != nil || !slices.Contains(p.wf.Finalizers, workflow.ArtifactGCFinalizer) {
		return
	}
	// What cannot be planned was never given to a pod.
	artifacts, _ := p.savedArtifacts(s, func(a *workflow.Artifact) (string, bool) { return "", p.collected(a.ArtifactGC, s) })
	if len(artifacts) > 0 {
		p.edit(node.ID).Outputs = &workflow.Outputs{Artifacts: artifacts}
	}
}
