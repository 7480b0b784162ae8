package etcdstore

import (
	"context"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// keyPrefix begins the key of every object.
const keyPrefix = "/registry"

// A Dump has stored objects by their paths, such as "pods/NAMESPACE/NAME" or "GROUP/RESOURCE/NAME".
type Dump map[string][]byte

// Dump returns the objects whose paths are wanted, as they were at one moment.
func (e *Etcd) Dump(ctx context.Context, wanted func(path string) bool) (Dump, error) {
	keys, err := e.client.Get(ctx, keyPrefix+"/", clientv3.WithPrefix(), clientv3.WithKeysOnly())
	if err != nil {
		return nil, err
	}
	dump := Dump{}
	for _, key := range keys.Kvs {
		path := strings.TrimPrefix(string(key.Key), keyPrefix+"/")
		if !wanted(path) {
			continue
		}
		stored, err := e.client.Get(ctx, string(key.Key), clientv3.WithRev(keys.Header.Revision))
		if err != nil {
			return nil, err
		}
		for _, entry := range stored.Kvs {
			dump[path] = entry.Value
		}
	}
	return dump, nil
}

// Restore stores the objects of a dump as they are, with their UIDs. It must come before any storage is opened.
func (e *Etcd) Restore(ctx context.Context, dump Dump) error {
	for path, value := range dump {
		if _, err := e.client.Put(ctx, keyPrefix+"/"+path, string(value)); err != nil {
			return err
		}
	}
	return nil
}
