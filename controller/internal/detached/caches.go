package detached

import (
	"cmp"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/controller/internal/informer"
	"github.com/tiphys-io/tiphys/indexes"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/reference"
)

func (k *Keeper) watch(resource schema.GroupVersionResource, selector string, kind reference.Kind) {
	k.informers[resource] = informer.New(informer.Options{
		Source: func() *cache.ListWatch {
			return informer.From(k.metadata.Resource(resource).Namespace(k.config.Namespace()), selector)
		},
		Example: &metav1.PartialObjectMetadata{}, Transform: informer.Trimming(trim),
		Indexers: cache.Indexers{byOwner: indexByOwner, byOriginal: indexByOriginal},
		// The rights to ConfigMaps and Secrets are optional. Asking again now and then notices when they are granted.
		Expected: func(err error) bool { return kind != "" && apierrors.IsForbidden(err) },
	})
	informer.OnChange(k.informers[resource], func(_, after *metav1.PartialObjectMetadata) {
		if after != nil {
			k.enqueue(after, kind)
		}
	})
}

// Informers are for the caller to run. Nothing waits for them: an object that they show late is dealt with late.
func (k *Keeper) Informers() []cache.SharedIndexInformer {
	return slices.Collect(maps.Values(k.informers))
}

func (k *Keeper) cached(resource schema.GroupVersionResource, namespace, name string) *metav1.PartialObjectMetadata {
	return indexes.Get[metav1.PartialObjectMetadata](k.informers[resource].GetStore(), cache.NewObjectName(namespace, name))
}

func (k *Keeper) indexed(resource schema.GroupVersionResource, index, key string) []*metav1.PartialObjectMetadata {
	objects := indexes.Find[metav1.PartialObjectMetadata](k.informers[resource].GetIndexer(), index, key)
	slices.SortFunc(objects, func(a, b *metav1.PartialObjectMetadata) int { return cmp.Compare(a.Name, b.Name) })
	return objects
}

func (o Owner) key() string { return o.Name.String() + "/" + string(o.UID) }

func indexByOwner(item any) ([]string, error) {
	if owner, ok := ownerOf(item.(*metav1.PartialObjectMetadata)); ok {
		return []string{owner.key()}, nil
	}
	return nil, nil
}

func indexByOriginal(item any) ([]string, error) {
	if obj := item.(*metav1.PartialObjectMetadata); obj.Annotations[annotationOriginal] != "" {
		return []string{obj.Namespace + "/" + obj.Annotations[annotationOriginal]}, nil
	}
	return nil, nil
}

// trim also keeps a Secret's last-applied annotation, which holds its data, out of memory.
func trim(obj *metav1.PartialObjectMetadata) {
	meta := metav1.ObjectMeta{Namespace: obj.Namespace, Name: obj.Name, ResourceVersion: obj.ResourceVersion}
	if owner, ok := ownerOf(obj); ok {
		meta.UID = obj.UID
		meta.DeletionGracePeriodSeconds = obj.DeletionGracePeriodSeconds
		meta.Labels = owner.labels(obj.Labels[workflow.LabelDetached])
		if original := obj.Annotations[annotationOriginal]; original != "" {
			meta.Annotations = map[string]string{annotationOriginal: original, annotationVersion: obj.Annotations[annotationVersion]}
		}
	}
	*obj = metav1.PartialObjectMetadata{ObjectMeta: meta}
}
