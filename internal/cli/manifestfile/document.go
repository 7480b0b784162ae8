package manifestfile

import (
	"fmt"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/tiphys-io/tiphys/internal/base/nearmiss"
	"github.com/tiphys-io/tiphys/workflow"
)

// Document is one object in a file or, with no lines, in a cluster.
type Document struct {
	File string
	Line int
	// Argument is the index of the path that led to the file.
	Argument int
	// APIVersion and Kind are empty if the document is not a Kubernetes object.
	APIVersion, Kind string
	Namespace, Name  string
	JSON             []byte

	root *yaml.Node
}

// types decide what the unquoted values of each kind mean.
var types = map[string]reflect.Type{
	workflow.Kind:                reflect.TypeFor[workflow.Workflow](),
	workflow.TemplateKind:        reflect.TypeFor[workflow.WorkflowTemplate](),
	workflow.ClusterTemplateKind: reflect.TypeFor[workflow.WorkflowTemplate](),
	workflow.CronKind:            reflect.TypeFor[workflow.CronWorkflow](),
}

// Place returns "file:line", or the name of an object in a cluster.
func (d *Document) Place() string { return Problem{File: d.File, Line: d.Line}.Place() }

// Problem returns a problem at one of the document's fields, or with "" at its start.
func (d *Document) Problem(field, format string, args ...any) Problem {
	return Problem{File: d.File, Line: d.lineOf(field), Field: field, Message: fmt.Sprintf(format, args...)}
}

// addDocuments adds the object at root, or the objects that it lists.
func (r *reader) addDocuments(file string, c *converter, root *yaml.Node, depth int) error {
	if err := c.checkLimits(root, 1, depth); err != nil {
		return err
	}
	root = resolve(root)
	switch {
	case root.ShortTag() == "!!null":
		return nil
	case root.Kind == yaml.MappingNode:
		if err := c.flatten(root, depth); err != nil {
			return err
		}
	}
	d := Document{
		File: file, Line: root.Line, Argument: r.argument,
		APIVersion: textOf(root, "apiVersion"), Kind: textOf(root, "kind"), root: root,
	}
	if items := d.items(); items != nil {
		for _, item := range items.Content {
			if err := r.addDocuments(file, c, item, depth+1); err != nil {
				return err
			}
		}
		return nil
	}
	metadata := child(root, "metadata")
	d.Namespace, d.Name = textOf(metadata, "namespace"), textOf(metadata, "name")
	var err error
	if d.JSON, err = c.toJSON(root, types[d.Kind]); err != nil {
		return err
	}
	r.documents = append(r.documents, d)
	return nil
}

// items returns the objects in a List, or in a bare list as `argo list -o json` prints.
func (d *Document) items() *yaml.Node {
	if d.root.Kind == yaml.SequenceNode && len(d.root.Content) > 0 && textOf(resolve(d.root.Content[0]), "kind") != "" {
		return d.root
	}
	if items := child(d.root, "items"); items != nil && items.Kind == yaml.SequenceNode && strings.HasSuffix(d.Kind, "List") {
		return items
	}
	return nil
}

// child returns the value of a key, or nil if node is not a mapping with that key.
func child(node *yaml.Node, key string) *yaml.Node {
	if node == nil || node.Kind != yaml.MappingNode {
		return nil
	}
	for entry := range slices.Chunk(node.Content, 2) {
		if resolve(entry[0]).Value == key {
			return resolve(entry[1])
		}
	}
	return nil
}

func textOf(node *yaml.Node, key string) string {
	if value := child(node, key); value != nil && value.ShortTag() != "!!null" {
		return value.Value
	}
	return ""
}

// lineOf returns the line of a field such as spec.templates[2].name or, if the
// file does not have that field, of the nearest one that encloses it.
func (d *Document) lineOf(field string) int {
	line := d.Line
	for node := d.root; node != nil && field != ""; {
		var at *yaml.Node
		at, node, field = descend(node, strings.TrimPrefix(field, "."))
		if at == nil {
			break
		}
		line = at.Line
		node = resolve(node)
	}
	return line
}

// descend follows the first segment of a path, and returns where that is written.
func descend(node *yaml.Node, path string) (at, value *yaml.Node, rest string) {
	if inside, ok := strings.CutPrefix(path, "["); ok {
		segment, after, _ := strings.Cut(inside, "]")
		if i, err := strconv.Atoi(segment); err == nil && node.Kind == yaml.SequenceNode && i >= 0 && i < len(node.Content) {
			return node.Content[i], node.Content[i], after
		}
		path = segment + after
	}
	if node.Kind != yaml.MappingNode {
		return nil, nil, ""
	}
	// Label keys contain dots, so the longest matching key wins.
	for entry := range slices.Chunk(node.Content, 2) {
		after, ok := strings.CutPrefix(path, resolve(entry[0]).Value)
		if ok && (after == "" || after[0] == '.' || after[0] == '[') && (at == nil || len(after) < len(rest)) {
			at, value, rest = entry[0], entry[1], after
		}
	}
	return at, value, rest
}

// eventBindingKind is read by Argo's server, and by no controller.
const eventBindingKind = "WorkflowEventBinding"

// kinds are those that users of Argo Workflows write. Argo CD, Events and
// Rollouts share the API group, and their kinds are ignored.
var kinds = []string{workflow.Kind, workflow.TemplateKind, workflow.ClusterTemplateKind, workflow.CronKind, eventBindingKind}

// IsArgo reports whether the document is, or is plainly meant to be, a workflow, a
// template resource or a CronWorkflow. Set.Check says what is wrong with it, if anything.
func (d *Document) IsArgo() bool {
	group, _, _ := strings.Cut(d.APIVersion, "/")
	ourGroup := strings.Contains(group, "argo")
	otherGroup := !ourGroup && strings.Contains(group, ".")
	switch {
	case d.Kind == eventBindingKind:
		return false
	case slices.Contains(kinds, d.Kind) && !otherGroup:
		return true
	case ourGroup && (d.Kind == "" || nearmiss.Closest(d.Kind, slices.Values(kinds)) != ""):
		return true
	}
	spec := child(d.root, "spec")
	return child(spec, "entrypoint") != nil && child(spec, "templates") != nil
}

// TestInfix comes before the extension of a file that holds tests of a workflow.
const TestInfix = ".test"

// IsTestFile reports whether a file's name is that of a workflow's tests.
func IsTestFile(path string) bool {
	extension := filepath.Ext(path)
	return IsManifestFile(path) && strings.HasSuffix(strings.TrimSuffix(path, extension), TestInfix)
}

// IsTest reports whether the document holds tests, which only `tiphys test` reads.
func (d *Document) IsTest() bool { return d.Kind == "" && IsTestFile(d.File) && !d.IsArgo() }

// IsTemplate reports whether the document is a WorkflowTemplate or a ClusterWorkflowTemplate.
func (d *Document) IsTemplate() bool {
	return (d.Kind == workflow.TemplateKind || d.Kind == workflow.ClusterTemplateKind) && d.IsArgo()
}

func (d *Document) checkType() Problems {
	switch want := workflow.GroupVersion.String(); {
	case d.Kind == "":
		return Problems{d.Problem("kind", "is required; want %s", workflow.Kind)}
	case types[d.Kind] == nil:
		return Problems{d.Problem("kind", "%q is not a kind of workflow%s", d.Kind, nearmiss.Hint(d.Kind, slices.Values(kinds)))}
	case d.APIVersion == "":
		return Problems{d.Problem("apiVersion", "is required; want %s", want)}
	case d.APIVersion != want:
		return Problems{d.Problem("apiVersion", "want %s, not %q", want, d.APIVersion)}
	}
	return nil
}
