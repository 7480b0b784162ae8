package workflow

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/workflow/nodename"
)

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

// WorkflowTemplateRef names the template resource that a whole workflow runs.
type WorkflowTemplateRef struct {
	Name         string `json:"name,omitempty"`
	ClusterScope bool   `json:"clusterScope,omitempty"`
}

// Kind returns the kind of the resource that is referred to.
func (r WorkflowTemplateRef) Kind() string {
	if r.ClusterScope {
		return ClusterTemplateKind
	}
	return TemplateKind
}

// Scope is the resource as a node's templateScope spells it. With "/" and a name, it is a key of status.storedTemplates.
func (r WorkflowTemplateRef) Scope() string {
	if r.ClusterScope {
		return "cluster/" + r.Name
	}
	return "namespaced/" + r.Name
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

// TemplateOf returns the template that a node runs, or nil if that cannot be found.
func (w *Workflow) TemplateOf(node *Node) *Template {
	if node.TemplateName == "" && node.TemplateRef == nil {
		return w.inlineTemplateOf(node)
	}
	scope, name := node.TemplateScope, node.TemplateName
	if ref := node.TemplateRef; ref != nil {
		scope, name = ref.Resource().Scope(), ref.Template
	}
	if template, stored := w.Status.StoredTemplates[scope+"/"+name]; stored {
		return &template
	}
	templates := w.EffectiveSpec().Templates
	if i := slices.IndexFunc(templates, func(t Template) bool { return t.Name == node.TemplateName }); i >= 0 {
		return &templates[i]
	}
	return nil
}

func (w *Workflow) inlineTemplateOf(node *Node) *Template {
	outer := w.Status.Nodes[node.BoundaryID]
	if outer == nil || !nodename.Under(node.Name, outer.Name) {
		return nil
	}
	name, _ := nodename.Repeated("", nodename.Short(node.Name, outer.Name))
	for step := range w.TemplateOf(outer).Members() {
		if step.Name == name {
			return step.Inline
		}
	}
	return nil
}
