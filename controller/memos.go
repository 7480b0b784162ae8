package controller

import (
	"context"
	"errors"

	"github.com/tiphys-io/tiphys/controller/internal/memo"
	"github.com/tiphys-io/tiphys/internal/lazymap"
	"github.com/tiphys-io/tiphys/workflow/engine"
)

// fetchMemos reads each cache once.
func (p *pass) fetchMemos(ctx context.Context, keys []engine.MemoKey) (learned bool, err error) {
	facts := &p.memory.facts
	wanted := map[string][]string{}
	for _, key := range keys {
		wanted[key.Cache] = append(wanted[key.Cache], key.Key)
	}
	for cache, keys := range wanted {
		memos, err := p.caches.Load(ctx, p.name.Namespace, cache, keys, p.input.Now)
		if err != nil {
			return learned, err
		}
		for key, found := range memos {
			lazymap.Set(&facts.Memos, engine.MemoKey{Cache: cache, Key: key}, found)
		}
		learned = true
	}
	return learned, nil
}

// remember saves outputs in their caches. A step whose outputs can never be saved has succeeded all the same.
func (p *pass) remember(ctx context.Context, result *engine.Result) error {
	byCache := map[string][]engine.Memory{}
	for _, memory := range result.Remember {
		byCache[memory.Cache] = append(byCache[memory.Cache], memory)
	}
	for cache, memories := range byCache {
		if err := p.caches.Save(ctx, p.name.Namespace, cache, memories, p.input.Now); errors.Is(err, memo.ErrUnusable) {
			p.warn(result.Workflow, "MemoizationFailed", err.Error())
		} else if err != nil {
			return err
		}
	}
	return nil
}
