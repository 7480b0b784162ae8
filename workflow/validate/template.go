package validate

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/defaults"
)

// template is a workflow's template with its defaults applied, and what callers
// need to know of it without reading it again.
type template struct {
	*workflow.Template
	written *workflow.Template // without the defaults
	library *library
	path    string
	depth   int // of inline nesting
	called  bool
	isEntry bool

	inputs, outputs   names
	required          []string // inputs that a caller must supply
	requiredArtifacts []string
	hasOnExitTask     bool
	hasTaggedOutput   bool
	// uses counts its calls, and these two maps the calls that pass each parameter and artifact.
	uses                    int
	passed, passedArtifacts map[string]int
	graph                   *graph       // nil until its steps or tasks are checked
	volumes                 *volumeNames // gathered on first use
	exitChecked             bool         // against spec.arguments, which are the same for every caller
}

func (c *checker) prepare(path string, written *workflow.Template) template {
	merged := c.applyDefaults(path, written)
	t := template{
		Template: merged,
		written:  written,
		library:  c.library,
		path:     path,
		inputs:   c.checkParameterNames(path+".inputs", merged.Inputs.Parameters, false),
		outputs:  c.checkParameterNames(path+".outputs", merged.Outputs.Parameters, true),
	}
	for _, p := range t.Inputs.Parameters {
		if !yieldsValue(&p) {
			t.required = append(t.required, p.Name)
		}
	}
	slices.Sort(t.required)
	t.required = slices.Compact(t.required)
	for i := range t.Inputs.Artifacts {
		if a := &t.Inputs.Artifacts[i]; !a.Optional && a.Kind() == "" && a.From == "" {
			t.requiredArtifacts = append(t.requiredArtifacts, a.Name)
		}
	}
	t.hasTaggedOutput = hasTaggedKey(t.outputs)
	isOnExit := func(task workflow.Task) bool { return task.Name == "onExit" }
	t.hasOnExitTask = t.DAG != nil && slices.ContainsFunc(t.DAG.Tasks, isOnExit)
	return t
}

// maxDefaultsWork bounds the size of spec.templateDefaults times the number of
// templates, which a small workflow could otherwise make enormous.
const maxDefaultsWork = 16 << 20

func (c *checker) applyDefaults(path string, written *workflow.Template) *workflow.Template {
	if c.spec.TemplateDefaults == nil || c.defaultsWork > maxDefaultsWork {
		return written
	}
	if c.defaultsSize == 0 {
		data, _ := json.Marshal(c.spec.TemplateDefaults) // Apply reports a failure
		c.defaultsSize = len(data)
	}
	c.defaultsWork += c.defaultsSize
	if c.defaultsWork > maxDefaultsWork {
		c.add("spec.templateDefaults", "copied into every template, it comes to more than %d MiB", maxDefaultsWork>>20)
		return written
	}
	merged, err := defaults.Apply(written, c.spec.TemplateDefaults)
	if err != nil {
		c.add(path, "cannot apply spec.templateDefaults: %v", err)
		return written
	}
	return merged
}

// checkTemplate checks t itself. An inline template also sees the variables of its caller.
func (c *checker) checkTemplate(t *template, caller *scope) {
	s := &scope{checker: c, template: t, caller: caller}
	c.at(origin{site: site{template: t}}, func() {
		c.checkKind(t)
		c.checkSettings(t, s)
		c.checkOwnTags(t, s)
		c.checkBody(t, s)
		t.graph = s.graph
		c.checkOutputs(t, s)
		c.checkOutputArtifacts(t, s)
	})
}

func (c *checker) checkSettings(t *template, s *scope) {
	c.checkInputArtifacts(t)
	c.checkArchiveLocation(t)
	c.checkTemplateAnnotations(t)
	c.checkLimits(t)
	c.checkRetry(t.path, t.RetryStrategy, s)
	if t.leaf() {
		c.checkPodSettings(t.path, &t.PodSettings)
	} else {
		c.refuseWindows(t.path, &t.PodSettings) // its pods inherit its node selector
	}
	c.checkSynchronization(t.path, t.Synchronization)
	c.graded(atRunTime, func() { c.checkMemoize(t.path, t.Memoize) })
	c.graded(asRisk, func() { c.checkMetrics(t.path, t.Metrics) })
}

// checkOwnTags leaves out steps, tasks and outputs, which see other variables, and metrics, which have a language of their own.
func (c *checker) checkOwnTags(t *template, s *scope) {
	if c.reachable && len(t.Inputs.Parameters)+len(t.Inputs.Artifacts) > 0 {
		c.withInputs = append(c.withInputs, new(*s))
	}
	if !t.leaf() {
		c.checkTagsWithoutPod(t, s)
		return
	}
	rest := *t.Template
	rest.Inputs, rest.Outputs, rest.Metrics = withoutFallbacks(t.Inputs), workflow.Outputs{}, nil
	if _, ok := t.Metadata.Annotations[workflow.AnnotationShutdownCommand]; ok && !t.hasMain() {
		// It comes from the defaults, which mean it for the templates that have a main container.
		rest.Metadata.Annotations = t.written.Metadata.Annotations
	}
	checkTags(s, t.path, &rest)
}

// checkTagsWithoutPod checks only the fields that have an effect. spec.templateDefaults brings others, which are for pods.
func (c *checker) checkTagsWithoutPod(t *template, s *scope) {
	used := workflow.Template{
		Annotations: t.Annotations, Inputs: withoutFallbacks(t.Inputs), Suspend: t.Suspend,
		RetryStrategy: t.RetryStrategy, Synchronization: t.Synchronization, Memoize: t.Memoize,
	}
	// Each of its pods expands these with its own variables.
	inherited := workflow.PodSettings{NodeSelector: t.NodeSelector, Affinity: t.Affinity, Tolerations: t.Tolerations}
	c.graded(atRunTime, func() {
		checkTags(s, t.path, &used)
		checkTags(&scope{checker: c}, t.path, &inherited)
	})
}

const maxName = 128

// checkName checks the name of a template, a step or a task.
func (c *checker) checkName(path, name string) {
	switch {
	case name == "":
		c.add(path+".name", "is required")
	case len(name) > maxName:
		c.add(path+".name", "has %d characters; the limit is %d", len(name), maxName)
	case name[0] == '-' || !isWord(name, "-"):
		c.add(path+".name", "%q is not a valid name: use letters, digits and '-', and do not start with '-'", name)
	}
}

// isWord reports whether text has only ASCII letters, digits and bytes of extra.
func isWord(text, extra string) bool {
	for _, b := range []byte(text) {
		alphanumeric := 'a' <= b && b <= 'z' || 'A' <= b && b <= 'Z' || '0' <= b && b <= '9'
		if !alphanumeric && strings.IndexByte(extra, b) < 0 {
			return false
		}
	}
	return true
}
