package database

import (
	"context"
	"database/sql"
	"slices"
)

// Nodes is Argo's table of offloaded nodes. A row has all the nodes of one version of a workflow, and never changes.
type Nodes struct {
	db    *DB
	table string
	owner Owner
}

// Nodes returns the rows of an owner's cluster. The table does not say which instance has each.
func (db *DB) Nodes(table string, owner Owner) *Nodes {
	return &Nodes{db: db, table: table, owner: owner}
}

// NodesKey names a row.
type NodesKey struct{ Namespace, UID, Version string }

// MaxSize is the length of the longest JSON that a row can have.
func (n *Nodes) MaxSize() int { return n.db.MaxValue() }

// Put stores a row, unless it exists.
func (n *Nodes) Put(ctx context.Context, key NodesKey, nodes []byte) error {
	onDuplicate := " on conflict do nothing"
	if _, isMySQL := n.db.dialect.(mySQL); isMySQL {
		onDuplicate = " on duplicate key update uid = uid"
	}
	row := []any{n.owner.Cluster, key.Namespace, key.UID, key.Version, string(nodes)}
	return n.db.write(ctx, sql.LevelDefault, func(ctx context.Context, s session) error {
		return s.insert(ctx, "insert into "+n.table+" (clustername, namespace, uid, version, nodes) values", len(row), row, onDuplicate)
	})
}

func (n *Nodes) only(key NodesKey) *filter {
	return where("clustername = ? and uid = ? and version = ? and namespace = ?", n.owner.Cluster, key.UID, key.Version, key.Namespace)
}

// Get returns the JSON of a row's nodes, or ErrNotFound.
func (n *Nodes) Get(ctx context.Context, key NodesKey) (nodes []byte, err error) {
	f := n.only(key)
	err = n.db.read(ctx, func(ctx context.Context, s session) error {
		nodes, err = first[[]byte](ctx, s, "select nodes from "+n.table+f.String(), f.args...)
		return err
	})
	return nodes, err
}

// Keys lists the rows in the owner's namespaces.
func (n *Nodes) Keys(ctx context.Context) (keys []NodesKey, err error) {
	f := where("clustername = ?", n.owner.Cluster)
	if n.owner.Namespace != "" {
		f.and("namespace = ?", n.owner.Namespace)
	}
	err = n.db.read(ctx, func(ctx context.Context, s session) error {
		return s.each(ctx, "select namespace, uid, version from "+n.table+f.String(), f.args, func(rows *sql.Rows) error {
			var key NodesKey
			err := rows.Scan(&key.Namespace, &key.UID, &key.Version)
			keys = append(keys, key)
			return err
		})
	})
	return keys, err
}

// Delete removes rows, which need not exist.
func (n *Nodes) Delete(ctx context.Context, keys []NodesKey) error {
	for batch := range slices.Chunk(keys, maxBatch) {
		err := n.db.write(ctx, sql.LevelDefault, func(ctx context.Context, s session) error {
			for _, key := range batch {
				f := n.only(key)
				if err := s.exec(ctx, "delete from "+n.table+f.String(), f.args...); err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
