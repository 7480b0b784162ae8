package archive

import (
	"cmp"
	"context"
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tiphys-io/tiphys/internal/protocol/artifactcreds"
	"github.com/tiphys-io/tiphys/internal/protocol/gathered"
	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	"github.com/tiphys-io/tiphys/workflow"
)

// Store is the built-in store. It deletes only files that have the workflow's mark, so none from before there were marks.
type Store interface {
	// DeleteArtifact removes the files of one artifact of a workflow, if there are any. It never removes a package.
	DeleteArtifact(ctx context.Context, namespace string, deletion storeapi.Deletion) error
	// DeleteMarked removes the files in a folder that a workflow has saved, and that chosen accepts by their keys.
	DeleteMarked(ctx context.Context, namespace, folder, workflowUID string, chosen func(key string) bool) error
}

// deleteGenerated removes a run's artifacts that nobody has named, or asked to keep.
func deleteGenerated(ctx context.Context, store Store, wf *workflow.Workflow) error {
	generated, kept := sortArtifacts(wf)
	for _, key := range sets.List(generated.Difference(kept)) {
		deletion := storeapi.Deletion{Key: artifactcreds.StoreKey(key), Loose: true, Mark: storeapi.Mark(string(wf.UID), key)}
		if storeapi.CheckKey(deletion.Key) != nil {
			continue // nothing can have been stored there
		}
		if err := store.DeleteArtifact(ctx, wf.Namespace, deletion); err != nil {
			return err
		}
	}
	if hasFolder := storeapi.CheckKey(wf.Name) == nil; hasStrategy(wf, nil) || !hasFolder {
		return nil
	}
	// No node tells of what a step saved before it was stopped, or before a retry discarded it. By default that is in its pod's folder.
	keptKeys := sets.New[string]()
	for key := range kept {
		keptKeys.Insert(artifactcreds.StoreKey(key))
	}
	return store.DeleteMarked(ctx, wf.Namespace, wf.Name, string(wf.UID), func(key string) bool {
		for folder := key; folder != wf.Name && folder != "."; folder = path.Dir(folder) {
			if keptKeys.Has(folder) {
				return false
			}
		}
		pod, _, inFolder := strings.Cut(strings.TrimPrefix(key, wf.Name+"/"), "/")
		return inFolder && (pod == wf.Name || strings.HasPrefix(pod, wf.Name+"-"))
	})
}

// sortArtifacts returns the keys of the outputs in the store that go with the record, and of those that stay.
func sortArtifacts(wf *workflow.Workflow) (generated, kept sets.Set[string]) {
	generated, kept = sets.New[string](), sets.New[string]()
	for _, node := range wf.Status.Nodes {
		// A memoization cache names the outputs of its node, for later workflows. Other nodes only pass on what a pod has saved.
		if node.Outputs == nil || node.Memoization == nil && node.Type != workflow.NodePod {
			continue
		}
		for i := range node.Outputs.Artifacts {
			switch a := &node.Outputs.Artifacts[i]; {
			case gathered.IsListing(&a.ArtifactLocation): // only a memoized node has one
				for _, source := range gathered.Sources(&a.ArtifactLocation) {
					kept.Insert(source.Key())
				}
			case a.Collector() != workflow.CollectorStore:
			case node.Memoization != nil || hasStrategy(wf, a) || isNamed(wf.TemplateOf(node), a.Name):
				kept.Insert(a.Key())
			default:
				generated.Insert(a.Key())
			}
		}
	}
	return generated, kept
}

// hasStrategy reports whether artifactGC says when an artifact goes, or that it never does. With nil, it speaks of the workflow.
func hasStrategy(wf *workflow.Workflow, a *workflow.Artifact) bool {
	own := cmp.Or(cmp.Or(a, &workflow.Artifact{}).ArtifactGC, &workflow.ArtifactGC{})
	return cmp.Or(own.Strategy, cmp.Or(wf.EffectiveSpec().ArtifactGC, &workflow.WorkflowArtifactGC{}).Strategy) != ""
}

// isNamed reports whether a template, which is nil if it is unknown, may have chosen the key of an output.
func isNamed(template *workflow.Template, output string) bool {
	if template == nil || template.ArchiveLocation != nil && template.ArchiveLocation.Key() != "" {
		return true
	}
	return slices.ContainsFunc(template.Outputs.Artifacts, func(declared workflow.Artifact) bool {
		return declared.Key() != "" && (declared.Name == output || strings.Contains(declared.Name, "{{"))
	})
}
