package walk

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
	"github.com/tiphys-io/tiphys/workflow/engine/plan"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
	"github.com/tiphys-io/tiphys/workflow/wait"
)

// cacheLayer is memoization: it takes a node's outputs from its template's cache, or adds them once it has succeeded.
type cacheLayer struct{}

func (cacheLayer) begin(e *execution) error {
	if e.Node.Synchronization != nil { // its cache is read once it has its locks
		return nil
	}
	return readCache(e, e.Node)
}

func (cacheLayer) run(e *execution, next handler) wait.For {
	wf := e.w.Workflow
	if e.Node.IsCacheHit() {
		wf.SetOutputs(e.Node.ID, e.Node.Outputs)
		e.finish(workflow.Succeeded, "")
		return wait.For{}
	}
	waits := next(e)
	if node := wf.Nodes.Get(e.Node.ID); node.Memoization != nil && node.Phase == workflow.Succeeded {
		memoize(e.w, node)
	}
	return waits
}

// memoize lists what a node has gathered, since whoever reads the cache lacks the loop's nodes. What no step could gather is not kept.
func memoize(w *Walker, node *workflow.Node) {
	outputs, err := w.Values.WithListings(node.Outputs)
	if err != nil {
		return
	}
	w.Workflow.Nodes.Edit(node.ID).Outputs = outputs // so that the files outlive the run's record
	w.Before.Memoize = append(w.Before.Memoize, plan.CacheEntry{MemoKey: storedKey(node), NodeID: node.ID, Outputs: outputs})
}

func storedKey(node *workflow.Node) facts.MemoKey {
	return facts.MemoKey{Cache: node.Memoization.CacheName, Key: node.Memoization.Key}
}

// readCache looks a call up in its template's cache, and notes the answer on a node that is about to run.
func readCache(e *execution, node *workflow.Node) error {
	if e.Template.Memoize == nil || e.call.attempt != nil {
		return nil
	}
	key, maxAge, err := cacheKey(e)
	if err != nil {
		return fmt.Errorf("memoize: %w", err)
	}
	memo, err := lookUpMemo(e.w, key)
	if err != nil {
		return err
	}
	hit := !memo.CreatedAt.IsZero() && (maxAge == 0 || e.w.Workflow.Now.Sub(memo.CreatedAt) <= maxAge)
	node.Memoization = &workflow.MemoizationStatus{Hit: hit, Key: key.Key, CacheName: key.Cache}
	if hit {
		node.Type = e.Template.Kind().Node // there will be no attempts
		node.Outputs = memo.Outputs
		node.Progress = initialProgress(e, node.Type)
	}
	return nil
}

// lookUpMemo also finds the entries that this step of the engine has made.
func lookUpMemo(w *Walker, key facts.MemoKey) (facts.Memo, error) {
	made := w.Before.Memoize
	if i := slices.IndexFunc(made, func(entry plan.CacheEntry) bool { return entry.MemoKey == key }); i >= 0 {
		return facts.Memo{Outputs: made[i].Outputs, CreatedAt: w.Workflow.Now}, nil
	}
	return w.Facts.Memo(key)
}

func cacheKey(e *execution) (key facts.MemoKey, maxAge time.Duration, err error) {
	memoize, err := tmpl.ExpandAll(e.Template.Memoize, e.Invocation)
	if err != nil {
		return key, 0, err
	}
	if memoize.Cache == nil || memoize.Cache.ConfigMap == nil {
		return key, 0, errors.New("cache.configMap is required")
	}
	if memoize.MaxAge != "" {
		maxAge, err = time.ParseDuration(memoize.MaxAge)
		if err != nil {
			return key, 0, fmt.Errorf("maxAge: %w", err)
		}
		maxAge = max(maxAge, time.Nanosecond)
	}
	return facts.MemoKey{Cache: memoize.Cache.ConfigMap.Name, Key: memoize.Key}, maxAge, nil
}

// keyHasChanged reports whether a node that missed its cache would no longer be looked up under the same key.
func keyHasChanged(e *execution) bool {
	if e.Node.Memoization == nil || e.Node.IsCacheHit() || e.Template.Memoize == nil {
		return false
	}
	key, _, err := cacheKey(e)
	return err != nil || key != storedKey(e.Node)
}
