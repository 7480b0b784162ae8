package cli

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/tiphys-io/tiphys/internal/cli/client"
	"github.com/tiphys-io/tiphys/internal/cli/manifestfile"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/schedule"
	"github.com/tiphys-io/tiphys/workflow/validate"
)

// manifest is a workflow whose spec is kept as it is stored.
type manifest struct {
	metav1.TypeMeta `json:",inline"`
	Metadata        metav1.ObjectMeta `json:"metadata"`
	Spec            json.RawMessage   `json:"spec"`
}

// workflowFrom returns the one workflow that --from asks for.
func workflowFrom(f *finder, from string) ([]manifestfile.Document, error) {
	kind, name, _ := strings.Cut(from, "/")
	kind = strings.ToLower(kind)
	isCron, clusterScope := slices.Contains(cronNames, kind), slices.Contains(clusterTemplateNames, kind)
	if name == "" || !isCron && !clusterScope && !slices.Contains(templateNames, kind) {
		return nil, fmt.Errorf("--from %q: want workflowtemplate/NAME, clusterworkflowtemplate/NAME or cronworkflow/NAME", from)
	}
	objects := f.workflows.Templates(clusterScope)
	if isCron {
		objects = f.workflows.Crons()
	}
	stored, err := objects.Read(f.ctx, name)
	if apierrors.IsNotFound(err) {
		err = f.explainNotFound(objects, name, err)
	}
	if err != nil {
		return nil, err
	}
	m := manifest{TypeMeta: metav1.TypeMeta{APIVersion: workflow.GroupVersion.String(), Kind: workflow.Kind}}
	if isCron {
		err = m.fromCron(stored)
	} else {
		err = m.fromTemplate(stored.Summary, clusterScope)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", from, err)
	}
	m.Metadata.Name, m.Metadata.GenerateName = "", name+"-"
	data, err := json.Marshal(m)
	return []manifestfile.Document{{File: from, APIVersion: m.APIVersion, Kind: m.Kind, JSON: data}}, err
}

func (m *manifest) fromTemplate(template *workflow.Workflow, clusterScope bool) (err error) {
	label := workflow.LabelTemplate
	if clusterScope {
		label = workflow.LabelClusterTemplate
	}
	m.Metadata.Labels = map[string]string{}
	if len(validation.IsValidLabelValue(template.Name)) == 0 {
		m.Metadata.Labels[label] = template.Name
	}
	if instance, ok := template.Labels[workflow.LabelInstanceID]; ok {
		m.Metadata.Labels[workflow.LabelInstanceID] = instance
	}
	ref := &workflow.WorkflowTemplateRef{Name: template.Name, ClusterScope: clusterScope}
	m.Spec, err = json.Marshal(workflow.Spec{WorkflowTemplateRef: ref})
	return err
}

func (m *manifest) fromCron(stored *client.Stored) error {
	cron, wrong, _ := validate.DecodeCron(stored.JSON)
	if wrong != nil {
		return wrong
	}
	var raw struct {
		Spec struct {
			WorkflowSpec json.RawMessage `json:"workflowSpec"`
		} `json:"spec"`
	}
	err := json.Unmarshal(stored.JSON, &raw)
	m.Metadata = schedule.Workflow(cron, time.Now()).ObjectMeta
	m.Spec = raw.Spec.WorkflowSpec
	return err
}
