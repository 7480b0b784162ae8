package etcdstore

import (
	"context"
	"fmt"
	"path"
	"sync"
	"time"

	"go.etcd.io/etcd/client/v3/kubernetes"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3client"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/cacher"
	"k8s.io/apiserver/pkg/storage/etcd3"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/apiserver/pkg/storage/storagebackend/factory"
	"k8s.io/apiserver/pkg/storage/value/encrypt/identity"
	"k8s.io/client-go/tools/cache"
)

const cacheFillTimeout = time.Minute

// RESTOptions returns storage for resources encoded with codec.
func (e *Etcd) RESTOptions(codec runtime.Codec) generic.RESTOptionsGetter {
	return restOptions{etcd: e, config: storagebackend.NewDefaultConfig(keyPrefix, codec)}
}

type restOptions struct {
	etcd   *Etcd
	config *storagebackend.Config
}

func (o restOptions) GetRESTOptions(resource schema.GroupResource, _ runtime.Object) (generic.RESTOptions, error) {
	return generic.RESTOptions{
		StorageConfig:           o.config.ForResource(resource),
		Decorator:               o.etcd.newStorage,
		ResourcePrefix:          path.Join(resource.Group, resource.Resource),
		EnableGarbageCollection: true,
		DeleteCollectionWorkers: 8,
	}, nil
}

// newStorage is a generic.StorageDecorator.
func (e *Etcd) newStorage(
	config *storagebackend.ConfigForResource,
	prefix string,
	key func(runtime.Object) (string, error),
	newObject, newList func() runtime.Object,
	attrs storage.AttrFunc,
	triggers storage.IndexerFuncs,
	indexers *cache.Indexers,
) (storage.Interface, factory.DestroyFunc, error) {
	// A client each: progress reports are per watch stream, and a client shares its streams.
	client := &kubernetes.Client{Client: v3client.New(e.server.Server)}
	client.Kubernetes = client
	versioner := storage.APIObjectVersioner{}
	raw, err := etcd3.New(client, e, config.Codec, newObject, newList, config.Prefix, prefix,
		config.GroupResource, identity.NewEncryptCheckTransformer(), config.LeaseManagerConfig,
		etcd3.NewDefaultDecoder(config.Codec, versioner), versioner)
	if err != nil {
		_ = client.Close()
		return nil, nil, fmt.Errorf("open storage for %s: %w", config.GroupResource, err)
	}
	closeRaw := func() {
		raw.Close()
		_ = client.Close()
	}
	if e.opts.SmallMemory {
		return uncached{raw, e}, sync.OnceFunc(closeRaw), nil
	}

	watchCache, err := cacher.NewCacherFromConfig(cacher.Config{
		Storage:             raw,
		Versioner:           versioner,
		GroupResource:       config.GroupResource,
		EventsHistoryWindow: config.EventsHistoryWindow,
		ResourcePrefix:      prefix,
		KeyFunc:             key,
		NewFunc:             newObject,
		NewListFunc:         newList,
		GetAttrsFunc:        attrs,
		IndexerFuncs:        triggers,
		Indexers:            indexers,
		Codec:               config.Codec,
	})
	if err != nil {
		closeRaw()
		return nil, nil, fmt.Errorf("start the watch cache for %s: %w", config.GroupResource, err)
	}
	cached := cacher.NewCacheDelegator(watchCache, raw)
	destroy := sync.OnceFunc(func() {
		cached.Stop()
		watchCache.Stop()
		closeRaw()
	})

	// A cache that is still filling tells clients to come back in a second.
	ctx, cancel := context.WithTimeout(context.Background(), cacheFillTimeout)
	defer cancel()
	if err := watchCache.Wait(ctx); err != nil {
		destroy()
		return nil, nil, fmt.Errorf("fill the watch cache for %s: %w", config.GroupResource, err)
	}
	return cached, destroy, nil
}
