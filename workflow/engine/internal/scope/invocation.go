package scope

import (
	"slices"
	"strconv"
	"strings"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/jsontext"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/templates"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
	"github.com/tiphys-io/tiphys/workflow/internal/variable"
	"github.com/tiphys-io/tiphys/workflow/nodename"
)

// Caller is the side of a call that gives the arguments.
type Caller struct {
	// Scope resolves the variables in the arguments.
	Scope tmpl.Scope
	// Arguments are the workflow's own if they are nil.
	Arguments *workflow.Arguments
	// Frame is the Steps or DAG node around the call, or nil at the top of the workflow.
	Frame *Frame
	// Step is the step or task that makes the call, or nil for an entrypoint or a hook.
	Step *workflow.Step
	// Inline is set if the template is written inside the step, and so sees the caller's variables.
	Inline bool
	// InHook is set for a hook or an exit handler, and for all that it calls.
	InHook bool
	// Retry has the variables of an attempt, and is nil for any other call.
	Retry tmpl.Vars
}

// RetryVariables returns those of the attempt that follows the given ones.
func RetryVariables(before []*workflow.Node) tmpl.Vars {
	exitCode, status, duration, message := "0", "", "0", ""
	if len(before) > 0 {
		last := before[len(before)-1]
		exitCode, status, message = "-1", string(last.Phase), last.Message
		duration = strconv.Itoa(int(last.FinishedAt.Sub(last.StartedAt.Time).Seconds()))
		if last.Outputs != nil && last.Outputs.ExitCode != nil {
			exitCode = *last.Outputs.ExitCode
		}
	}
	const last = "lastRetry."
	return tmpl.Vars{
		variable.Retries:         strconv.Itoa(len(before)),
		last + variable.ExitCode: exitCode,
		last + variable.Status:   status,
		last + variable.Duration: duration,
		last + variable.Message:  message,
	}
}

// Invocation is one node's use of a template. As a scope, it has the variables that the template's text may use.
type Invocation struct {
	Caller   *Caller
	Template *workflow.Template
	// Resource is where the template came from, and where the names in it are looked up.
	Resource templates.Resource
	// Node is as it was when the invocation was made.
	Node   *workflow.Node
	Inputs workflow.Arguments

	values *Resolver
}

// Invoke returns an invocation that has the node's stored inputs, if it has any.
func (r *Resolver) Invoke(caller *Caller, t *workflow.Template, resource templates.Resource, node *workflow.Node) *Invocation {
	in := &Invocation{Caller: caller, Template: t, Resource: resource, Node: node, values: r}
	if node.Inputs != nil {
		in.Inputs = *node.Inputs
	}
	return in
}

func (in *Invocation) Env() *tmpl.Env { return in.values.Globals.env }

// around is the scope around the template's text, which for an inline one is its caller's.
func (in *Invocation) around() Overlay {
	if in.Caller.Inline {
		return Overlay{locals{in}, in.Caller.Scope}
	}
	return Overlay{locals{in}, in.values.Globals}
}

func (in *Invocation) Lookup(name string) (string, tmpl.State) {
	value, state := in.lookUpStrictly(name)
	if in.Caller.InHook && !strings.HasPrefix(name, "inputs.") {
		state = in.values.optional(name, state)
	}
	return value, state
}

// lookUpStrictly is Lookup with no allowance for a hook.
func (in *Invocation) lookUpStrictly(name string) (string, tmpl.State) {
	if key, ok := strings.CutPrefix(name, "inputs.parameters."); ok {
		if value, state := parameterValue(in.Inputs.Parameters, key); state == tmpl.Present || !in.Caller.Inline {
			return value, state
		}
	} else if name == "inputs.parameters" {
		return jsontext.Encode(in.Inputs.Parameters), tmpl.Present
	} else if key, ok := strings.CutPrefix(name, "outputs.parameters."); ok {
		return orPlainText(in.parameterPath(key))
	} else if key, ok := strings.CutPrefix(name, "outputs.artifacts."); ok {
		return orPlainText(in.artifactPath(in.Template.Outputs.Artifacts, key))
	} else if key, ok := strings.CutPrefix(name, "inputs.artifacts."); ok {
		if value, state := in.inputArtifact(key); state == tmpl.Present || !in.Caller.Inline {
			return value, state
		}
	}
	value, state := in.around().Lookup(name)
	if strings.HasPrefix(name, "workflow.parameters.") {
		value = locals{in}.fillIn(value)
	}
	return value, state
}

// orPlainText is for the tags under "outputs.", a root that other tools' templates use too.
func orPlainText(value string, state tmpl.State) (string, tmpl.State) {
	if state == tmpl.Absent {
		return "", tmpl.Unknown
	}
	return value, state
}

func (in *Invocation) parameterPath(key string) (string, tmpl.State) {
	name, isPath := strings.CutSuffix(key, ".path")
	output := workflow.FindParameter(in.Template.Outputs.Parameters, name)
	if !isPath || output == nil || output.ValueFrom == nil {
		return "", tmpl.Absent
	}
	return tmpl.ExpandOrKeep(output.ValueFrom.Path, withoutPaths{in}), tmpl.Present
}

func (in *Invocation) inputArtifact(key string) (string, tmpl.State) {
	name, isPath := strings.CutSuffix(key, ".path")
	if !isPath {
		return artifactValue(in.Inputs.Artifacts, name)
	}
	if bound := workflow.FindArtifact(in.Inputs.Artifacts, name); bound != nil {
		return bound.Path, tmpl.Present
	}
	return in.artifactPath(in.Template.Inputs.Artifacts, key)
}

func (in *Invocation) artifactPath(declared []workflow.Artifact, key string) (string, tmpl.State) {
	name, isPath := strings.CutSuffix(key, ".path")
	artifact := workflow.FindArtifact(declared, name)
	if !isPath || artifact == nil {
		return "", tmpl.Absent
	}
	return tmpl.ExpandOrKeep(artifact.Path, withoutPaths{in}), tmpl.Present
}

func (in *Invocation) Children(prefix string) []string {
	switch prefix {
	case "inputs", "outputs":
		return variable.OfArguments
	case "inputs.artifacts":
		return artifactNames(in.Inputs.Artifacts)
	case "inputs.parameters":
		return parameterNames(in.Inputs.Parameters)
	}
	return in.around().Children(prefix)
}

// withoutPaths hides the paths of an invocation's outputs and artifacts, so that no path is defined by itself.
type withoutPaths struct{ *Invocation }

func (s withoutPaths) Lookup(name string) (string, tmpl.State) {
	if strings.HasPrefix(name, "outputs.") || strings.HasPrefix(name, "inputs.artifacts.") {
		return "", tmpl.Absent
	}
	return s.Invocation.Lookup(name)
}

// Volumes expands spec.volumes for one step. It adds the inputs, steps and tasks of the templates around that step.
type Volumes struct{ *Invocation }

func (v Volumes) Lookup(name string) (string, tmpl.State) {
	root, rest, _ := strings.Cut(name, ".")
	ofMember := (root == "steps" || root == "tasks") && strings.Contains(rest, ".")
	if !ofMember && !strings.HasPrefix(name, "inputs.parameters.") {
		return v.lookUpStrictly(name)
	}
	var frames []*Frame
	for f := v.Caller.Frame; f != nil; f = f.Caller.Frame {
		frames = append(frames, f)
	}
	// As under Argo, the outermost template that has the variable decides.
	for _, f := range slices.Backward(frames) {
		if value, state := f.Lookup(name); state == tmpl.Present {
			return value, state
		}
	}
	if ofMember {
		return "", tmpl.Absent
	}
	return v.lookUpStrictly(name)
}

// locals are the variables that describe a node itself. The arguments of its call may use them too.
type locals struct{ in *Invocation }

func (l locals) Env() *tmpl.Env { return l.in.Env() }

func (l locals) Lookup(name string) (string, tmpl.State) {
	caller, node := l.in.Caller, l.in.Node
	switch {
	case name == "node.name":
		return node.Name, tmpl.Present
	case name == "pod.name" && node.Type.HasPod():
		return workflow.PodName(&l.in.values.Globals.wf.ObjectMeta, node), tmpl.Present
	case caller.Step != nil && name == caller.Frame.Layout.Root+".name":
		short := nodename.Short(node.Name, caller.Frame.Node.Name)
		if caller.Retry != nil {
			short = nodename.RetryOf(short)
		}
		return short, tmpl.Present
	}
	return caller.Retry.Lookup(name)
}

func (l locals) Children(prefix string) []string {
	if prefix == "node" || prefix == "pod" && l.in.Node.Type.HasPod() {
		return variable.OfNode
	}
	return l.in.Caller.Retry.Children(prefix)
}

// fillIn replaces the two tags that callers hand down through other templates because only the last
// one can know them. Nothing else in a value is ever expanded again: it may be a step's output, which is data.
func (l locals) fillIn(value string) string {
	if !tmpl.HasTag(value) {
		return value
	}
	for _, name := range []string{"pod.name", variable.Retries} {
		if local, state := l.Lookup(name); state == tmpl.Present {
			value = strings.ReplaceAll(value, "{{"+name+"}}", local)
		}
	}
	return value
}
