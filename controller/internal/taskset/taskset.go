// Package taskset reads and empties WorkflowTaskSets, through which Argo's controller gives its agent work. Ours takes
// none from them. They matter when a workflow changes controllers: Argo's agent runs what is there, and its controller patches them.
package taskset

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/internal/protocol/agentapi"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
)

// Client needs no CRD: with none, each workflow's set is empty.
type Client struct{ REST rest.Interface }

type taskSet struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`

	Spec struct {
		Tasks map[string]json.RawMessage `json:"tasks,omitempty"`
	} `json:"spec"`
	Status struct {
		Nodes map[string]*agentapi.Answer `json:"nodes,omitempty"`
	} `json:"status,omitzero"`
}

func (c Client) request(verb, namespace string) *rest.Request {
	return c.REST.Verb(verb).AbsPath("/apis", workflow.GroupVersion.String()).Namespace(namespace).Resource("workflowtasksets").
		SetHeader("Accept", runtime.ContentTypeJSON).SetHeader("Content-Type", runtime.ContentTypeJSON)
}

// Read returns the steps that Argo's agent was given, with its answers.
func (c Client) Read(ctx context.Context, name cache.ObjectName) (*facts.TaskSet, error) {
	reply := c.request(http.MethodGet, name.Namespace).Name(name.Name).Do(ctx)
	var set taskSet
	err := reply.Error()
	if err == nil {
		body, _ := reply.Raw() // its error is the same
		err = json.Unmarshal(body, &set)
	}
	if err != nil && !apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("reading the WorkflowTaskSet: %w", err)
	}
	steps := map[string]*agentapi.Answer{}
	for id := range set.Spec.Tasks {
		steps[id] = set.Status.Nodes[id]
	}
	return &facts.TaskSet{Steps: steps}, nil
}

// Empty leaves a workflow with a set that has no work and is completed.
func (c Client) Empty(ctx context.Context, wf *metav1.ObjectMeta) error {
	set := taskSet{
		TypeMeta: metav1.TypeMeta{APIVersion: workflow.GroupVersion.String(), Kind: "WorkflowTaskSet"},
		ObjectMeta: metav1.ObjectMeta{
			Name: wf.Name, Labels: map[string]string{workflow.LabelCompleted: "true"},
			OwnerReferences: []metav1.OwnerReference{{APIVersion: workflow.GroupVersion.String(), Kind: workflow.Kind, Name: wf.Name, UID: wf.UID}},
		},
	}
	if instance := wf.Labels[workflow.LabelInstanceID]; instance != "" {
		set.Labels[workflow.LabelInstanceID] = instance
	}
	body, err := json.Marshal(set)
	if err != nil {
		return err
	}
	err = c.request(http.MethodDelete, wf.Namespace).Name(wf.Name).Do(ctx).Error()
	if err == nil || apierrors.IsNotFound(err) {
		err = c.request(http.MethodPost, wf.Namespace).Body(body).Do(ctx).Error()
	}
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
