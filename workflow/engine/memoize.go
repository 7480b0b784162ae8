package engine

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

// recall looks a call up in its template's cache, and notes the answer on a node that is about to begin.
func (p *pass) recall(s *templateScope, node *workflow.Node) error {
	if s.template.Memoize == nil || s.call.attempt != nil {
		return nil
	}
	key, maxAge, err := memoKey(s)
	if err != nil {
		return fmt.Errorf("memoize: %w", err)
	}
	memo, known := p.in.Facts.Memos[key]
	if i := slices.IndexFunc(p.memories, func(m Memory) bool { return m.MemoKey == key }); i >= 0 {
		memo, known = Memo{Outputs: p.memories[i].Outputs, CreatedAt: p.in.Now}, true
	}
	switch {
	case !known:
		return ask(p, &p.needs.Memos, key)
	case memo.Err != nil:
		return fmt.Errorf("memoize: %w", memo.Err)
	}
	hit := !memo.CreatedAt.IsZero() && (maxAge == 0 || p.in.Now.Sub(memo.CreatedAt) <= maxAge)
	node.Memoization = &workflow.MemoizationStatus{Hit: hit, Key: key.Key, CacheName: key.Cache}
	if hit { // there will be no attempts
		node.Type, node.Outputs = bodyType(s.template), memo.Outputs
		node.Progress = initialProgress(node.Type, s.template)
	}
	return nil
}

func memoKey(s *templateScope) (key MemoKey, maxAge time.Duration, err error) {
	memoize, err := tmpl.ExpandAll(s.template.Memoize, s)
	if err != nil {
		return key, 0, err
	}
	if memoize.Cache == nil || memoize.Cache.ConfigMap == nil {
		return key, 0, errors.New("cache.configMap is required")
	}
	if memoize.MaxAge != "" {
		if maxAge, err = time.ParseDuration(memoize.MaxAge); err != nil {
			return key, 0, fmt.Errorf("maxAge: %w", err)
		}
		maxAge = max(maxAge, time.Nanosecond)
	}
	return MemoKey{Cache: memoize.Cache.ConfigMap.Name, Key: memoize.Key}, maxAge, nil
}

func isHit(node *workflow.Node) bool { return node.Memoization != nil && node.Memoization.Hit }

// runHit is the handler of a node whose outputs came from a cache.
func (p *pass) runHit(s *templateScope) {
	p.setOutputs(s.node.ID, s.node.Outputs)
	p.finish(s.node.ID, workflow.Succeeded, "")
}

// remember adds a node that has just succeeded to its cache.
func (p *pass) remember(node *workflow.Node) {
	if status := node.Memoization; status != nil && !status.Hit && node.Phase == workflow.Succeeded {
		p.memories = append(p.memories, Memory{MemoKey: MemoKey{Cache: status.CacheName, Key: status.Key}, NodeID: node.ID, Outputs: node.Outputs})
	}
}
