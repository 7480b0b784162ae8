// Package validate decides whether a workflow can run, for the controller and
// for tiphys lint alike. It reads nothing but what it is given.
//
// A false refusal is worse than a miss: whatever depends on a value that is
// only known at run time is accepted here and left to the engine. A fault that
// a run may never meet is reported, but does not keep the workflow from starting.
package validate

import (
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/annotated"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

// maxWorkflowName is the longest label value, which the name becomes on each pod.
const maxWorkflowName = 63

func review(wf *workflow.Workflow, resources Resources) Findings {
	c := &checker{spec: wf.EffectiveSpec(), meta: &wf.ObjectMeta, resources: resources, reachable: true}
	c.checkMetadata(&wf.ObjectMeta)
	if wf.Spec.WorkflowTemplateRef != nil && wf.Status.StoredSpec == nil {
		c.checkBasedOnTemplate(wf)
	} else {
		c.checkAll(wf.Annotations)
	}
	return c.findings()
}

// ReviewTemplate is Review for a template resource, all of which is checked.
// It accepts what a workflow may yet supply, such as an entrypoint or parameters.
func ReviewTemplate(resource *workflow.WorkflowTemplate, resources Resources) Findings {
	c := &checker{spec: &resource.Spec, meta: &resource.ObjectMeta, resources: resources, reachable: true, partial: true}
	c.checkMetadata(&resource.ObjectMeta)
	c.checkAll(nil)
	return c.findings()
}

func (c *checker) checkAll(annotations map[string]string) {
	c.checkExecutorPlugins()
	own := c.indexTemplates()
	c.checkSpec()
	c.checkOnDelete(annotations)
	c.checkGroup(annotations)
	if c.partial {
		for i := range own {
			c.markCalled(&own[i])
		}
	}

	// Checking a template appends those that it is the first to call.
	for i := 0; i < len(c.called); i++ {
		c.enter(c.called[i].library)
		c.checkTemplate(c.called[i], nil)
	}
	for _, s := range c.withInputs {
		c.enter(s.template.library)
		c.checkFallbacks(s)
	}
	for _, t := range c.takings {
		c.enter(t.template.library)
		c.at(t.origin, func() { c.graded(atRunTime, func() { c.checkTaking(t) }) })
	}
	if c.spec.WorkflowTemplateRef != nil {
		return // the other templates are for other workflows
	}
	c.reachable = false
	for i := range own {
		if t := &own[i]; !t.called {
			c.enter(t.library)
			c.checkTemplate(t, nil)
		}
	}
}

// checker holds the state of one validation.
type checker struct {
	report
	spec *workflow.Spec
	meta *metav1.ObjectMeta
	// partial is set for a template resource, which its workflows complete.
	partial bool

	resources Resources
	libraries map[workflow.WorkflowTemplateRef]*library
	library   *library // in which a plain template name is looked up

	called []*template
	calls  []call
	// withInputs are the scopes of the templates with inputs, whose own values are checked once all callers are known.
	withInputs []*scope
	takings    []taking

	parameters names    // of spec.arguments
	globals    *globals // gathered on first use

	// env bounds the cost of evaluating conditions.
	env tmpl.Env
	// volumes are the workflow's, gathered on first use.
	volumes *volumeNames

	defaultsSize, defaultsWork int // in bytes of JSON

	// reported holds the annotations already refused, which many templates may inherit.
	reported map[Problem]bool

	// reachable is false in templates that nothing calls. Their variables and
	// features do not matter, because they never run.
	reachable bool
}

// Name returns the reasons why the API server would refuse an object's name, or nil.
func Name(meta *metav1.ObjectMeta) Problems {
	var c checker
	c.checkOwnName(meta)
	return c.problems
}

func (c *checker) checkOwnName(meta *metav1.ObjectMeta) {
	switch {
	case meta.Name != "":
		c.checkObjectName("metadata.name", meta.Name, false)
	case meta.GenerateName != "":
		c.checkObjectName("metadata.generateName", meta.GenerateName, true)
	default:
		c.add("metadata", "name or generateName is required")
	}
}

func (c *checker) checkMetadata(meta *metav1.ObjectMeta) {
	if len(meta.Name) > maxWorkflowName && !c.partial {
		c.add("metadata.name", "has %d characters; the limit is %d", len(meta.Name), maxWorkflowName)
	} else {
		c.checkOwnName(meta)
	}
	here := onWorkflow
	if c.partial {
		here = nowhere
	}
	c.checkAnnotations("metadata.annotations", meta.Annotations, here)
}

func (c *checker) checkSpec() {
	spec := c.spec
	c.parameters = c.checkArguments("spec.arguments", &spec.Arguments, true)
	s := &scope{checker: c}

	c.checkEntrypoint()
	c.checkHandlers("spec", spec.OnExit, spec.Hooks, s)

	switch spec.Shutdown {
	case "", workflow.ShutdownStop, workflow.ShutdownTerminate:
	default:
		c.add("spec.shutdown", "%q is not Stop or Terminate", spec.Shutdown)
	}
	checkNotNegative(c, "spec.activeDeadlineSeconds", spec.ActiveDeadlineSeconds)
	if spec.Parallelism != nil && *spec.Parallelism < 1 {
		c.add("spec.parallelism", "must be at least 1, or nothing could start")
	}
	c.graded(asRisk, func() {
		c.checkRetry("spec", spec.RetryStrategy, &scope{checker: c, perStep: true})
		c.checkMetrics("spec", spec.Metrics)
	})
	c.checkPodSettings("spec", &spec.PodSettings)
	if metadata := spec.PodMetadata; metadata != nil {
		c.graded(asRisk, func() {
			c.checkLabels("spec.podMetadata.labels", metadata.Labels)
			// A tag that stays as text is no valid label.
			checkTags(s, "spec.podMetadata", &workflow.Metadata{Labels: metadata.Labels})
		})
	}
	c.checkWorkflowMetadata("spec.workflowMetadata", spec.WorkflowMetadata, s)
	c.checkSharedAnnotations()
	c.checkSynchronization("spec", spec.Synchronization)
	c.checkHousekeeping()
	c.checkSpecTags()
}

// checkSpecTags leaves out the arguments, which are data, and may well hold the text of another workflow.
func (c *checker) checkSpecTags() {
	rest := *c.spec
	rest.Arguments, rest.Templates, rest.TemplateDefaults, rest.Hooks, rest.Metrics = workflow.Arguments{}, nil, nil, nil, nil

	shared := workflow.Spec{PodSettings: workflow.PodSettings{PodSpecPatch: rest.PodSpecPatch}}
	if metadata := rest.PodMetadata; metadata != nil {
		shared.PodMetadata = &workflow.Metadata{Annotations: metadata.Annotations}
	}
	if metadata := rest.WorkflowMetadata; metadata != nil {
		shared.WorkflowMetadata = &workflow.WorkflowMetadata{Annotations: metadata.Annotations}
		rest.WorkflowMetadata = &workflow.WorkflowMetadata{Labels: metadata.Labels, LabelsFrom: metadata.LabelsFrom}
	}
	rest.PodMetadata, rest.PodSpecPatch = nil, ""
	checkTags(&scope{checker: c, lenient: true}, "spec", &shared)

	mayBeUnused := workflow.Spec{RetryStrategy: rest.RetryStrategy}
	mayBeUnused.Volumes = rest.Volumes
	rest.RetryStrategy, rest.Volumes = nil, nil
	c.graded(asRisk, func() { checkTags(&scope{checker: c}, "spec", &mayBeUnused) })

	checkTags(&scope{checker: c}, "spec", &rest)
}

func (c *checker) checkEntrypoint() {
	const field = "spec.entrypoint"
	if c.spec.Entrypoint == "" {
		if !c.partial {
			c.add(field, "is required: name the template to start with")
		}
		return
	}
	if entry := c.findTemplate(field, c.spec.Entrypoint); entry != nil && !c.partial {
		entry.isEntry = true
		c.checkInputs(field, entry, c.parameters, c.spec.Arguments.Artifacts)
		c.checkExitClash("spec", entry, c.spec.OnExit, c.spec.Hooks)
	}
}

func (c *checker) checkWorkflowMetadata(path string, metadata *workflow.WorkflowMetadata, s *scope) {
	if metadata == nil {
		return
	}
	c.checkLabels(path+".labels", metadata.Labels)
	for _, key := range sortedKeys(metadata.LabelsFrom) {
		field, expression := path+".labelsFrom."+key, metadata.LabelsFrom[key].Expression
		c.checkLabel(field, key, "")
		if expression == "" {
			c.add(field, "expression is required")
		}
		s.checkExpression(field+".expression", expression)
	}
	c.checkAnnotations(path+".annotations", metadata.Annotations, onWorkflow)
	for _, key := range sortedKeys(metadata.Annotations) {
		// In any other annotation, a tag may stay as text. Those of a group have a stricter check.
		if places[key] == onWorkflow && !slices.Contains(annotated.GroupKeys, key) {
			s.checkText(path+".annotations."+key, metadata.Annotations[key])
		}
	}
}

func sortedKeys[V any](m map[string]V) []string {
	if len(m) == 0 {
		return nil
	}
	return slices.Sorted(maps.Keys(m))
}

func namesOf[T any](items []T, name func(T) string) (names []string) {
	for _, item := range items {
		names = append(names, name(item))
	}
	return names
}

func artifactName(a workflow.Artifact) string { return a.Name }
