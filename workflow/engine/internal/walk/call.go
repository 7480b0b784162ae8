package walk

import (
	"errors"
	"fmt"
	"time"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/graph"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/scope"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/takeover"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/templates"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
	"github.com/tiphys-io/tiphys/workflow/nodename"
	"github.com/tiphys-io/tiphys/workflow/reason"
	"github.com/tiphys-io/tiphys/workflow/wait"
)

// call describes one use of a template. Each walk builds it anew, and nothing changes it once it runs.
type call struct {
	scope.Caller
	tree *tree
	// frame is the Steps or DAG node around the call, or nil at the top of the tree.
	frame *frame

	// name is the node's.
	name   string
	target templates.Target
	// parents returns the nodes that lead to this one. It is a function since only a new node needs them.
	parents       func() []string
	flag          *workflow.NodeFlag
	inExitHandler bool
	// attempt is set on the calls that a Retry node makes.
	attempt *attempt
}

// attempt is what one try of a retried call knows of the others.
type attempt struct {
	retryID    string
	avoidHosts []string
	// deadline is the end of backoff.maxDuration, or zero.
	deadline time.Time
}

// under makes a node the only parent of a call's node.
func under(id string) func() []string {
	return func() []string { return []string{id} }
}

// resource is where the caller's template came from.
func (c *call) resource() templates.Resource {
	if c.frame == nil {
		return templates.Own
	}
	return c.frame.Resource
}

func (c *call) depth() int {
	if c.frame == nil {
		return 0
	}
	return c.frame.depth
}

// run begins the call's node if it may, and moves it on. The node is nil while there is none.
func (w *Walker) run(c *call) (*workflow.Node, wait.For) {
	node := w.Workflow.Nodes.Find(c.name)
	if node == nil {
		var waits wait.For
		node, waits = w.begin(c)
		if node == nil {
			return nil, waits
		}
	}
	return w.advance(c, node)
}

// advance moves on the node of a call that has begun.
func (w *Walker) advance(c *call, node *workflow.Node) (*workflow.Node, wait.For) {
	if node.Phase.Settled() {
		publishSupplied(w.State, node)
		return node, wait.For{}
	}
	e, err := w.resume(c, node)
	if errors.Is(err, facts.ErrPending) {
		return node, wait.On(wait.Lookup)
	} else if err != nil {
		return w.Fail(node.ID, err), wait.For{}
	}
	waits := w.execute(e)
	return w.Workflow.Nodes.Get(node.ID), waits
}

// resume returns the execution of a node that has begun.
func (w *Walker) resume(c *call, node *workflow.Node) (*execution, error) {
	template, resource, err := w.Templates.Resolve(c.resource(), c.target.As(node))
	if err != nil {
		return nil, err
	}
	nodeType := w.nodeType(c, template)
	if nodeType == workflow.NodeRetry {
		node = takeover.AsRetry(w.Workflow.Nodes, node, template)
	}
	if node.Type == "" || nodeType != node.Type && !node.IsCacheHit() {
		return nil, fmt.Errorf("template %q no longer describes a %s node; was the spec edited?", template.Name, node.Type)
	}
	e := &execution{Invocation: w.Values.Invoke(&c.Caller, template, resource, node), w: w, call: c}
	if stored := w.Workflow.Nodes.Stored(node.ID); w.Workflow.Starting && stored != nil && !graph.Dormant(stored) {
		e.rebind()
	}
	return e, nil
}

// nodeType returns the type of the node that a call creates, or "" if its kind is not supported.
func (w *Walker) nodeType(c *call, template *workflow.Template) workflow.NodeType {
	if c.attempt == nil && retryStrategy(&w.Workflow.Spec, template) != nil {
		return workflow.NodeRetry
	}
	return template.Kind().Node
}

// begin adds the call's node with its inputs bound, or one that says why that cannot be done.
func (w *Walker) begin(c *call) (*workflow.Node, wait.For) {
	if !w.gate.mayBegin(c) || !w.hasRoom(c) {
		return nil, w.gate.suspension(c)
	}
	node, err := w.setUp(c)
	if err != nil {
		return w.refuse(c, err)
	}
	return w.add(c, node), wait.For{}
}

func (w *Walker) setUp(c *call) (*workflow.Node, error) {
	if c.depth() >= workflow.MaxDepth {
		return nil, errors.New(reason.TooDeep.Message())
	}
	node := w.newNode(c, "", workflow.Running)
	if err := expandTarget(c, node); err != nil {
		return nil, err
	}
	template, resource, err := w.Templates.Resolve(c.resource(), c.target.As(node))
	if err != nil {
		return nil, err
	}
	if template.Kind().Node == "" {
		return nil, fmt.Errorf("template %q is of a kind that is not supported", template.Name)
	}
	node.Type = w.nodeType(c, template)
	if node.Type.HasPod() {
		node.Phase = workflow.Pending
	}
	_, node.ID = w.Workflow.Nodes.All().Find(w.Workflow.Name, c.name)
	e := &execution{Invocation: w.Values.Invoke(&c.Caller, template, resource, node), w: w, call: c}
	node.Progress = initialProgress(e, node.Type)
	node.Inputs, err = e.Bind()
	if err != nil {
		return nil, err
	}
	if name := template.Annotations[workflow.AnnotationDisplayName]; name != "" {
		node.DisplayName, err = tmpl.Expand(name, e.Invocation)
		if err != nil {
			return nil, fmt.Errorf("annotation %s: %w", workflow.AnnotationDisplayName, err)
		}
	}
	for _, layer := range layers {
		if err := layer.begin(e); err != nil {
			return nil, err
		}
	}
	return node, nil
}

// expandTarget records on a new node which template it runs.
func expandTarget(c *call, node *workflow.Node) (err error) {
	node.TemplateName, err = tmpl.Expand(c.target.Name, c.Scope)
	if err != nil {
		return fmt.Errorf("template: %w", err)
	}
	if c.target.Ref == nil {
		return nil
	}
	node.TemplateRef, err = tmpl.ExpandAll(c.target.Ref, c.Scope)
	if err != nil {
		return fmt.Errorf("templateRef: %w", err)
	}
	return nil
}

// waitFor returns what could make a call's error go away. A halted call waits for nothing.
func (w *Walker) waitFor(c *call, err error) wait.For {
	if w.gate.halt(c) != nil {
		return wait.For{}
	}
	return w.Values.WaitFor(err)
}

// refuse adds a node that says why the call cannot be made, unless the error may yet go away.
func (w *Walker) refuse(c *call, err error) (*workflow.Node, wait.For) {
	if waits := w.waitFor(c, err); waits.Any() {
		return nil, waits
	}
	return w.skip(c, workflow.Error, w.Values.Explain(err)), wait.For{}
}

// skip adds a node for a call that does not run.
func (w *Walker) skip(c *call, phase workflow.Phase, message string) *workflow.Node {
	node := w.newNode(c, workflow.NodeSkipped, phase)
	node.Message = reason.Clip(message)
	return w.add(c, node)
}

func (w *Walker) add(c *call, node *workflow.Node) *workflow.Node {
	var parents []string
	if c.parents != nil {
		parents = c.parents()
	}
	return w.Workflow.Nodes.Add(node, parents)
}

func (w *Walker) newNode(c *call, nodeType workflow.NodeType, phase workflow.Phase) *workflow.Node {
	node := &workflow.Node{
		Name: c.name, DisplayName: c.name, Type: nodeType, Phase: phase, NodeFlag: c.flag,
		TemplateName: c.target.Name, TemplateRef: c.target.Ref, TemplateScope: w.Templates.ScopeName(c.resource()),
	}
	if c.frame != nil {
		node.BoundaryID = c.frame.Node.ID
		node.DisplayName = nodename.Short(c.name, c.frame.Node.Name)
	}
	return node
}
