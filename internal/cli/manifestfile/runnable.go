package manifestfile

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/schedule"
	"github.com/tiphys-io/tiphys/workflow/validate"
)

// NewWorkflow returns a workflow that runs the document: itself, one that refers to the template resource, or a
// CronWorkflow's for a slot. It has nothing that a cluster recorded. CheckFields says whether the document can be decoded.
func (d *Document) NewWorkflow(slot time.Time) *workflow.Workflow {
	wf := &workflow.Workflow{}
	switch d.Kind {
	case workflow.TemplateKind, workflow.ClusterTemplateKind:
		wf.GenerateName = d.Name + "-"
		wf.Spec.WorkflowTemplateRef = &workflow.WorkflowTemplateRef{Name: d.Name, ClusterScope: d.Kind == workflow.ClusterTemplateKind}
	case workflow.CronKind:
		cron, _, _ := validate.DecodeCron(d.JSON)
		wf = schedule.Workflow(cron, slot)
		wf.Annotations[workflow.AnnotationScheduledTime] = slot.Format(time.RFC3339) // whatever this machine's zone
	default:
		wf, _, _ = validate.Decode(d.JSON)
	}
	for _, label := range []string{workflow.LabelCompleted, workflow.LabelPhase, workflow.LabelInstanceID} {
		delete(wf.Labels, label)
	}
	return &workflow.Workflow{
		TypeMeta: metav1.TypeMeta{APIVersion: workflow.GroupVersion.String(), Kind: workflow.Kind},
		ObjectMeta: metav1.ObjectMeta{
			Name: wf.Name, GenerateName: wf.GenerateName, Namespace: d.Namespace, Labels: wf.Labels, Annotations: wf.Annotations,
		},
		Spec: wf.Spec,
	}
}

// CheckFields returns what keeps a workflow, a template resource or a CronWorkflow from being decoded, and its unknown fields.
func (d *Document) CheckFields() Problems {
	if problems := d.checkType(); problems != nil {
		return problems
	}
	_, wrong, unknown := validate.Decode(d.JSON)
	if d.Kind == workflow.CronKind {
		_, wrong, unknown = validate.DecodeCron(d.JSON)
	}
	return inLineOrder((&check{document: d}).locate(append(wrong, unknown...)))
}

// CheckRun validates a workflow that began as the document's NewWorkflow, and places the problems in the files.
func (s *Set) CheckRun(d *Document, wf *workflow.Workflow) Problems {
	c := &check{set: s, document: d, used: map[workflow.WorkflowTemplateRef]*Document{}}
	problems := validate.Review(wf, s.Defaults, c.resource).Problems
	if d.Kind == workflow.CronKind {
		problems = problems.InCron()
	}
	return inLineOrder(c.locate(problems))
}

// Template returns the template resource that a document means by a reference, and where it is. Both are nil if the set has none.
func (s *Set) Template(from *Document, ref workflow.WorkflowTemplateRef) (*workflow.WorkflowTemplate, *Document) {
	d := s.find(from, s.namespaceOf(from), objectName{ref.Kind(), ref.Name})
	if d == nil {
		return nil, nil
	}
	return s.decodeTemplate(d).resource, d
}

// ConfigMap returns the ConfigMap that a document means by a name in a namespace, or nil.
func (s *Set) ConfigMap(from *Document, namespace, name string) *Document {
	return s.find(from, namespace, objectName{"ConfigMap", name})
}
