package lookup

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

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

const (
	// LogPatience is how long a result in a log may be out of reach before it counts as lost.
	LogPatience = 10 * time.Minute
	logTimeout  = 15 * time.Second
	maxLogBytes = 16 << 20
	// logInterval is how soon a log that is still being written is read again.
	logInterval = 250 * time.Millisecond
)

// failedLast orders the logs to read, so that one dead machine delays no result from another.
func (f *Fetcher) failedLast(needs []facts.LogNeed) []facts.LogNeed {
	var fresh, failed []facts.LogNeed
	for _, need := range needs {
		if f.memory.logFailures[need.Pod].IsZero() {
			fresh = append(fresh, need)
		} else {
			failed = append(failed, need)
		}
	}
	return append(fresh, failed...)
}

func (f *Fetcher) fetchLog(ctx context.Context, need facts.LogNeed) (bool, error) {
	m := f.memory
	log, final := f.Reports.Read(ctx, f.Name.Namespace, need, f.Input.Pods[need.Pod])
	if !final {
		lazymap.Set(&m.logFailures, need.Pod, cmp.Or(m.logFailures[need.Pod], f.Input.Now))
		switch {
		case f.Input.Now.Sub(m.logFailures[need.Pod]) >= LogPatience:
		case log.Err == nil:
			f.RetryAt(f.Input.Now.Add(logInterval))
			return false, nil
		default:
			return false, fmt.Errorf("reading the result of pod %q from its log: %w", need.Pod, log.Err)
		}
	}
	lazymap.Set(&f.Facts.Logs, need.Pod, log)
	return true, nil
}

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
func (f *Fetcher) fetchTaskResults(ctx context.Context, nodeIDs []string) (bool, error) {
	results, err := f.readTaskResults(ctx, nodeIDs)
	if err != nil {
		return false, fmt.Errorf("reading WorkflowTaskResults: %w", err)
	}
	for _, id := range nodeIDs {
		lazymap.Set(&f.Facts.TaskResults, id, facts.TaskResult{})
	}
	for _, raw := range results {
		var result taskResult
		if err := json.Unmarshal(raw, &result); err != nil {
			f.Log().WithError(err).WithField("node", result.Name).Warn("Ignoring a WorkflowTaskResult that cannot be read")
		} else if !ownedByAnother(result.OwnerReferences, f.UID) {
			f.Facts.TaskResults[result.Name] = facts.TaskResult{Outputs: result.Outputs}
		}
	}
	return true, nil
}

// readTaskResults may return more than it is asked for. If there is no CRD, there are none.
func (f *Fetcher) readTaskResults(ctx context.Context, nodeIDs []string) (results []json.RawMessage, err error) {
	request := func() *rest.Request {
		return f.Core.RESTClient().Get().AbsPath("/apis", workflow.GroupVersion.String()).
			Namespace(f.Name.Namespace).Resource(TaskResultResource).SetHeader("Accept", runtime.ContentTypeJSON)
	}
	list := func(options metav1.ListOptions) error {
		err := apicall.EachItem(ctx, request, options, func(item json.RawMessage) error {
			results = append(results, item)
			return nil
		})
		if apierrors.IsNotFound(err) {
			return nil
		}
		return err
	}
	if len(nodeIDs) > ListTaskResultsAbove {
		err := list(f.ownObjects())
		return results, err
	}
	for _, id := range nodeIDs {
		if len(validation.IsDNS1123Subdomain(id)) > 0 {
			continue
		}
		// Argo's roles allow no get.
		if err := list(metav1.ListOptions{FieldSelector: "metadata.name=" + id}); err != nil {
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
