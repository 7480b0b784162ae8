package lookup

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"

	"github.com/tiphys-io/tiphys/internal/base/lazymap"
	"github.com/tiphys-io/tiphys/internal/kube/apicall"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
)

// Argo's executor reports through WorkflowTaskResults. The engine asks for one only when its writer
// has ended, so they need no watch, and a cluster that never had Argo needs no CRD for them.

const (
	TaskResultResource = "workflowtaskresults"
	// ListTaskResultsAbove is how many are read one by one.
	ListTaskResultsAbove = 8
)

type taskResult struct {
	metav1.ObjectMeta `json:"metadata"`
	Outputs           *workflow.Outputs `json:"outputs"`
}

// fetchTaskResults reads live: a cache could still show as unfinished the result of a pod that has ended.
func (s *Session) fetchTaskResults(ctx context.Context, nodeIDs []string) (bool, error) {
	results, err := s.readTaskResults(ctx, nodeIDs)
	if err != nil {
		return false, fmt.Errorf("reading WorkflowTaskResults: %w", err)
	}
	known := s.Facts
	for _, id := range nodeIDs {
		lazymap.Set(&known.TaskResults, id, facts.TaskResult{})
	}
	for _, raw := range results {
		var result taskResult
		if err := json.Unmarshal(raw, &result); err != nil {
			s.Log().WithError(err).WithField("node", result.Name).Warn("Ignoring a WorkflowTaskResult that cannot be read")
		} else if !ownedByAnother(result.OwnerReferences, s.UID) {
			known.TaskResults[result.Name] = facts.TaskResult{Outputs: result.Outputs}
		}
	}
	return true, nil
}

// readTaskResults may return more than it is asked for. If there is no CRD, there are none.
func (s *Session) readTaskResults(ctx context.Context, nodeIDs []string) (results []json.RawMessage, err error) {
	request := func() *rest.Request {
		return s.Core.RESTClient().Get().AbsPath("/apis", workflow.GroupVersion.String()).
			Namespace(s.Name.Namespace).Resource(TaskResultResource).SetHeader("Accept", runtime.ContentTypeJSON)
	}
	if len(nodeIDs) > ListTaskResultsAbove {
		err := apicall.EachItem(ctx, request, s.ownObjects(), func(item json.RawMessage) error {
			results = append(results, item)
			return nil
		})
		if apierrors.IsNotFound(err) {
			return nil, nil
		}
		return results, err
	}
	for _, id := range nodeIDs {
		if len(validation.IsDNS1123Subdomain(id)) > 0 {
			continue
		}
		reply := request().Name(id).Do(ctx)
		if err := reply.Error(); err == nil {
			body, _ := reply.Raw() // its error is the same
			results = append(results, body)
		} else if !apierrors.IsNotFound(err) {
			return nil, err
		}
	}
	return results, nil
}

// ownedByAnother recognises what an earlier workflow of the same name has left behind.
func ownedByAnother(owners []metav1.OwnerReference, uid types.UID) bool {
	return slices.ContainsFunc(owners, func(owner metav1.OwnerReference) bool {
		return owner.Kind == workflow.Kind && owner.UID != uid
	})
}
