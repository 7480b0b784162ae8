//go:build linux

package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/tiphys-io/tiphys/internal/cli/client"
	"github.com/tiphys-io/tiphys/internal/cli/manifestfile"
	"github.com/tiphys-io/tiphys/workflow"
)

// A submission is what some files ask to run: one workflow and the objects that it reads.
type submission struct {
	document   *manifestfile.Document
	namespace  string
	manifest   []byte
	companions []companion
	// config is the controller's config map among the files, and defaults are its workflowDefaults. Both may be nil.
	config   *manifestfile.Document
	defaults *workflow.Workflow
}

// A companion is an object that the workflow reads, such as a template or a ConfigMap. It is created first.
type companion struct {
	document  *manifestfile.Document
	resource  schema.GroupVersionResource
	namespace string // "" if it is cluster-scoped
	manifest  []byte
}

// readSubmission takes the workflow from the first path, and what it may need from all of them.
// It reports every problem at once, and on notes what it skips.
func readSubmission(paths []string, stdin io.Reader, notes io.Writer,
	overrides []manifestfile.Parameter, configMap string,
) (*submission, error) {
	documents, problems := manifestfile.Read(stdin, paths...)
	s := &submission{}
	for i := range documents {
		switch d := &documents[i]; {
		case !d.IsArgo() || d.IsTemplate() || d.Kind == workflow.CronKind || d.Argument > 0:
		case s.document == nil:
			s.document = d
		default:
			second := d.Problem("", "this is a second workflow, after the one at %s; name the file of the one to run first",
				s.document.Place())
			return nil, append(problems, second)
		}
	}
	if s.document == nil && problems == nil {
		return nil, fmt.Errorf("no workflow found in %s%s", paths[0], adviseOnKind(documents))
	} else if s.document == nil {
		return nil, problems
	}
	s.namespace = cmp.Or(s.document.Namespace, sharedNamespace(documents), metav1.NamespaceDefault)
	var configProblems manifestfile.Problems
	s.config = manifestfile.FindControllerConfig(documents, s.document, configMap)
	s.defaults, configProblems = s.config.WorkflowDefaults()
	problems = append(problems, configProblems...)
	problems = append(problems, s.setWorkflow(documents, overrides, notes)...)
	problems = append(problems, s.addCompanions(documents, notes)...)
	if len(problems) > 0 {
		return nil, problems
	}
	return s, nil
}

func adviseOnKind(documents []manifestfile.Document) string {
	switch i := slices.IndexFunc(documents, func(d manifestfile.Document) bool { return d.IsArgo() }); {
	case i < 0:
		return ""
	case documents[i].Argument > 0:
		return "; name the workflow's file first"
	case documents[i].IsTemplate():
		return fmt.Sprintf("; to run the %s %q, add a Workflow with a workflowTemplateRef to it",
			documents[i].Kind, documents[i].Name)
	}
	return "; a CronWorkflow needs a cluster that stays, such as that of tiphys up"
}

// sharedNamespace returns the namespace that the WorkflowTemplates name, if they name just one.
func sharedNamespace(documents []manifestfile.Document) (shared string) {
	for i := range documents {
		if d := &documents[i]; d.Kind == workflow.TemplateKind && d.Namespace != "" {
			if shared != "" && shared != d.Namespace {
				return ""
			}
			shared = d.Namespace
		}
	}
	return shared
}

// setWorkflow also adds the template resources. One that the workflow is not seen to
// use may still be named at run time, so it is left out only if it is faulty.
func (s *submission) setWorkflow(documents []manifestfile.Document, overrides []manifestfile.Parameter, notes io.Writer) manifestfile.Problems {
	set := manifestfile.NewSet(documents)
	set.Overrides = overrides
	set.Namespace = s.namespace
	var problems manifestfile.Problems
	if set.Defaults, problems = manifestfile.NamespaceDefaults(documents, s.document, s.namespace, s.defaults); problems != nil {
		return problems
	}
	set.Complete = []string{workflow.TemplateKind, workflow.ClusterTemplateKind}
	verdict := set.Check(s.document)
	problems = verdict.Faults()
	for _, d := range verdict.Uses {
		problems = append(problems, set.Check(d).Unknown...)
	}
	if len(problems) > 0 {
		return problems
	}
	warn(notes, verdict)
	var err error
	if s.manifest, err = asNew(verdict.Manifest); err != nil {
		return manifestfile.Problems{s.document.Problem("", "%v", err)}
	}
	for i := range documents {
		if d := &documents[i]; d.IsTemplate() && (slices.Contains(verdict.Uses, d) || set.Check(d).Problems == nil) {
			problems = append(problems, s.addTemplate(d)...)
		}
	}
	return problems
}

func (s *submission) addTemplate(d *manifestfile.Document) manifestfile.Problems {
	c := companion{document: d, resource: workflow.GroupVersion.WithResource(workflow.ClusterTemplateResource)}
	if d.Kind == workflow.TemplateKind {
		c.resource.Resource = workflow.TemplateResource
		c.namespace = cmp.Or(d.Namespace, s.namespace)
	}
	var err error
	if c.manifest, err = asNew(d.JSON); err != nil {
		return manifestfile.Problems{d.Problem("", "%v", err)}
	}
	return s.add(c)
}

func (s *submission) addCompanions(documents []manifestfile.Document, notes io.Writer) (problems manifestfile.Problems) {
	for i := range documents {
		d := &documents[i]
		found, faults := d.Companion()
		problems = append(problems, faults...)
		if found == nil {
			// Other workflows are expected where templates are kept.
			if faults == nil && d != s.document && !d.IsTemplate() && (d.Argument == 0 || !d.IsArgo()) {
				noteSkipped(notes, d)
			}
			continue
		}
		if d == s.config { // Its other settings describe another cluster.
			continue
		}
		found.Object.SetResourceVersion("")
		found.Object.SetOwnerReferences(nil) // The owner is not here, so the object would be collected.
		manifest, err := json.Marshal(found.Object)
		if err != nil {
			return append(problems, d.Problem("", "%v", err))
		}
		c := companion{document: d, resource: found.Resource, manifest: manifest}
		if !found.ClusterScoped {
			c.namespace = cmp.Or(d.Namespace, s.namespace)
		}
		problems = append(problems, s.add(c)...)
	}
	return problems
}

func (s *submission) add(c companion) manifestfile.Problems {
	for _, first := range s.companions {
		d := c.document
		if first.resource == c.resource && first.namespace == c.namespace && first.document.Name == d.Name && d.Name != "" {
			return manifestfile.Problems{d.Problem("metadata.name", "%s %q is also defined at %s",
				d.Kind, d.Name, first.document.Place())}
		}
	}
	s.companions = append(s.companions, c)
	return nil
}

// asNew drops what another cluster recorded, so that an exported workflow runs afresh.
func asNew(manifest []byte) (_ []byte, err error) {
	var old metav1.PartialObjectMetadata
	var fields map[string]json.RawMessage
	if err := cmp.Or(json.Unmarshal(manifest, &old), json.Unmarshal(manifest, &fields)); err != nil {
		return nil, err
	}
	for _, label := range []string{workflow.LabelCompleted, workflow.LabelPhase, workflow.LabelInstanceID} {
		delete(old.Labels, label)
	}
	delete(fields, "status")
	meta := metav1.ObjectMeta{Name: old.Name, GenerateName: old.GenerateName, Labels: old.Labels, Annotations: old.Annotations}
	if fields["metadata"], err = json.Marshal(meta); err != nil {
		return nil, err
	}
	return json.Marshal(fields)
}

// submit creates the namespaces, the companions and then the workflow.
func (s *submission) submit(ctx context.Context, core corev1client.CoreV1Interface,
	workflows *client.Objects,
) (*workflow.Workflow, error) {
	if err := ensureNamespace(ctx, core, s.namespace); err != nil {
		return nil, s.document.Problem("", "%v", err)
	}
	for _, c := range s.companions {
		if err := c.create(ctx, core); err != nil {
			return nil, c.document.Problem("", "%v", err)
		}
	}
	stored, err := workflows.Submit(ctx, s.manifest, false)
	if err != nil {
		return nil, s.document.Problem("", "%v", err)
	}
	return stored.Decode(ctx)
}

func (c *companion) create(ctx context.Context, core corev1client.CoreV1Interface) error {
	if c.namespace != "" {
		if err := ensureNamespace(ctx, core, c.namespace); err != nil {
			return err
		}
	}
	root := dynamic.LegacyAPIPathResolverFunc(c.resource.GroupVersion().WithKind(c.document.Kind))
	err := core.RESTClient().Post().AbsPath(root, c.resource.Group, c.resource.Version).
		NamespaceIfScoped(c.namespace, c.namespace != "").Resource(c.resource.Resource).
		SetHeader("Content-Type", runtime.ContentTypeJSON).Body(c.manifest).Do(ctx).Error()
	if apierrors.IsAlreadyExists(err) && c.document.Kind == "ServiceAccount" {
		return nil // each namespace comes with its default one
	}
	return err
}

func ensureNamespace(ctx context.Context, core corev1client.CoreV1Interface, name string) error {
	_, err := core.Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}
