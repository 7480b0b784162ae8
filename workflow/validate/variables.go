package validate

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/tiphys-io/tiphys/internal/base/nearmiss"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
	"github.com/tiphys-io/tiphys/workflow/internal/variable"
)

// Each function here judges the variables under one root. It takes the name
// after the root, and returns why the variable has no value, or "".

const scheduledTime = "workflow.scheduledTime"

// oneOf judges a segment that has a fixed set of values.
func (s *scope) oneOf(segment string, known []string) string {
	if slices.Contains(known, segment) {
		return ""
	}
	return "no such variable" + s.hint(segment, slices.Values(known))
}

// declared judges the name of a parameter. A missing name is the whole collection.
func (s *scope) declared(name string, among names, missing string) string {
	if name == "" || among[name] != nil {
		return ""
	}
	return fmt.Sprintf("%s %q%s", missing, name, s.hint(name, maps.Keys(among)))
}

// declaredArtifact is declared for an artifact, whose name may be followed by one of its fields.
func (s *scope) declaredArtifact(reference string, among []workflow.Artifact, missing string) string {
	name, _, _ := strings.Cut(reference, ".")
	if name == "" || workflow.FindArtifact(among, name) != nil || hasTaggedArtifact(among) {
		return ""
	}
	return fmt.Sprintf("%s %q%s", missing, name, s.hint(name, slices.Values(namesOf(among, artifactName))))
}

// wholeCollection judges a reference that stops at a collection, which only an expression can use.
func wholeCollection(r reference) string {
	if r.InExpression {
		return ""
	}
	return "the name is incomplete"
}

func (s *scope) workflowVariable(r reference, name string) string {
	field, rest, _ := strings.Cut(name, ".")
	switch field {
	case variable.Labels, variable.Annotations:
		s.checkMetadataKey(r, field, rest)
		return ""
	case variable.ScheduledTime:
		if _, scheduled := s.meta.Annotations[workflow.AnnotationScheduledTime]; rest == "" && !scheduled && !s.partial {
			return "only a workflow that a CronWorkflow made has one"
		}
	case variable.Parameters:
		if rest == "json" || s.partial {
			return ""
		}
		return s.declared(rest, s.parameters, "spec.arguments has no parameter")
	case variable.Outputs:
		return s.globalVariable(r, rest)
	case variable.CreationTimestamp:
		if _, ok := tmpl.Strftime(rest, time.Time{}); ok || rest == "" {
			return ""
		}
		return s.oneOf(rest, []string{"s", "RFC3339"})
	}
	if rest != "" && slices.Contains(variable.OfWorkflow, field) {
		return "no such variable"
	}
	return s.oneOf(field, variable.OfWorkflow)
}

// checkMetadataKey only notes a missing label or annotation, because whoever submits the workflow may add it.
func (s *scope) checkMetadataKey(r reference, field, key string) {
	if key == "" || key == "json" || s.partial || r.InExpression {
		return
	}
	metadata := cmp.Or(s.spec.WorkflowMetadata, &workflow.WorkflowMetadata{})
	present, added := s.meta.Annotations, metadata.Annotations
	computed := false
	if field == variable.Labels {
		present, added = s.meta.Labels, metadata.Labels
		_, computed = metadata.LabelsFrom[key]
	}
	_, isPresent := present[key]
	_, isAdded := added[key]
	if !isPresent && !isAdded && !computed && !strings.HasPrefix(key, "workflows.argoproj.io/") {
		hint := s.hint(key, maps.Keys(present))
		s.addGraded(asNote, r.path, "%s has no value, unless the workflow is submitted with it%s", r.Name, hint)
	}
}

func (s *scope) globalVariable(r reference, name string) string {
	kind, rest, _ := strings.Cut(name, ".")
	switch {
	case kind != "" && !slices.Contains(variable.OfArguments, kind):
		return s.oneOf(kind, variable.OfArguments)
	case rest == "":
		return wholeCollection(r)
	case s.globalOutputs().dynamic:
		return ""
	case kind == "artifacts":
		return s.declaredArtifact(rest, s.globalOutputs().artifacts, "no output artifact has the globalName")
	}
	return s.declared(rest, s.globalOutputs().names, "no output has the globalName")
}

func (s *scope) inputVariable(name string) string {
	kind, rest, _ := strings.Cut(name, ".")
	switch {
	case kind == "artifacts":
		return s.declaredArtifact(rest, s.template.Inputs.Artifacts, s.template.title()+" has no input artifact")
	case kind != "parameters":
		return s.oneOf(kind, variable.OfArguments)
	}
	return s.declared(rest, s.template.inputs, s.template.title()+" has no input")
}

func (s *scope) outputVariable(r reference, name string) string {
	kind, rest, _ := strings.Cut(name, ".")
	output, isPath := strings.CutSuffix(rest, ".path")
	switch {
	case !isPath || !s.template.leaf() || r.InExpression:
	case kind == "parameters":
		return s.declared(output, s.template.outputs, s.template.title()+" has no output")
	case kind == "artifacts":
		return s.declaredArtifact(output, s.template.Outputs.Artifacts, s.template.title()+" has no output artifact")
	}
	return "" // plain text: other tools use this root too
}

func (s *scope) podVariable(name string) string {
	if name == "name" && !s.template.leaf() && !s.passed {
		return s.template.title() + " has no pod"
	}
	return s.oneOf(name, variable.OfNode)
}

// nodeVariable refuses only a near miss: scripts use this root for other tools' templates.
func (s *scope) nodeVariable(name string) string {
	if nearmiss.Closest(name, slices.Values(variable.OfNode)) == "" {
		return ""
	}
	return s.oneOf(name, variable.OfNode)
}

// retryVariable lets a pod template name the attempt whether or not it is
// retried, because Argo leaves the tag as text there.
func (s *scope) retryVariable(name string) string {
	retried := s.template.RetryStrategy != nil || s.spec.RetryStrategy != nil || s.partial
	switch {
	case !retried && !s.passed && !s.template.leaf():
		return s.template.title() + " has no retryStrategy"
	case name == "":
		return ""
	}
	return s.oneOf(name, variable.OfLastRetry)
}

func (s *scope) itemVariable(r reference, key string) string {
	m := s.member
	switch {
	case m == nil && s.inHook:
		return ""
	case m == nil && key == "" && !r.InExpression && s.template.leaf():
		return "" // plain text, as in an Ansible playbook
	case m == nil:
		return "only the step or task that loops has an item; pass it as an argument"
	case !m.Loops():
		return fmt.Sprintf("%s %q has no withItems, withParam or withSequence", s.graph.noun, m.Name)
	case key == "" || r.InExpression || m.WithParam != "":
		return ""
	case m.WithSequence != nil:
		return "the items of a sequence have no keys"
	}
	first, _, _ := strings.Cut(key, ".")
	if keys := m.keys(); len(m.WithItems) > 0 && keys[key] == nil && keys[first] == nil && !strings.HasPrefix(key, "[") {
		return fmt.Sprintf("no item has the key %q%s", key, s.hint(key, maps.Keys(keys)))
	}
	return ""
}

func (s *scope) memberVariable(r reference, root, name string) string {
	g := s.graph
	switch {
	case name == "name":
		return ""
	case g == nil && !s.template.Kind().CallsTemplates():
		return fmt.Sprintf("%s has no %s; pass the value as an argument", s.template.title(), root)
	case g == nil:
		return "only the steps, tasks and outputs of a template can use this"
	case g.root != root:
		return fmt.Sprintf("%s has no %s; did you mean %q?", s.template.title(), root, g.root+"."+name)
	}
	name, field, _ := strings.Cut(name, ".")
	producer := g.byName[name]
	switch {
	case producer == nil && g.dynamic:
		return ""
	case producer == nil:
		return fmt.Sprintf("there is no %s %q%s", g.noun, name, s.hint(name, maps.Keys(g.byName)))
	}
	if fault := s.memberField(r, producer, field); fault != "" {
		return fault
	}
	s.checkOrder(r, producer)
	return ""
}

// checkOrder reports a variable that is read before its producer has finished.
func (s *scope) checkOrder(r reference, producer *member) {
	switch user := s.member; {
	case user == nil, user == producer && s.inHook:
	case user == producer:
		s.addGraded(atRunTime, r.path, "%s: a %s can use its own variables only in its hooks", r.Name, s.graph.noun)
	case s.graph.root == "tasks":
		s.graph.uses = append(s.graph.uses, use{r.path, r.Name, user.position, producer.position, s.origin})
	case producer.position >= user.position:
		s.addGraded(atRunTime, r.path, "%s: step %q is not in an earlier group than %q", r.Name, producer.Name, user.Name)
	}
}

func (s *scope) memberField(r reference, producer *member, name string) string {
	field, rest, _ := strings.Cut(name, ".")
	switch {
	case name == "" || name == "outputs":
		return wholeCollection(r)
	case field != "outputs" && rest != "" && slices.Contains(variable.OfMember, field):
		return "no such variable"
	case field == variable.IP && producer.callee != nil && !producer.callee.isDaemon() && !r.InExpression:
		return producer.callee.title() + " is not a daemon, so it has no address"
	case field == variable.ExitCode && producer.callee != nil && !producer.callee.leaf() && !r.InExpression:
		s.addGraded(asRisk, r.path, "%s: %s has no exit code, as it runs nothing itself", r.Name, producer.callee.title())
		return ""
	case field != "outputs":
		return s.oneOf(field, variable.OfMember)
	}
	kind, output, _ := strings.Cut(rest, ".")
	switch callee := producer.callee; {
	case !slices.Contains(variable.OfOutputs, kind):
		return s.oneOf(kind, variable.OfOutputs)
	case callee == nil:
		return ""
	case kind == "result" && output != "":
		return "a result is text and has no fields; read JSON with an expression and jsonpath"
	case kind == "result" && !callee.leaf() && !r.InExpression:
		return callee.title() + " has no result, as it runs nothing itself"
	case kind == "result" && callee.ContainerSet != nil && !callee.setMayHaveMain() && !r.InExpression:
		return callee.title() + " has no result, as it has no container named main"
	case kind == "artifacts" && producer.Loops() && strings.Contains(output, ".") && !s.inHook:
		return "what is gathered from a loop has no fields; choose one item's with subPath"
	case kind == "artifacts" && !strings.HasSuffix(output, "-logs"): // archived logs are not declared
		return s.declaredArtifact(output, callee.Outputs.Artifacts, callee.title()+" has no output artifact")
	case kind != "parameters":
		return ""
	case output == "" && !producer.Loops():
		return wholeCollection(r)
	case callee.hasTaggedOutput:
		return ""
	default:
		return s.declared(output, callee.outputs, callee.title()+" has no output")
	}
}
