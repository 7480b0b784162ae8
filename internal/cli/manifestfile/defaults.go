package manifestfile

import (
	"slices"
	"strings"

	"github.com/tiphys-io/tiphys/internal/config"
	"github.com/tiphys-io/tiphys/workflow"
)

// ControllerConfigMap is the usual name of the controller's config map.
const ControllerConfigMap = "workflow-controller-configmap"

// IsControllerConfig reports whether name matches the wanted name of the controller's config map. Argo's Helm chart
// prefixes the usual name with its release's.
func IsControllerConfig(name, wanted string) bool {
	return name == wanted || wanted == ControllerConfigMap && strings.HasSuffix(name, "-"+wanted)
}

// FindControllerConfig returns the controller's config map that is nearest to a document, or nil.
func FindControllerConfig(documents []Document, from *Document, wanted string) *Document {
	var found *Document
	var best []int
	for i := range documents {
		d := &documents[i]
		if d.Kind != "ConfigMap" || !IsControllerConfig(d.Name, wanted) {
			continue
		}
		if rank := []int{sharedSegments(from.File, d.File), -len(d.Name)}; slices.Compare(rank, best) > 0 {
			found, best = d, rank
		}
	}
	return found
}

// WorkflowDefaults returns the workflowDefaults in a controller's config map, or nil. The document may be nil.
func (d *Document) WorkflowDefaults() (*workflow.Workflow, Problems) {
	if d == nil {
		return nil, nil
	}
	configMap := d.ConfigMap()
	if configMap == nil {
		return nil, nil // Companion says what is wrong with it
	}
	settings, _, err := config.Parse(configMap.Data)
	if err != nil {
		return nil, Problems{d.Problem("data", "the controller would not start: %v", err)}
	}
	return settings.WorkflowDefaults, nil
}
