package engine

import (
	"slices"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/steppod"
)

// The containers of a container set have nodes of their own, inside their pod's.

func mainContainers(s *templateScope) []string {
	if s.template.ContainerSet == nil {
		return []string{workflow.MainContainer}
	}
	var names []string
	for _, container := range s.template.ContainerSet.Containers {
		names = append(names, expandLeniently(container.Name, s))
	}
	return names
}

func (p *pass) addMembers(s *templateScope) {
	set, pod := s.template.ContainerSet, s.node
	if set == nil || len(p.members(pod)) > 0 {
		return
	}
	names, ids := mainContainers(s), map[string]string{}
	for _, name := range names {
		ids[name] = p.add(&workflow.Node{
			Name: pod.Name + "." + name, DisplayName: name, Type: workflow.NodeContainer, Phase: workflow.Pending, Progress: "0/1",
			TemplateName: pod.TemplateName, TemplateRef: pod.TemplateRef, TemplateScope: pod.TemplateScope, BoundaryID: pod.ID,
		}, nil).ID
	}
	for i, name := range names {
		var parents []string
		for _, dependency := range set.Containers[i].Dependencies {
			if id := ids[expandLeniently(dependency, s)]; id != "" {
				parents = append(parents, id)
			}
		}
		if len(parents) == 0 {
			parents = []string{pod.ID}
		}
		for _, parent := range parents {
			if node := p.edit(parent); !slices.Contains(node.Children, ids[name]) {
				node.Children = append(node.Children, ids[name])
			}
		}
	}
}

// members returns the IDs of the containers of a pod's node, if it is a set's.
func (g *graph) members(pod *workflow.Node) []string {
	var ids []string
	for next, i := pod, 0; ; i++ {
		for _, id := range next.Children {
			if child := g.nodes[id]; isMember(child, pod) && !slices.Contains(ids, id) {
				ids = append(ids, id)
			}
		}
		if i == len(ids) {
			return ids
		}
		next = g.nodes[ids[i]]
	}
}

func isMember(node, pod *workflow.Node) bool {
	return node != nil && node.Type == workflow.NodeContainer && node.BoundaryID == pod.ID && !dormant(node)
}

// lastMembers returns those that no other depends on.
func (g *graph) lastMembers(pod *workflow.Node) []string {
	return slices.DeleteFunc(g.members(pod), func(id string) bool {
		return slices.ContainsFunc(g.nodes[id].Children, func(next string) bool { return isMember(g.nodes[next], pod) })
	})
}

func (p *pass) observeMembers(podID string, states map[string]steppod.Member) {
	pod := p.nodes[podID]
	for _, id := range p.members(pod) {
		node := p.nodes[id]
		switch state, known := states[node.Name[min(len(pod.Name)+1, len(node.Name)):]]; {
		case !known || node.Phase.Settled():
		case state.Phase.Finished():
			p.backdate(p.finish(id, state.Phase, state.Message), state.FinishedAt)
		case state.Phase == workflow.Running || node.Phase == workflow.Pending:
			p.setPhase(id, state.Phase, clip(state.Message))
		}
	}
}

// endMembers ends the containers that a pod's node leaves behind.
func (g *graph) endMembers(pod *workflow.Node) {
	message := pod.Message
	if message == podDeletedMessage {
		message = "container deleted"
	}
	for _, id := range g.members(pod) {
		g.finish(id, pod.Phase, message)
	}
}
