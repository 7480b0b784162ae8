package artifactgc

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	"github.com/tiphys-io/tiphys/workflow"
)

// item is an output artifact that is due.
type item struct {
	// nodeID and index find it in the node's outputs.
	nodeID string
	index  int
	// label names it to a person.
	label    string
	location workflow.ArtifactLocation
	deletion storeapi.Deletion
	// policy is the artifact's, over the workflow's.
	policy workflow.ArtifactGC
}

// survey is what there is to collect in a workflow that has completed.
type survey struct {
	inStore, inBuckets []item
	// failures are about what is due and cannot be reached.
	failures []string
	// later says that something waits for the workflow's deletion.
	later bool
}

// takeSurvey lists the artifacts in a stable order.
func takeSurvey(wf *workflow.Workflow) *survey {
	s := &survey{}
	defaults := workflowPolicy(wf).ArtifactGC
	for _, id := range slices.Sorted(maps.Keys(wf.Status.Nodes)) {
		// Other nodes only pass on what a pod made, and a cache hit's outputs are another workflow's.
		node := wf.Status.Nodes[id]
		if node.Type != workflow.NodePod || node.Outputs == nil || node.IsCacheHit() {
			continue
		}
		for i := range node.Outputs.Artifacts {
			a := &node.Outputs.Artifacts[i]
			switch policy := merge(defaults, a.ArtifactGC); {
			case a.Deleted || a.Collector() == workflow.CollectorNone:
			case policy.Strategy == workflow.ArtifactGCOnDeletion && wf.DeletionTimestamp == nil:
				s.later = true
			case policy.Strategy == workflow.ArtifactGCOnDeletion || policy.Strategy == workflow.ArtifactGCOnCompletion:
				found := item{nodeID: id, index: i, label: fmt.Sprintf("artifact %q of %s", a.Name, node.Name), policy: policy}
				found.deletion = deletionOf(wf, node, a)
				var err error
				found.location, err = wf.Locate(node, &a.ArtifactLocation)
				s.add(found, err)
			}
		}
	}
	return s
}

// deletionOf says which files are the artifact's. Those that Argo's executor saved have no mark.
// One at the artifact's key counts if the step reported it and nobody has replaced it since.
// Those below the key count only in a folder of the workflow's own.
func deletionOf(wf *workflow.Workflow, node *workflow.Node, a *workflow.Artifact) storeapi.Deletion {
	key := a.Key()
	d := storeapi.Deletion{Key: key, Mark: storeapi.Mark(string(wf.UID), key)}
	d.Loose = a.Archive != nil && a.Archive.None != nil
	podFolder := "/" + wf.Name + "/" + workflow.PodName(&wf.ObjectMeta, node) + "/"
	// A directory's key is cleaned, so ".." can lead from the workflow's own folder to anyone's, or to the whole bucket.
	leadsOut := strings.Contains("/"+key+"/", "/../")
	d.Private = !leadsOut && (strings.Contains("/"+key, podFolder) || strings.Contains(key, string(wf.UID)))
	switch finished := wf.Status.FinishedAt; {
	case d.Private:
		d.UnmarkedUntil = finished.Add(stepTimeout)
	case node.Outputs.ExitCode != nil || node.Phase == workflow.Succeeded:
		d.UnmarkedUntil = finished.Add(time.Second) // the status has no fractions
	}
	return d
}

func (s *survey) add(found item, err error) {
	switch collector := found.location.Collector(); {
	case err != nil:
	case collector == workflow.CollectorNone: // a key in an Artifactory repository
	case collector == workflow.CollectorPod:
		s.inBuckets = append(s.inBuckets, found)
	case collector == workflow.CollectorStore:
		s.inStore = append(s.inStore, found)
	default:
		err = fmt.Errorf("locations of kind %s are not supported", found.location.Kind())
	}
	if err != nil {
		s.failures = append(s.failures, fmt.Sprintf("cannot delete %s: %v", found.label, err))
	}
}

// workflowPolicy also heeds a forceFinalizerRemoval that was set after a template's spec was stored.
func workflowPolicy(wf *workflow.Workflow) workflow.WorkflowArtifactGC {
	policy := *cmp.Or(wf.EffectiveSpec().ArtifactGC, &workflow.WorkflowArtifactGC{})
	if own := wf.Spec.ArtifactGC; own != nil && own.ForceFinalizerRemoval {
		policy.ForceFinalizerRemoval = true
	}
	return policy
}

// merge always gives the result metadata of its own.
func merge(defaults workflow.ArtifactGC, own *workflow.ArtifactGC) workflow.ArtifactGC {
	merged := workflow.ArtifactGC{PodMetadata: &workflow.Metadata{Labels: map[string]string{}, Annotations: map[string]string{}}}
	for _, layer := range []*workflow.ArtifactGC{&defaults, own} {
		if layer == nil {
			continue
		}
		merged.Strategy = cmp.Or(layer.Strategy, merged.Strategy)
		merged.ServiceAccountName = cmp.Or(layer.ServiceAccountName, merged.ServiceAccountName)
		if layer.PodMetadata != nil {
			maps.Copy(merged.PodMetadata.Labels, layer.PodMetadata.Labels)
			maps.Copy(merged.PodMetadata.Annotations, layer.PodMetadata.Annotations)
		}
	}
	return merged
}
