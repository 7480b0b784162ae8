package cli

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/internal/client"
	"github.com/tiphys-io/tiphys/internal/source"
	"github.com/tiphys-io/tiphys/workflow"
)

// A submission is what a file asks to run: one workflow and the objects that it reads.
type submission struct {
	document   *source.Document
	namespace  string
	manifest   []byte
	companions []companion
}

type companion struct {
	document *source.Document
	resource string
	object   object
}

type object interface {
	metav1.Object
	runtime.Object
}

// readSubmission reports every problem in the file at once, and on notes what it skips.
func readSubmission(path string, stdin io.Reader, notes io.Writer, overrides []source.Parameter) (*submission, error) {
	if info, err := os.Stat(path); path != "-" && err == nil && info.IsDir() {
		return nil, fmt.Errorf("%s is a directory; name one file", path)
	}
	documents, err := source.Read(path, stdin)
	problems := []error{err}
	s := &submission{}
	for i := range documents {
		d := &documents[i]
		if d.IsArgo() {
			problems = append(problems, s.setWorkflow(d, overrides))
		} else if resource, empty := companionType(d); empty != nil {
			problems = append(problems, s.addCompanion(d, resource, empty))
		} else {
			note := fmt.Sprintf("%s:%d: note: skipped %s", d.File, d.Line, cmp.Or(d.Kind, "a document with no kind"))
			_, _ = fmt.Fprintln(notes, display.Clean(note))
		}
	}
	if err := errors.Join(problems...); err != nil {
		return nil, err
	}
	if s.document == nil {
		return nil, fmt.Errorf("no workflow found in %s", path)
	}
	return s, nil
}

func problemIn(d *source.Document, format string, args ...any) error {
	return source.Problem{File: d.File, Line: d.Line, Message: fmt.Sprintf(format, args...)}
}

func (s *submission) setWorkflow(d *source.Document, overrides []source.Parameter) error {
	wf, manifest, err := d.Workflow(overrides)
	if err != nil {
		return err
	}
	if s.document != nil {
		return problemIn(d, "this is a second workflow, after the one at line %d; run takes one", s.document.Line)
	}
	s.document, s.namespace = d, cmp.Or(wf.Namespace, metav1.NamespaceDefault)
	s.manifest, err = asNew(manifest, &wf.ObjectMeta)
	return err
}

// asNew drops what another cluster recorded, so that an exported workflow runs afresh.
func asNew(manifest []byte, old *metav1.ObjectMeta) ([]byte, error) {
	meta := metav1.ObjectMeta{Name: old.Name, GenerateName: old.GenerateName, Labels: maps.Clone(old.Labels), Annotations: old.Annotations}
	for _, label := range []string{workflow.LabelCompleted, workflow.LabelPhase, workflow.LabelInstanceID} {
		delete(meta.Labels, label)
	}
	var fields map[string]json.RawMessage
	err := json.Unmarshal(manifest, &fields)
	if err != nil {
		return nil, err
	}
	delete(fields, "status")
	if fields["metadata"], err = json.Marshal(meta); err != nil {
		return nil, err
	}
	return json.Marshal(fields)
}

func companionType(d *source.Document) (resource string, empty object) {
	switch d.Kind {
	case "ConfigMap":
		return "configmaps", &corev1.ConfigMap{}
	case "Secret":
		return "secrets", &corev1.Secret{}
	case "PersistentVolumeClaim":
		return "persistentvolumeclaims", &corev1.PersistentVolumeClaim{}
	}
	return "", nil
}

func (s *submission) addCompanion(d *source.Document, resource string, into object) error {
	decoder := json.NewDecoder(bytes.NewReader(d.JSON))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(into)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		message := fmt.Sprintf("want %s, not %s", wrong.Type, wrong.Value)
		return source.Problem{File: d.File, Line: d.LineOf(wrong.Field), Field: wrong.Field, Message: message}
	}
	switch {
	case err != nil:
		return problemIn(d, "%s: %v", d.Kind, err)
	case d.APIVersion != "v1":
		return problemIn(d, "apiVersion: want v1, not %q", d.APIVersion)
	case into.GetName() == "":
		return problemIn(d, "metadata.name: is required")
	}
	into.SetResourceVersion("")
	into.SetOwnerReferences(nil) // The owner is not here, so the object would be collected.
	s.companions = append(s.companions, companion{document: d, resource: resource, object: into})
	return nil
}

// submit creates the namespaces, the companions and then the workflow.
func (s *submission) submit(ctx context.Context, core corev1client.CoreV1Interface, workflows *client.Workflows) (*workflow.Workflow, error) {
	if err := ensureNamespace(ctx, core, s.namespace); err != nil {
		return nil, problemIn(s.document, "%v", err)
	}
	for _, c := range s.companions {
		namespace := cmp.Or(c.object.GetNamespace(), s.namespace)
		err := ensureNamespace(ctx, core, namespace)
		if err == nil {
			err = core.RESTClient().Post().Namespace(namespace).Resource(c.resource).Body(c.object).Do(ctx).Error()
		}
		if err != nil {
			return nil, problemIn(c.document, "%v", err)
		}
	}
	wf, err := workflows.Create(ctx, s.manifest)
	if err != nil {
		return nil, problemIn(s.document, "%v", err)
	}
	return wf, nil
}

func ensureNamespace(ctx context.Context, core corev1client.CoreV1Interface, name string) error {
	_, err := core.Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}
