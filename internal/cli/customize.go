package cli

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	kjson "sigs.k8s.io/json"

	"github.com/tiphys-io/tiphys/internal/source"
	"github.com/tiphys-io/tiphys/internal/storedjson"
	"github.com/tiphys-io/tiphys/workflow"
)

// customizable is the part of a manifest that submit's flags change.
type customizable struct {
	Metadata metav1.ObjectMeta `json:"metadata"`
	Spec     struct {
		Entrypoint         string `json:"entrypoint,omitempty"`
		ServiceAccountName string `json:"serviceAccountName,omitempty"`
	} `json:"spec"`
	Status json.RawMessage `json:"status,omitempty"`
}

// customize applies the flags to a document, and drops what a cluster has recorded in an exported one.
func (o *submitOptions) customize(d *source.Document) error {
	var before customizable
	if kjson.UnmarshalCaseSensitivePreserveInts(d.JSON, &before) != nil {
		return source.NewSet(nil).Check(d).Faults() // It knows the line.
	}
	old := &before.Metadata
	after := customizable{Spec: before.Spec, Metadata: metav1.ObjectMeta{
		Name: old.Name, GenerateName: old.GenerateName, Namespace: old.Namespace, Labels: map[string]string{},
		Annotations: old.Annotations, Finalizers: old.Finalizers, OwnerReferences: old.OwnerReferences,
	}}
	meta := &after.Metadata
	if old.UID != "" {
		meta.Finalizers, meta.OwnerReferences = nil, nil
	}
	if o.name != "" || o.generateName != "" {
		meta.Name, meta.GenerateName = o.name, o.generateName
	}
	maps.Copy(meta.Labels, old.Labels)
	delete(meta.Labels, workflow.LabelCompleted)
	delete(meta.Labels, workflow.LabelPhase)
	for _, list := range o.labels {
		added, err := labels.ConvertSelectorToLabelsMap(list)
		if err != nil {
			return fmt.Errorf("--labels %q: want name=value,name=value: %w", list, err)
		}
		maps.Copy(meta.Labels, added)
	}
	after.Spec.Entrypoint = cmp.Or(o.entrypoint, before.Spec.Entrypoint)
	after.Spec.ServiceAccountName = cmp.Or(o.serviceAccount, before.Spec.ServiceAccountName)
	var err error
	d.JSON, err = storedjson.Rebase(d.JSON, before, after)
	return err
}
