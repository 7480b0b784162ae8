// Package clientedit makes the edits that clients make to a workflow: approve,
// reject, retry and resubmit, with the effects that Argo's CLI has.
//
// It does no I/O. Each function takes a workflow whose nodes are expanded,
// leaves it alone and returns the object to write.
package clientedit

import (
	"maps"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/workflow"
)

// setParameter replaces a whole entry, or adds one.
func setParameter(parameters *[]workflow.Parameter, name, value string) {
	parameter := workflow.Parameter{Name: name, Value: new(workflow.Text(value))}
	if existing := workflow.FindParameter(*parameters, name); existing != nil {
		*existing = parameter
	} else {
		*parameters = append(*parameters, parameter)
	}
}

func sorted(nodes workflow.Nodes) []*workflow.Node {
	list := slices.DeleteFunc(slices.Collect(maps.Values(nodes)), func(n *workflow.Node) bool { return n == nil })
	slices.SortFunc(list, func(a, b *workflow.Node) int { return strings.Compare(a.Name, b.Name) })
	return list
}

// storedTime rounds a time down to whole seconds, as the API server does.
func storedTime(now time.Time) metav1.Time { return metav1.NewTime(now.UTC().Truncate(time.Second)) }
