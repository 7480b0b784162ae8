package collector

import (
	"reflect"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/lru"
)

const (
	// byOwner indexes objects by the UIDs of their owners.
	byOwner = "owner"
	// byWaitingIn indexes, by namespace, the deleted owners that wait for the collector.
	byWaitingIn = "waiting"

	// resyncPeriod catches an owner that came and went while its watch was down.
	resyncPeriod = 5 * time.Minute
)

// watched is a kind whose objects may own and be owned.
type watched struct {
	metav1.APIResource
	client   metadata.Getter
	informer cache.SharedIndexInformer
}

// node is an object together with its kind.
type node struct {
	*object
	kind *watched
}

// key identifies one incarnation of an object.
type key struct {
	kind *watched
	name cache.ObjectName
	uid  types.UID
}

func (n node) key() key { return key{n.kind, cache.MetaObjectToName(n.object), n.UID} }

// garbage deletes objects whose owners are gone, and completes foreground and orphaning
// deletions. An owner of a kind that it does not watch is taken to exist.
type garbage struct {
	kinds map[schema.GroupKind]*watched
	// dependents holds objects whose owners need checking.
	dependents workqueue.TypedRateLimitingInterface[key]
	// waiting holds namespaces in which a deleted owner may be ready to go.
	waiting workqueue.TypedRateLimitingInterface[string]
	// gone remembers keys known not to exist, which saves a live read for each dependent.
	gone *lru.Cache
}

func (g *garbage) watch(kind *watched) error {
	g.kinds[schema.GroupKind{Group: kind.Group, Kind: kind.Kind}] = kind
	if err := kind.informer.AddIndexers(cache.Indexers{byOwner: ownerUIDs, byWaitingIn: waitingNamespace}); err != nil {
		return err
	}
	_, err := kind.informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(obj any) { g.observe(node{obj.(*object), kind}) },
		UpdateFunc: func(old, obj any) { g.observeUpdate(node{old.(*object), kind}, node{obj.(*object), kind}) },
		DeleteFunc: func(obj any) {
			if tombstone, ok := obj.(cache.DeletedFinalStateUnknown); ok {
				obj = tombstone.Obj
			}
			if last, ok := obj.(*object); ok {
				g.observeGone(node{last, kind})
			}
		},
	})
	return err
}

func (g *garbage) observe(n node) {
	if len(n.OwnerReferences) > 0 {
		g.dependents.Add(n.key())
	}
	if isWaiting(n.object) {
		g.waiting.Add(n.Namespace)
		g.checkDependents(n.UID)
	}
}

func (g *garbage) observeUpdate(old, n node) {
	switch {
	case old.UID != n.UID:
		g.observeGone(old)
		g.observe(n)
	case !reflect.DeepEqual(old.OwnerReferences, n.OwnerReferences):
		g.wakeOwners(old)
		g.observe(n)
	case isWaiting(n.object), old.ResourceVersion == n.ResourceVersion:
		g.observe(n)
	}
}

func (g *garbage) observeGone(n node) {
	g.gone.Add(n.key(), nil)
	g.checkDependents(n.UID)
	g.wakeOwners(n)
}

func (g *garbage) checkDependents(owner types.UID) {
	for _, dependent := range g.indexed(byOwner, string(owner)) {
		g.dependents.Add(dependent.key())
	}
}

// wakeOwners revisits the deleted owners that n may have been blocking.
func (g *garbage) wakeOwners(n node) {
	for _, ref := range n.OwnerReferences {
		if owner, ok := g.ownerKey(n, ref); ok {
			if cached := owner.cached(); cached != nil && isWaiting(cached) {
				g.waiting.Add(cached.Namespace)
			}
		}
	}
}

// ownerKey resolves a reference, unless the kind is unknown or cannot own the dependent.
func (g *garbage) ownerKey(dependent node, ref metav1.OwnerReference) (key, bool) {
	kind := g.kinds[schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind).GroupKind()]
	if kind == nil || kind.Namespaced && !dependent.kind.Namespaced {
		return key{}, false
	}
	owner := key{kind: kind, name: cache.ObjectName{Name: ref.Name}, uid: ref.UID}
	if kind.Namespaced {
		owner.name.Namespace = dependent.Namespace
	}
	return owner, true
}

// cached returns the object from its informer, or nil.
func (k key) cached() *object {
	item, _, _ := k.kind.informer.GetStore().GetByKey(k.name.String()) // A cache lookup cannot fail.
	if obj, ok := item.(*object); ok && obj.UID == k.uid {
		return obj
	}
	return nil
}

func (g *garbage) indexed(index, value string) []node {
	var nodes []node
	for _, kind := range g.kinds {
		items, _ := kind.informer.GetIndexer().ByIndex(index, value) // Fails only for an unknown index.
		for _, item := range items {
			nodes = append(nodes, node{item.(*object), kind})
		}
	}
	return nodes
}

func isWaiting(obj *object) bool {
	return awaitsFinalizer(obj, metav1.FinalizerDeleteDependents) || awaitsFinalizer(obj, metav1.FinalizerOrphanDependents)
}

func ownerUIDs(obj any) ([]string, error) {
	var uids []string
	for _, ref := range obj.(*object).OwnerReferences {
		uids = append(uids, string(ref.UID))
	}
	return uids, nil
}

func waitingNamespace(obj any) ([]string, error) {
	if o := obj.(*object); isWaiting(o) {
		return []string{o.Namespace}, nil
	}
	return nil, nil
}

func trim(obj any) (any, error) {
	if o, ok := obj.(*object); ok {
		o.Labels, o.Annotations, o.ManagedFields = nil, nil, nil
	}
	return obj, nil
}
