package engine

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

// call is one invocation of a template. It is rebuilt on every walk, so what is
// costly to compute is a function, called only when the node is created.
type call struct {
	// name is the node's.
	name string
	// frame is the enclosing Steps or DAG, nil at the top of the workflow.
	frame   *frame
	parents func() []string
	flag    *workflow.NodeFlag
	// onExit is set inside an exit handler.
	onExit bool
	// inHook is set for any hook or exit handler, and for all that it calls.
	inHook bool

	target    target
	arguments func() workflow.Arguments
	// scope resolves the variables in target and arguments.
	scope tmpl.Scope

	// step is the step or task that makes the call, nil for an entrypoint or a hook.
	step *workflow.Step
	// attempt is set on the calls that a Retry node makes.
	attempt *attempt
}

// attempt is what one try of a retried call knows of the tries before it.
type attempt struct {
	variables  tmpl.Vars
	avoidHosts []string
	// deadline is the end of backoff.maxDuration, or zero.
	deadline time.Time
}

// handler moves an unsettled node of one type as far as it can go.
type handler func(p *pass, scope *templateScope)

func handlerFor(node *workflow.Node) handler {
	if isHit(node) {
		return (*pass).runHit
	}
	switch node.Type {
	case workflow.NodePod, workflow.NodeHTTP:
		return (*pass).runPod
	case workflow.NodeSuspend:
		return (*pass).runSuspend
	case workflow.NodeSteps:
		return (*pass).runSteps
	case workflow.NodeDAG:
		return (*pass).runDAG
	case workflow.NodeRetry:
		return (*pass).runRetry
	}
	return nil
}

// nodeType returns the type of the node that a call creates, or "" if there is no handler for it.
func (p *pass) nodeType(c *call, template *workflow.Template) workflow.NodeType {
	if c.attempt == nil && p.retryStrategy(template) != nil {
		return workflow.NodeRetry
	}
	return bodyType(template)
}

func bodyType(template *workflow.Template) workflow.NodeType {
	switch {
	case template.Container != nil || template.Script != nil || template.ContainerSet != nil || template.Resource != nil:
		return workflow.NodePod
	case template.HTTP != nil:
		return workflow.NodeHTTP
	case template.Suspend != nil:
		return workflow.NodeSuspend
	case template.DAG != nil:
		return workflow.NodeDAG
	case template.Steps != nil:
		return workflow.NodeSteps
	}
	return ""
}

// run creates the call's node if it may, and drives it. It returns nil while there is no node.
func (p *pass) run(c *call) *workflow.Node {
	node := p.find(c.name)
	if node == nil {
		if node = p.begin(c); node == nil {
			return nil
		}
	}
	if node.Phase.Settled() {
		p.publishSupplied(node)
		return node
	}
	template, home, err := p.templates.resolve(c.origin(), c.target.as(node))
	if err == nil && p.nodeType(c, template) == workflow.NodeRetry {
		node = p.retype(node, template)
	}
	if err == nil && (node.Type == "" || p.nodeType(c, template) != node.Type && !isHit(node)) {
		err = fmt.Errorf("template %q no longer describes a %s node; was the spec edited?", template.Name, node.Type)
	}
	switch {
	case errors.Is(err, errBlocked):
		return node
	case err != nil:
		return p.fail(node.ID, err)
	}
	scope := &templateScope{pass: p, call: c, template: template, origin: home, node: node, inputs: node.Inputs}
	if p.starting && p.stored[node.ID] != nil && !dormant(p.stored[node.ID]) {
		p.rebind(scope)
	}
	if p.acquire(scope) {
		handlerFor(scope.node)(p, scope)
	}
	node = p.nodes[node.ID]
	p.remember(node)
	p.measureNode(scope, node)
	return node
}

// begin creates the call's node, with its inputs bound, or one that says why that cannot be done.
func (p *pass) begin(c *call) *workflow.Node {
	if !p.mayBegin(c) || !p.hasRoom(c) {
		return nil
	}
	node, err := p.prepare(c)
	if err != nil {
		node = p.refuse(c, err)
		p.haltIfTooDeep()
		return node
	}
	return p.add(node, c.parentIDs())
}

func (p *pass) prepare(c *call) (*workflow.Node, error) {
	if c.depth() >= workflow.MaxDepth {
		return nil, errors.New(tooDeepMessage)
	}
	node := p.newNode(c, "", workflow.Running)
	var err error
	if node.TemplateName, err = tmpl.Expand(c.target.name, c.scope); err != nil {
		return nil, fmt.Errorf("template: %w", err)
	}
	if c.target.ref != nil {
		if node.TemplateRef, err = tmpl.ExpandAll(c.target.ref, c.scope); err != nil {
			return nil, fmt.Errorf("templateRef: %w", err)
		}
	}
	template, home, err := p.templates.resolve(c.origin(), c.target.as(node))
	if err != nil {
		return nil, err
	}
	if node.Type = p.nodeType(c, template); bodyType(template) == "" {
		return nil, fmt.Errorf("template %q is of a kind that is not supported", template.Name)
	}
	if node.Type.HasPod() {
		node.Phase = workflow.Pending
	}
	_, node.ID = p.nodes.Find(p.wf.Name, c.name)
	scope := &templateScope{pass: p, call: c, template: template, origin: home, node: node}
	if err := p.bind(scope); err != nil {
		return nil, err
	}
	node.Inputs = scope.inputs
	node.Progress = initialProgress(node.Type, template)
	if name := template.Annotations[workflow.AnnotationDisplayName]; name != "" {
		if node.DisplayName, err = tmpl.Expand(name, scope); err != nil {
			return nil, fmt.Errorf("annotation %s: %w", workflow.AnnotationDisplayName, err)
		}
	}
	if err = p.markLocked(scope); err == nil && node.Synchronization == nil {
		err = p.recall(scope, node)
	}
	if err == nil && !isHit(node) {
		p.holdForArtifacts(scope)
	}
	return node, err
}

// refuse records that the call cannot be made. If the error may yet go away, it returns nil instead.
func (p *pass) refuse(c *call, err error) *workflow.Node {
	if p.mustWait(err) && !p.halted(c.onExit) {
		return nil
	}
	return p.skip(c, workflow.Error, p.explain(err))
}

// skip creates a node for a call that does not run.
func (p *pass) skip(c *call, phase workflow.Phase, message string) *workflow.Node {
	node := p.newNode(c, workflow.NodeSkipped, phase)
	node.Message = clip(message)
	return p.add(node, c.parentIDs())
}

// fail ends a node, and all inside it, with an error.
func (p *pass) fail(id string, err error) *workflow.Node {
	if node := p.nodes[id]; !isLeaf(node.Type) && len(node.Children) > 0 {
		p.endUnsettled(node.Name, workflow.Error, "an enclosing node failed")
	}
	return p.finish(id, workflow.Error, p.setupPrefix(p.nodes[id])+p.explain(err))
}

// These begin the message of a workflow whose entrypoint or exit handler could not be started. The words are Argo's.
const (
	entryErrorPrefix = "error in entry template execution: "
	exitErrorPrefix  = "error in exit template execution: "
)

// setupPrefix returns one of those if the node is the workflow's entrypoint or exit handler, and its pod has not started.
func (p *pass) setupPrefix(node *workflow.Node) string {
	switch {
	case !node.Type.HasPod() || node.Phase != workflow.Pending || node.Synchronization != nil:
	case node.Name == p.wf.Name:
		return entryErrorPrefix
	case node.Name == p.wf.Name+workflow.ExitSuffix:
		return exitErrorPrefix
	}
	return ""
}

func (p *pass) newNode(c *call, nodeType workflow.NodeType, phase workflow.Phase) *workflow.Node {
	node := &workflow.Node{
		Name: c.name, DisplayName: c.shortName(), Type: nodeType, Phase: phase,
		TemplateName: c.target.name, TemplateRef: c.target.ref, TemplateScope: p.scopeName(c.origin()), NodeFlag: c.flag,
	}
	if c.frame != nil {
		node.BoundaryID = c.frame.nodeID
	}
	return node
}

// shortName is the node's name without that of its frame and group.
func (c *call) shortName() string {
	if c.frame == nil {
		return c.name
	}
	name := strings.TrimPrefix(c.name, c.frame.call.name)
	if _, step, found := strings.Cut(name, "."); found {
		return step
	}
	return name
}

func (c *call) parentIDs() []string {
	if c.parents == nil {
		return nil
	}
	return c.parents()
}

// origin is where the caller's template came from.
func (c *call) origin() origin {
	if c.frame == nil {
		return origin{}
	}
	return c.frame.origin
}

func (c *call) depth() int {
	if c.frame == nil {
		return 0
	}
	return c.frame.depth
}

// under makes a node the only parent of a call's node.
func under(id string) func() []string {
	return func() []string { return []string{id} }
}
