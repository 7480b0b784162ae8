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

	template  string
	inline    *workflow.Template
	arguments func() []workflow.Parameter
	// scope resolves the variables in template and arguments.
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

func handlerFor(nodeType workflow.NodeType) handler {
	switch nodeType {
	case workflow.NodePod:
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
	switch {
	case c.attempt == nil && p.retryStrategy(template) != nil:
		return workflow.NodeRetry
	case template.Container != nil || template.Script != nil:
		return workflow.NodePod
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
	template, err := p.templates.resolve(node.TemplateName, c.inline)
	if err == nil && (node.Type == "" || p.nodeType(c, template) != node.Type) {
		err = fmt.Errorf("template %q no longer describes a %s node; was the spec edited?", node.TemplateName, node.Type)
	}
	if err != nil {
		return p.fail(node.ID, err)
	}
	scope := &templateScope{pass: p, call: c, template: template, node: node, inputs: node.Inputs}
	if p.starting && p.stored[node.ID] != nil && !dormant(p.stored[node.ID]) {
		p.rebind(scope)
	}
	handlerFor(node.Type)(p, scope)
	return p.nodes[node.ID]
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
	if node.TemplateName, err = tmpl.Expand(c.template, c.scope); err != nil {
		return nil, fmt.Errorf("template: %w", err)
	}
	template, err := p.templates.resolve(node.TemplateName, c.inline)
	if err != nil {
		return nil, err
	}
	if node.Type = p.nodeType(c, template); node.Type == "" {
		return nil, fmt.Errorf("template %q is of a kind that is not supported", node.TemplateName)
	}
	if node.Type == workflow.NodePod {
		node.Phase = workflow.Pending
	}
	_, node.ID = p.nodes.Find(p.wf.Name, c.name)
	scope := &templateScope{pass: p, call: c, template: template, node: node}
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
	return node, nil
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
	if node := p.nodes[id]; !isLeaf(node.Type) {
		p.endUnsettled(node.Name, workflow.Error, "an enclosing node failed")
	}
	return p.finish(id, workflow.Error, p.explain(err))
}

func (p *pass) newNode(c *call, nodeType workflow.NodeType, phase workflow.Phase) *workflow.Node {
	node := &workflow.Node{
		Name: c.name, DisplayName: c.shortName(), Type: nodeType, Phase: phase,
		TemplateName: c.template, TemplateScope: p.templateScope, NodeFlag: c.flag,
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
