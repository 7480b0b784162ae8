package manifestfile

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tiphys-io/tiphys/internal/base/nearmiss"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/validate"
)

// A Set is the documents that can refer to each other.
type Set struct {
	// Overrides apply to each workflow and CronWorkflow.
	Overrides []Parameter
	// Namespace is that of a document which names none. If it is "", such a document goes with any namespace.
	Namespace string
	// Complete lists the kinds of template resource that exist only in the set. A reference to a missing one is a
	// problem.
	Complete []string
	// Elsewhere, if it is set, finds the template resources that are not among the documents.
	Elsewhere validate.Resources
	// NamesOptional makes a note of a workflow that has no name, since whoever submits it can give it one.
	NamesOptional bool
	// Defaults are those of the workflows to be checked, or nil.
	Defaults *workflow.Workflow

	byName    map[objectName][]*Document
	templates map[*Document]*decodedTemplate
}

type objectName struct{ kind, name string }

// NewSet keeps the template resources and the ConfigMaps among documents.
func NewSet(documents []Document) *Set {
	s := &Set{byName: map[objectName][]*Document{}, templates: map[*Document]*decodedTemplate{}}
	for i := range documents {
		if d := &documents[i]; d.IsTemplate() || d.Kind == "ConfigMap" {
			name := objectName{d.Kind, d.Name}
			s.byName[name] = append(s.byName[name], d)
		}
	}
	return s
}

func (s *Set) namespaceOf(d *Document) string {
	if d.Kind == workflow.ClusterTemplateKind {
		return ""
	}
	return cmp.Or(d.Namespace, s.Namespace)
}

// find resolves a reference made by from, or returns nil. Among several matches, as in a tree with a folder for each
// environment, it prefers the exact namespace, and then the nearest file.
func (s *Set) find(from *Document, namespace string, name objectName) *Document {
	var found *Document
	var best []int
	for _, d := range s.byName[name] {
		exact := 0
		if its := s.namespaceOf(d); its == namespace {
			exact = 1
		} else if its != "" && namespace != "" {
			continue
		}
		if rank := []int{exact, sharedSegments(from.File, d.File)}; slices.Compare(rank, best) > 0 {
			found, best = d, rank
		}
	}
	return found
}

func sharedSegments(a, b string) (n int) {
	first, second := strings.Split(filepath.ToSlash(a), "/"), strings.Split(filepath.ToSlash(b), "/")
	for n < min(len(first), len(second)) && first[n] == second[n] {
		n++
	}
	return n
}

// notFoundError says why find returned nil.
func (s *Set) notFoundError(namespace string, name objectName) error {
	if elsewhere := s.byName[name]; len(elsewhere) > 0 {
		return fmt.Errorf("there is no %s %q in namespace %q, only in %q",
			name.kind, name.name, namespace, s.namespaceOf(elsewhere[0]))
	}
	var others []string
	for other := range s.byName {
		if other.kind == name.kind {
			others = append(others, other.name)
		}
	}
	hint := nearmiss.Hint(name.name, slices.Values(others))
	if name.kind == workflow.TemplateKind && s.byName[objectName{workflow.ClusterTemplateKind, name.name}] != nil {
		hint = "; for the " + workflow.ClusterTemplateKind + " of that name, set clusterScope: true"
	}
	return fmt.Errorf("there is no %s %q%s", name.kind, name.name, hint)
}

type decodedTemplate struct {
	resource       *workflow.WorkflowTemplate
	wrong, unknown validate.Problems
}

// decodeTemplate decodes a template resource once, however many refer to it.
func (s *Set) decodeTemplate(d *Document) *decodedTemplate {
	if s.templates[d] == nil {
		wf, wrong, unknown := validate.Decode(d.JSON)
		resource := &workflow.WorkflowTemplate{TypeMeta: wf.TypeMeta, ObjectMeta: wf.ObjectMeta, Spec: wf.Spec}
		s.templates[d] = &decodedTemplate{resource, wrong, unknown}
	}
	return s.templates[d]
}
