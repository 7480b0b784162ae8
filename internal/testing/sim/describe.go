package sim

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/tiphys-io/tiphys/internal/testing/sim/kube"
	"github.com/tiphys-io/tiphys/workflow"
)

// shortKeys makes the lines of a trace shorter.
var shortKeys = strings.NewReplacer("!"+workflow.LabelInstanceID+",", "", "!"+workflow.LabelInstanceID, "",
	"workflows.argoproj.io/", "", "tiphys.io/", "")

// describeRequest also orders the calls that arrive in one move, so it must tell apart any two that can arrive together.
func describeRequest(r *kube.Request) string {
	text := string(r.Verb) + " " + string(r.Resource)
	if r.Name != "" {
		text += "/" + r.Name
	}
	if selector := shortKeys.Replace(r.Selector()); selector != "" {
		text += " [" + selector + "]"
	}
	if r.MetadataOnly() && !r.Verb.Writes() {
		text += " (metadata)"
	}
	return text
}

func describeChange(change kube.Change) string {
	obj := change.Object()
	if change.After == nil {
		return fmt.Sprintf("%s/%s (%s) is gone", obj.Resource, obj.Name, obj.UID)
	}
	words := []string{fmt.Sprintf("v%s %s/%s (%s)", obj.ResourceVersion, obj.Resource, obj.Name, obj.UID)}
	if obj.DeletionTimestamp != nil {
		words = append(words, "deleting")
	}
	if len(obj.Finalizers) > 0 {
		words = append(words, "finalizers="+shortKeys.Replace(strings.Join(obj.Finalizers, ",")))
	}
	if run := obj.Annotations[workflow.AnnotationRun]; run != "" {
		words = append(words, "run="+run)
	}
	if _, marked := obj.Labels[workflow.LabelPodGC]; marked {
		words = append(words, "marked")
	}
	if obj.Resource == kube.Pods {
		words = append(words, "node="+obj.Annotations[workflow.AnnotationNodeName], string(obj.PodStatus.Phase))
	}
	var status workflow.Status
	if json.Unmarshal(obj.Status, &status) == nil {
		words = append(words, describeStatus(&status))
	}
	return strings.Join(words, " ")
}

func describeStatus(status *workflow.Status) string {
	var nodes []string
	for _, node := range status.Nodes {
		if node.Type == workflow.NodeStepGroup {
			continue
		}
		text := node.Name + "=" + string(node.Phase)
		if node.Synchronization != nil {
			text += "(waits)"
		}
		nodes = append(nodes, text)
	}
	slices.Sort(nodes)
	text := fmt.Sprintf("%s %v", status.Phase, nodes)
	if holdings := status.Synchronization.Holdings(); len(holdings) > 0 {
		text += fmt.Sprintf(" holds %v", holdings)
	}
	return text
}

func asJSON[T any](value *T) string {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err) // the workflow's types always encode
	}
	return string(data)
}
