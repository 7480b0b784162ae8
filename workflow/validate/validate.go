// Package validate decides whether a workflow can run, for the controller and
// for tiphys lint alike. It reads nothing but the workflow.
//
// A false refusal is worse than a miss: whatever depends on a value that is
// only known at run time is accepted here and left to the engine.
package validate

import (
	"maps"
	"slices"
	"strings"

	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/tiphys-io/tiphys/workflow"
)

// maxWorkflowName is the longest label value, which the name becomes on each pod.
const maxWorkflowName = 63

// Workflow returns the reasons why wf cannot run, or nil. It does not change wf.
func Workflow(wf *workflow.Workflow) Problems {
	c := &checker{spec: &wf.Spec, reachable: true}
	c.checkMetadata(wf)
	refuse(c, "spec", c.spec)
	if c.spec.WorkflowTemplateRef != nil {
		return c.problems // the rest of the spec is in another object
	}
	c.indexTemplates()
	c.checkSpec()
	c.checkOnDelete(wf)

	// Checking a template appends those that it is the first to call.
	for i := 0; i < len(c.called); i++ {
		c.checkTemplate(c.called[i], nil)
	}
	c.reachable = false
	for i := range c.templates {
		if t := &c.templates[i]; !t.called {
			c.checkTemplate(t, nil)
		}
	}
	return c.problems
}

// checker holds the state of one validation.
type checker struct {
	report
	spec *workflow.Spec

	templates  []template
	byName     map[string]*template
	called     []*template
	parameters names    // of spec.arguments
	globals    *globals // gathered on first use

	defaultsSize, defaultsWork int // in bytes of JSON

	// faulted holds the annotations already refused, which many templates may inherit.
	faulted map[string]bool

	// reachable is false in templates that nothing calls. Their variables and
	// features do not matter, because they never run.
	reachable bool
}

func (c *checker) checkMetadata(wf *workflow.Workflow) {
	switch {
	case len(wf.Name) > maxWorkflowName:
		c.add("metadata.name", "has %d characters; the limit is %d", len(wf.Name), maxWorkflowName)
	case wf.Name != "":
		c.checkObjectName("metadata.name", wf.Name, false)
	case wf.GenerateName != "":
		c.checkObjectName("metadata.generateName", wf.GenerateName, true)
	default:
		c.add("metadata", "name or generateName is required")
	}
	c.checkAnnotations("metadata.annotations", wf.Annotations, onWorkflow)
}

func (c *checker) checkObjectName(path, name string, isPrefix bool) {
	if len(apivalidation.NameIsDNSSubdomain(name, isPrefix)) > 0 {
		c.add(path, "%q is not a valid name: use lower-case letters and digits, with '-' or '.' between them", name)
	}
}

func (c *checker) checkSpec() {
	spec := c.spec
	c.parameters = c.checkArguments("spec.arguments", &spec.Arguments, true)
	s := &scope{checker: c}

	if spec.Entrypoint == "" {
		c.add("spec.entrypoint", "is required: name the template to start with")
	} else if entry := c.findTemplate("spec.entrypoint", spec.Entrypoint); entry != nil {
		c.checkInputs("spec.entrypoint", entry, c.parameters)
		c.checkExitClash("spec", entry, spec.OnExit, spec.Hooks)
	}
	c.checkHandlers("spec", spec.OnExit, spec.Hooks, s)

	switch spec.Shutdown {
	case "", workflow.ShutdownStop, workflow.ShutdownTerminate:
	default:
		c.add("spec.shutdown", "%q is not Stop or Terminate", spec.Shutdown)
	}
	if spec.ActiveDeadlineSeconds != nil && *spec.ActiveDeadlineSeconds < 0 {
		c.add("spec.activeDeadlineSeconds", "must not be negative")
	}
	c.checkParallelism("spec", spec.Parallelism)
	c.checkRetry("spec", spec.RetryStrategy, s)
	c.checkPodSettings("spec", &spec.PodSettings)
	c.checkWorkflowMetadata("spec.workflowMetadata", spec.WorkflowMetadata, s)
	c.checkSharedAnnotations()

	// Arguments are data, and may well hold the text of another workflow.
	rest := *spec
	rest.Arguments, rest.Templates, rest.TemplateDefaults, rest.Hooks, rest.Metrics = workflow.Arguments{}, nil, nil, nil, nil
	checkTags(s, "spec", &rest)
}

func (c *checker) checkWorkflowMetadata(path string, metadata *workflow.WorkflowMetadata, s *scope) {
	if metadata == nil {
		return
	}
	for _, key := range sortedKeys(metadata.Labels) {
		c.checkLabel(path+".labels."+key, key, metadata.Labels[key])
	}
	for _, key := range sortedKeys(metadata.LabelsFrom) {
		field, expression := path+".labelsFrom."+key, metadata.LabelsFrom[key].Expression
		c.checkLabel(field, key, "")
		if expression == "" {
			c.add(field, "expression is required")
		}
		s.checkExpression(field+".expression", expression)
	}
	c.checkAnnotations(path+".annotations", metadata.Annotations, onWorkflow)
}

func (c *checker) checkLabel(path, key, value string) {
	if !hasTag(key) && len(validation.IsQualifiedName(key)) > 0 {
		c.add(path, "%q is not a valid label key: use an optional DNS prefix and '/', then at most 63 letters, digits, '-', '_' or '.'", key)
	}
	if !hasTag(value) && len(validation.IsValidLabelValue(value)) > 0 {
		c.add(path, "%q is not a valid label value: use at most 63 letters and digits, with '-', '_' or '.' between them", value)
	}
}

// hasTag reports whether text may only be known at run time.
func hasTag(text string) bool {
	return strings.Contains(text, "{{")
}

func sortedKeys[V any](m map[string]V) []string {
	if len(m) == 0 {
		return nil
	}
	return slices.Sorted(maps.Keys(m))
}
