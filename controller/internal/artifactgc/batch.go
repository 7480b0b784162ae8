package artifactgc

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/tiphys-io/tiphys/internal/artifact/worklist"
	"github.com/tiphys-io/tiphys/workflow"
)

// A batch is the work of one pod: artifacts in one bucket that share a service account and metadata.
type batch struct {
	list   worklist.List
	policy workflow.ArtifactGC
	items  []item
	// keys holds, for each item, its indexes in the list.
	keys [][]int
	// size is the length of the list's keys in JSON, and full says that items were left for a later pod.
	size int
	full bool
}

// batches returns the first batch of each kind. A later one starts once that is done, so that no pod's work shifts while it runs.
func batches(items []item) []*batch {
	var all []*batch
	byKind := map[string]*batch{}
	for _, it := range items {
		bucket, policy := it.location.WithKey(""), it.policy
		bucket.ArchiveLogs, policy.Strategy = nil, ""
		kind := encode(bucket.S3) + encode(policy)
		if byKind[kind] == nil {
			byKind[kind] = &batch{list: worklist.List{Bucket: bucket}, policy: policy}
			all = append(all, byKind[kind])
		}
		byKind[kind].add(it)
	}
	return all
}

// encode is for plain data, which always has a JSON form.
func encode[T any](value T) string {
	data, _ := json.Marshal(value)
	return string(data)
}

func (b *batch) add(it item) {
	keys := []string{it.location.Key()}
	if it.loose && !strings.HasSuffix(keys[0], "/") {
		keys = append(keys, keys[0]+"/")
	}
	if b.full {
		return
	}
	b.size += len(encode(keys))
	if b.full = len(b.items) > 0 && (len(b.list.Keys)+len(keys) > worklist.MaxKeys || b.size > worklist.MaxKeyBytes); b.full {
		return
	}
	var indexes []int
	for _, key := range keys {
		indexes, b.list.Keys = append(indexes, len(b.list.Keys)), append(b.list.Keys, key)
	}
	b.items, b.keys = append(b.items, it), append(b.keys, indexes)
}

// among returns the items all of whose keys have those indexes.
func (b *batch) among(deleted []int) []item {
	var items []item
	for i, keys := range b.keys {
		if !slices.ContainsFunc(keys, func(key int) bool { return !slices.Contains(deleted, key) }) {
			items = append(items, b.items[i])
		}
	}
	return items
}
