package storedjson

import (
	"cmp"
	"encoding/json"
	"strings"

	kjson "sigs.k8s.io/json"

	"github.com/tiphys-io/tiphys/workflow"
)

// Entry is a node with its key.
type Entry struct {
	ID   string
	Node *workflow.Node
}

// CompareEntries puts a loop's items next to each other, where they compress best and tend to change together.
func CompareEntries(a, b Entry) int {
	return cmp.Or(len(a.Node.Name)-len(b.Node.Name), strings.Compare(a.Node.Name, b.Node.Name), strings.Compare(a.ID, b.ID))
}

// ForeignNode is a node that was stored with fields which our types lack.
type ForeignNode struct {
	JSON json.RawMessage
	// Decoded is what our types made of JSON. It is never changed.
	Decoded *workflow.Node
}

// Rebased returns the foreign node once it has become node.
func (f ForeignNode) Rebased(node *workflow.Node) (ForeignNode, error) {
	if f.Decoded == node {
		return f, nil
	}
	text, err := Rebase(f.JSON, f.Decoded, node)
	return ForeignNode{JSON: text, Decoded: node}, err
}

// ForeignNodes has a workflow's foreign nodes by their keys. Most workflows have none.
type ForeignNodes map[string]ForeignNode

// FindForeignNodes returns those of the decoded nodes that have more in their JSON.
func FindForeignNodes(text json.RawMessage, decoded workflow.Nodes) (ForeignNodes, error) {
	var byID object
	if err := json.Unmarshal(text, &byID); err != nil {
		return nil, err
	}
	foreign := ForeignNodes{}
	for id, node := range byID {
		unknown, err := kjson.UnmarshalStrict(node, &workflow.Node{}, kjson.DisallowUnknownFields)
		if err != nil {
			return nil, err
		}
		if len(unknown) > 0 {
			foreign[id] = ForeignNode{JSON: node, Decoded: decoded[id]}
		}
	}
	return foreign, nil
}

// Marshal returns the JSON of nodes, with the fields of theirs that our types lack.
func (f ForeignNodes) Marshal(nodes workflow.Nodes) (json.RawMessage, error) {
	byID := make(object, len(nodes))
	for id, node := range nodes {
		var err error
		if foreign, ok := f[id]; ok {
			byID[id], err = Rebase(foreign.JSON, foreign.Decoded, node)
		} else {
			byID[id], err = json.Marshal(node)
		}
		if err != nil {
			return nil, err
		}
	}
	return json.Marshal(byID)
}
