package database

import (
	"errors"
	"fmt"
	"testing"

	"github.com/tiphys-io/tiphys/internal/testing/dbserver"
	"github.com/tiphys-io/tiphys/internal/testing/dbtest"
)

func TestNodesAreKeptByVersion(t *testing.T) {
	t.Parallel()
	dbtest.Each(t, func(t *testing.T, kind dbserver.Kind) {
		db := prepared(t, connect(t, dbtest.Database(t, kind)))
		nodes, elsewhere := db.Nodes(nodesTable, ours), db.Nodes(nodesTable, Owner{Cluster: "elsewhere"})
		first, second := NodesKey{"n", "uid", "1"}, NodesKey{"n", "uid", "2"}
		const text = `{"a": {"message": "\u0000 😀"}}`
		for _, key := range []NodesKey{first, second, second} {
			must(t, nodes.Put(t.Context(), key, []byte(text)))
			must(t, elsewhere.Put(t.Context(), key, []byte("{}")))
		}
		must(t, nodes.Delete(t.Context(), []NodesKey{first}))
		if _, err := nodes.Get(t.Context(), first); !errors.Is(err, ErrNotFound) {
			t.Errorf("a deleted row: %v", err)
		}
		if got, err := nodes.Get(t.Context(), second); string(got) != text || err != nil {
			t.Errorf("got %s, %v", got, err)
		}
		if keys, err := nodes.Keys(t.Context()); fmt.Sprint(keys) != "[{n uid 2}]" || err != nil {
			t.Errorf("our keys: %v, %v", keys, err)
		}
		if keys, err := elsewhere.Keys(t.Context()); len(keys) != 2 || err != nil {
			t.Errorf("another cluster's keys: %v, %v", keys, err)
		}
	})
}
