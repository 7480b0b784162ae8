package cli

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	kjson "sigs.k8s.io/json"

	"github.com/tiphys-io/tiphys/internal/cli/manifestfile"
	"github.com/tiphys-io/tiphys/internal/kube/storedjson"
	"github.com/tiphys-io/tiphys/workflow"
)

// customization holds the flags of submit that change a workflow's manifest.
type customization struct {
	name, generateName         string
	entrypoint, serviceAccount string
	labels                     []string
	scheduledTime              timeFlag
}

func (c *customization) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&c.name, "name", "", "the workflow's name")
	flags.StringVar(&c.generateName, "generate-name", "", "the start of the name, to which the server adds a random end")
	flags.StringVar(&c.entrypoint, "entrypoint", "", "the template to begin with")
	flags.StringVar(&c.serviceAccount, "serviceaccount", "", "the service account of the steps' pods")
	flags.StringArrayVarP(&c.labels, "labels", "l", nil, "add labels, as in team=data,tier=2 (repeatable)")
	flags.Var(&c.scheduledTime, "scheduled-time",
		"set workflow.scheduledTime, as in 2030-01-31T04:30:00Z; a CronWorkflow's may leave out the zone")
	cmd.MarkFlagsMutuallyExclusive("name", "generate-name")
}

// customizable is the part of a manifest that submit's flags change.
type customizable struct {
	Metadata metav1.ObjectMeta `json:"metadata"`
	Spec     struct {
		Entrypoint         string `json:"entrypoint,omitempty"`
		ServiceAccountName string `json:"serviceAccountName,omitempty"`
	} `json:"spec"`
	Status json.RawMessage `json:"status,omitempty"`
}

// apply applies the flags to a document, and drops what a cluster has recorded in an exported one.
func (c *customization) apply(d *manifestfile.Document) error {
	var before customizable
	if kjson.UnmarshalCaseSensitivePreserveInts(d.JSON, &before) != nil {
		return manifestfile.NewSet(nil).Check(d).Faults() // Its error has the line number.
	}
	old := &before.Metadata
	after := customizable{Spec: before.Spec, Metadata: metav1.ObjectMeta{
		Name: old.Name, GenerateName: old.GenerateName, Namespace: old.Namespace, Labels: map[string]string{},
		Annotations: maps.Clone(old.Annotations), Finalizers: old.Finalizers, OwnerReferences: old.OwnerReferences,
	}}
	meta := &after.Metadata
	if old.UID != "" {
		meta.Finalizers, meta.OwnerReferences = nil, nil
	}
	if c.name != "" || c.generateName != "" {
		meta.Name, meta.GenerateName = c.name, c.generateName
	}
	maps.Copy(meta.Labels, old.Labels)
	delete(meta.Labels, workflow.LabelCompleted)
	delete(meta.Labels, workflow.LabelPhase)
	for _, list := range c.labels {
		added, err := labels.ConvertSelectorToLabelsMap(list)
		if err != nil {
			return fmt.Errorf("--labels %q: want name=value,name=value: %w", list, err)
		}
		maps.Copy(meta.Labels, added)
	}
	if at := &c.scheduledTime; at.isSet() {
		if !at.hasZone() {
			return fmt.Errorf("--scheduled-time %s: only a CronWorkflow supplies a zone; write it as in 2030-01-31T04:30:00Z", at)
		}
		metav1.SetMetaDataAnnotation(meta, workflow.AnnotationScheduledTime, at.in(time.UTC).Format(time.RFC3339))
	}
	after.Spec.Entrypoint = cmp.Or(c.entrypoint, before.Spec.Entrypoint)
	after.Spec.ServiceAccountName = cmp.Or(c.serviceAccount, before.Spec.ServiceAccountName)
	var err error
	d.JSON, err = storedjson.Rebase(d.JSON, before, after)
	return err
}
