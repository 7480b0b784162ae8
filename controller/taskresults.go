package controller

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine"
)

// Argo's executor reports through WorkflowTaskResults. Only pods that Argo's controller made have one,
// so they are not watched until one is needed, and a cluster that never had Argo needs no CRD for them.

const (
	taskResultResource = "workflowtaskresults"
	// labelReported is "false" while the executor has more to say.
	labelReported = "workflows.argoproj.io/report-outputs-completed"
	// listTaskResultsAbove is how many are read one by one.
	listTaskResultsAbove = 8
)

type taskResult struct {
	metav1.ObjectMeta `json:"metadata"`
	Outputs           *workflow.Outputs `json:"outputs"`
}

func (c *Controller) addTaskResults() error {
	results := c.clients.metadata.Resource(workflow.GroupVersion.WithResource(taskResultResource))
	informer := cache.NewSharedIndexInformer(c.listWatch(func(namespace, instanceSelector string) *cache.ListWatch {
		selector := instanceSelector + "," + workflow.LabelWorkflow
		return &cache.ListWatch{
			ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
				options.LabelSelector = selector
				return results.Namespace(namespace).List(ctx, options)
			},
			WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
				options.LabelSelector = selector
				return results.Namespace(namespace).Watch(ctx, options)
			},
		}
	}), &metav1.PartialObjectMetadata{}, 0, nil)

	// The first list wakes every workflow that has a result, so none is missed between a read and the watch.
	needed := make(chan struct{})
	c.reconciler.watchTaskResults = sync.OnceFunc(func() { close(needed) })
	c.watchers = append(c.watchers, func(ctx context.Context) {
		select {
		case <-needed:
			informer.RunWithContext(ctx)
		case <-ctx.Done():
		}
	})
	_, err := informer.AddEventHandler(onEvent(c.metrics.handlerTime.WithLabelValues(taskResultResource), func(_, after *metav1.PartialObjectMetadata) {
		if after != nil {
			c.workflows.Add(cache.NewObjectName(after.Namespace, after.Labels[workflow.LabelWorkflow]))
		}
	}))
	return errors.Join(err, informer.SetTransform(trimTaskResult),
		informer.SetWatchErrorHandlerWithContext(func(ctx context.Context, reflector *cache.Reflector, err error) {
			if !apierrors.IsNotFound(err) {
				cache.DefaultWatchErrorHandler(ctx, reflector, err)
			}
		}))
}

func trimTaskResult(item any) (any, error) {
	if obj, ok := item.(*metav1.PartialObjectMetadata); ok {
		obj.ObjectMeta = metav1.ObjectMeta{
			Namespace: obj.Namespace, Name: obj.Name, ResourceVersion: obj.ResourceVersion,
			Labels: map[string]string{workflow.LabelWorkflow: obj.Labels[workflow.LabelWorkflow]},
		}
	}
	return item, nil
}

// fetchTaskResults reads live: a cache could still show as unfinished the result of a pod that has ended.
func (p *pass) fetchTaskResults(ctx context.Context, nodeIDs []string) (bool, error) {
	p.watchTaskResults()
	p.incomplete = true // a new result changes no cached input
	results, err := p.readTaskResults(ctx, nodeIDs)
	if err != nil {
		return false, fmt.Errorf("reading WorkflowTaskResults: %w", err)
	}
	facts := &p.memory.facts
	for _, id := range nodeIDs {
		put(&facts.TaskResults, id, engine.TaskResult{})
	}
	for _, raw := range results {
		var result taskResult
		if err := json.Unmarshal(raw, &result); err != nil {
			p.log().WithError(err).WithField("node", result.Name).Warn("Ignoring a WorkflowTaskResult that cannot be read")
		} else if !ownedByAnother(result.OwnerReferences, p.memory.uid) {
			facts.TaskResults[result.Name] = engine.TaskResult{Outputs: result.Outputs, Complete: result.Labels[labelReported] != "false"}
		}
	}
	return true, nil
}

// readTaskResults may return more than it is asked for. If there is no CRD, there are none.
func (p *pass) readTaskResults(ctx context.Context, nodeIDs []string) (results []json.RawMessage, err error) {
	read := func(name string) ([]byte, error) {
		request := p.core.RESTClient().Get().AbsPath("/apis", workflow.GroupVersion.String()).
			Namespace(p.name.Namespace).Resource(taskResultResource).SetHeader("Accept", runtime.ContentTypeJSON)
		if name == "" {
			request.Param("labelSelector", workflow.LabelWorkflow+"="+p.name.Name)
		} else {
			request.Name(name)
		}
		reply := request.Do(ctx)
		if err := reply.Error(); apierrors.IsNotFound(err) {
			return nil, nil
		} else if err != nil {
			return nil, err
		}
		return reply.Raw()
	}
	if len(nodeIDs) > listTaskResultsAbove {
		var list struct {
			Items []json.RawMessage `json:"items"`
		}
		body, err := read("")
		if body != nil {
			err = json.Unmarshal(body, &list)
		}
		return list.Items, err
	}
	for _, id := range nodeIDs {
		if len(validation.IsDNS1123Subdomain(id)) > 0 {
			continue
		}
		body, err := read(id)
		if err != nil {
			return nil, err
		}
		if body != nil {
			results = append(results, body)
		}
	}
	return results, nil
}

// ownedByAnother recognises what an earlier workflow of the same name has left behind.
func ownedByAnother(owners []metav1.OwnerReference, uid types.UID) bool {
	return slices.ContainsFunc(owners, func(owner metav1.OwnerReference) bool { return owner.Kind == workflow.Kind && owner.UID != uid })
}
