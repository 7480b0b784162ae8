package preflight

import (
	"maps"
	"slices"

	"github.com/tiphys-io/tiphys/internal/cli/manifestfile"
	"github.com/tiphys-io/tiphys/internal/kube/offload"
	"github.com/tiphys-io/tiphys/workflow"
)

// takeoverProblems returns what keeps a workflow that has started from being taken over now.
func (s *checker) takeoverProblems(d *manifestfile.Document, wf *workflow.Workflow, status *workflow.Status) (problems manifestfile.Problems) {
	if value := status.OffloadNodeStatusVersion; value != "" && !offload.IsReference(value) && s.config.Persistence == nil {
		problems = append(problems, d.Problem("status.offloadNodeStatusVersion",
			"the nodes are in a database, and Tiphys would run without the key persistence; let the workflow finish first"))
	}
	if pinned := status.ArtifactRepositoryRef; pinned != nil && savesArtifacts(wf, status) {
		if err := unsupportedRepository(pinned.Repository); err != nil {
			problems = append(problems, d.Problem("status.artifactRepositoryRef", "%v; let the workflow finish first", err))
		}
	}
	return problems
}

// savesArtifacts reports whether any step may write to the workflow's repository.
func savesArtifacts(wf *workflow.Workflow, status *workflow.Status) bool {
	spec := wf.EffectiveSpec()
	repository := status.ArtifactRepositoryRef.Repository
	if spec.ArchiveLogs != nil && *spec.ArchiveLogs ||
		repository != nil && repository.ArchiveLogs != nil && *repository.ArchiveLogs {
		return true
	}
	templates := slices.AppendSeq(slices.Clone(spec.Templates), maps.Values(status.StoredTemplates))
	return slices.ContainsFunc(templates, func(t workflow.Template) bool {
		return slices.ContainsFunc(t.Outputs.Artifacts, func(a workflow.Artifact) bool {
			return a.Path != "" && (a.Kind() == "" || a.KeyOnly())
		})
	})
}
