package manifestfile

import (
	"bytes"
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/internal/config"
	"github.com/tiphys-io/tiphys/workflow"
)

// defaultsMap returns the document if it is the ConfigMap of a namespace's defaults, or else nil.
func (d *Document) defaultsMap() *corev1.ConfigMap {
	if d.Kind != "ConfigMap" || !bytes.Contains(d.JSON, []byte(workflow.ConfigMapOfDefaults)) { // which spares decoding the others
		return nil
	}
	if configMap := d.ConfigMap(); configMap != nil && configMap.Labels[workflow.LabelConfigMapType] == workflow.ConfigMapOfDefaults {
		return configMap
	}
	return nil
}

// CheckDefaults returns what is wrong with a namespace's defaults, if the document holds any.
func (d *Document) CheckDefaults() Problems {
	if d.defaultsMap() == nil {
		return nil
	}
	_, problems := layDefaults([]*Document{d}, nil)
	return problems
}

// NamespaceDefaults lays the defaults of a document's namespace, which may be "", over the controller's, which may be nil.
// It chooses among the documents as a reference does. Beside problems, it returns the controller's.
func NamespaceDefaults(documents []Document, from *Document, namespace string, under *workflow.Workflow) (*workflow.Workflow, Problems) {
	var nearest []*Document
	var best []int
	for i := range documents {
		d := &documents[i]
		if cmp.Or(d.Namespace, namespace) != cmp.Or(namespace, d.Namespace) || d.defaultsMap() == nil {
			continue
		}
		rank := []int{0, sharedSegments(from.File, d.File)}
		if d.Namespace == namespace {
			rank[0] = 1
		}
		switch order := slices.Compare(rank, best); {
		case order > 0:
			nearest, best = []*Document{d}, rank
		case order == 0 && d.Namespace == nearest[0].Namespace:
			nearest = append(nearest, d)
		}
	}
	return layDefaults(nearest, under)
}

func layDefaults(documents []*Document, under *workflow.Workflow) (*workflow.Workflow, Problems) {
	configMaps := make([]*corev1.ConfigMap, len(documents))
	for i, d := range documents {
		configMaps[i] = d.ConfigMap()
	}
	defaults, err := (&config.Config{WorkflowDefaults: under}).DefaultsWith(configMaps)
	if err != nil {
		return under, Problems{documents[0].Problem("data", "%v", err)}
	}
	return defaults, nil
}
