package podnode

import (
	"slices"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/transfer"
	"github.com/tiphys-io/tiphys/workflow/internal/steppod"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
	"github.com/tiphys-io/tiphys/workflow/nodename"
)

// addContainers gives each container of a container set a node of its own, inside its pod's.
func addContainers(s *Step) {
	set, pod, nodes := s.Template.ContainerSet, s.Node, s.Workflow.Nodes
	if set == nil || len(nodes.Containers(pod)) > 0 {
		return
	}
	names := transfer.MainContainers(s.Invocation)
	ids := map[string]string{}
	for _, name := range names {
		ids[name] = nodes.Add(&workflow.Node{
			Name: nodename.Member(pod.Name, name), DisplayName: name, BoundaryID: pod.ID,
			Type: workflow.NodeContainer, Phase: workflow.Pending, Progress: "0/1",
			TemplateName: pod.TemplateName, TemplateRef: pod.TemplateRef, TemplateScope: pod.TemplateScope,
		}, nil).ID
	}
	for i, name := range names {
		var parents []string
		for _, dependency := range set.Containers[i].Dependencies {
			if id := ids[tmpl.ExpandOrKeep(dependency, s.Invocation)]; id != "" {
				parents = append(parents, id)
			}
		}
		if len(parents) == 0 {
			parents = []string{pod.ID}
		}
		for _, parent := range parents {
			if !slices.Contains(nodes.Get(parent).Children, ids[name]) {
				nodes.Link(parent, ids[name])
			}
		}
	}
}

func observeContainers(s *Step, states map[string]steppod.Member) {
	nodes := s.Workflow.Nodes
	for _, id := range nodes.Containers(s.node()) {
		node := nodes.Get(id)
		switch state, known := states[nodename.Short(node.Name, s.Node.Name)]; {
		case !known || node.Phase.Settled():
		case state.Phase.Finished():
			backdate(nodes.Finish(id, state.Phase, state.Message), state.FinishedAt)
		case state.Phase == workflow.Running || node.Phase == workflow.Pending:
			nodes.SetPhase(id, state.Phase, state.Message)
		}
	}
}
