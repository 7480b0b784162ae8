package workflow

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// The kinds that hold templates for other workflows, and their resource names.
const (
	TemplateKind            = "WorkflowTemplate"
	ClusterTemplateKind     = "ClusterWorkflowTemplate"
	TemplateResource        = "workflowtemplates"
	ClusterTemplateResource = "clusterworkflowtemplates"
)

// Labels that say what a workflow was made from.
const (
	LabelTemplate        = argoPrefix + "workflow-template"
	LabelClusterTemplate = argoPrefix + "cluster-workflow-template"
	LabelCron            = argoPrefix + "cron-workflow"
)

// WorkflowTemplate is a WorkflowTemplate or a ClusterWorkflowTemplate, which differ only in their scope.
//
// +kubebuilder:object:root=true
type WorkflowTemplate struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec Spec `json:"spec"`
}

// Kind returns the kind of the resource that is referred to.
func (r WorkflowTemplateRef) Kind() string {
	if r.ClusterScope {
		return ClusterTemplateKind
	}
	return TemplateKind
}

// Resource returns the resource that holds the template.
func (r *TemplateRef) Resource() WorkflowTemplateRef {
	return WorkflowTemplateRef{Name: r.Name, ClusterScope: r.ClusterScope}
}

// EffectiveSpec returns the spec that runs. Under a workflowTemplateRef that is
// the stored one, except for the fields with which clients steer a running workflow.
func (w *Workflow) EffectiveSpec() *Spec {
	if w.Spec.WorkflowTemplateRef == nil || w.Status.StoredSpec == nil {
		return &w.Spec
	}
	spec := *w.Status.StoredSpec
	spec.Suspend, spec.Shutdown = w.Spec.Suspend, w.Spec.Shutdown
	return &spec
}
