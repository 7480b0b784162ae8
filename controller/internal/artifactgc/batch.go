package artifactgc

import (
	"encoding/json"
	"slices"

	"github.com/tiphys-io/tiphys/internal/protocol/gcrequest"
	"github.com/tiphys-io/tiphys/workflow"
)

// A batch is the work of one pod: artifacts that share a service account and metadata.
type batch struct {
	list   gcrequest.List
	policy workflow.ArtifactGC
	// items are in the order of the list's keys, and buckets holds the JSON of its buckets.
	items   []item
	buckets []string
	// size is the length of the list in JSON, and full says that items were left for a later pod.
	size int
	full bool
}

// batches returns the first batch of each kind. A later one starts once that is done, so that no
// pod's work shifts while it runs.
func batches(items []item) []*batch {
	var all []*batch
	byKind := map[string]*batch{}
	for _, it := range items {
		policy := it.policy
		policy.Strategy = ""
		kind := encode(policy)
		if byKind[kind] == nil {
			byKind[kind] = &batch{policy: policy}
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
	if b.full {
		return
	}
	bucket := it.location.WithKey("")
	bucket.ArchiveLogs = nil
	encoded := encode(bucket)
	key := gcrequest.Key{Deletion: it.deletion, Bucket: slices.Index(b.buckets, encoded)}
	if key.Bucket < 0 {
		key.Bucket = len(b.buckets)
		b.size += len(encoded)
	}
	b.size += len(encode(key))
	b.full = len(b.items) > 0 && (len(b.items) == gcrequest.MaxKeys || b.size > gcrequest.MaxKeyBytes)
	if b.full {
		return
	}
	if key.Bucket == len(b.buckets) {
		b.buckets = append(b.buckets, encoded)
		b.list.Buckets = append(b.list.Buckets, bucket)
	}
	b.items = append(b.items, it)
	b.list.Keys = append(b.list.Keys, key)
}

// among returns the items that have those indexes.
func (b *batch) among(deleted []int) []item {
	var items []item
	for i, it := range b.items {
		if slices.Contains(deleted, i) {
			items = append(items, it)
		}
	}
	return items
}
