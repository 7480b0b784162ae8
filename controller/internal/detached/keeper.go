// Package detached owns the objects that must outlive a foreground deletion of
// their workflow: some pods and PersistentVolumeClaims, clones of ConfigMaps and Secrets,
// and PodDisruptionBudgets. They have a label in place of an owner reference, so Kubernetes'
// garbage collector leaves them alone, and this package stands in for it.
package detached

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	policyv1client "k8s.io/client-go/kubernetes/typed/policy/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/controller/internal/informer"
	"github.com/tiphys-io/tiphys/indexes"
	"github.com/tiphys-io/tiphys/internal/base/fair"
	"github.com/tiphys-io/tiphys/queue"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/reference"
)

var (
	pods   = corev1.SchemeGroupVersion.WithResource("pods")
	claims = corev1.SchemeGroupVersion.WithResource("persistentvolumeclaims")
	pdbs   = policyv1.SchemeGroupVersion.WithResource("poddisruptionbudgets")

	cloneable = map[reference.Kind]schema.GroupVersionResource{
		reference.Secret:    corev1.SchemeGroupVersion.WithResource("secrets"),
		reference.ConfigMap: corev1.SchemeGroupVersion.WithResource("configmaps"),
	}
)

const (
	// The indexes: by the workflow's UID, and clones by their original's namespace and name.
	byOwner    = "owner"
	byOriginal = "original"

	taskTimeout = time.Minute
)

type Config struct {
	queue.Config
	// API must be usable, and carries the keeper's rate limit.
	API *rest.Config
	// Namespace returns the one to watch, or "" for all. It is not called before the informers run.
	Namespace func() string
	// Instance returns the controller's instance ID. What another instance's workflow has detached is left alone.
	Instance func() string
	Owners   queue.Owners
}

// Keeper makes, refreshes and removes detached objects.
type Keeper struct {
	config    Config
	core      corev1client.CoreV1Interface
	policy    policyv1client.PolicyV1Interface
	metadata  metadata.Interface
	informers map[schema.GroupVersionResource]cache.SharedIndexInformer
	tasks     *queue.Queue[task]
}

// task is a look at all that a workflow has detached from it or, if original is set, at the clones of one object.
type task struct {
	owner    Owner
	original reference.Object
}

func (t task) flow() fair.Flow { return queue.ByNamespace(t.owner.Name) }

func (t task) String() string {
	if t.original.Name != "" {
		return fmt.Sprintf("refresh the clones of %s %s/%s", t.original.Kind, t.owner.Name.Namespace, t.original.Name)
	}
	return fmt.Sprintf("sweep after workflow %s", t.owner.Name)
}

// Owner identifies a workflow, past or present.
type Owner struct {
	Name cache.ObjectName
	UID  types.UID
}

func (o Owner) labels(purpose string) map[string]string {
	return map[string]string{
		workflow.LabelWorkflow: o.Name.Name, workflow.LabelWorkflowUID: string(o.UID), workflow.LabelDetached: purpose,
	}
}

// ownerOf returns the workflow that an object is detached from, if it is.
func ownerOf(obj *metav1.PartialObjectMetadata) (Owner, bool) {
	owner := Owner{
		cache.NewObjectName(obj.Namespace, obj.Labels[workflow.LabelWorkflow]), types.UID(obj.Labels[workflow.LabelWorkflowUID]),
	}
	return owner, obj.Labels[workflow.LabelDetached] != "" && owner.UID != "" && owner.Name.Name != ""
}

// New returns a keeper that has not yet contacted the API server.
func New(config Config) *Keeper {
	k := &Keeper{
		config: config, tasks: queue.New(config.Config, task.flow),
		informers: map[schema.GroupVersionResource]cache.SharedIndexInformer{},
		core:      corev1client.NewForConfigOrDie(config.API), policy: policyv1client.NewForConfigOrDie(config.API),
		metadata: metadata.NewForConfigOrDie(config.API),
	}
	for _, resource := range []schema.GroupVersionResource{pods, claims, pdbs} {
		k.watch(resource, workflow.LabelDetached, "")
	}
	// All ConfigMaps and Secrets are watched, by name alone, since any may be an original.
	for kind, resource := range cloneable {
		k.watch(resource, "", kind)
	}
	return k
}

// enqueue is the event handler.
func (k *Keeper) enqueue(obj *metav1.PartialObjectMetadata, kind reference.Kind) {
	original := obj.Name
	if owner, ok := ownerOf(obj); ok {
		k.Check(owner)
		original = obj.Annotations[annotationOriginal]
	}
	if kind != "" && original != "" {
		k.tasks.Add(task{
			owner: Owner{Name: cache.ObjectName{Namespace: obj.Namespace}}, original: reference.Object{Kind: kind, Name: original},
		})
	}
}

// Check queues a look at whether a workflow still needs what is detached from it.
func (k *Keeper) Check(owner Owner) { k.tasks.Add(task{owner: owner}) }

// Run works through the queue until ctx ends. The cache of owners must be filled.
func (k *Keeper) Run(ctx context.Context) {
	k.tasks.Run(ctx, func(ctx context.Context, t task) error {
		ctx, cancel := context.WithTimeout(ctx, taskTimeout)
		defer cancel()
		if t.original.Name != "" {
			return k.refresh(ctx, t.owner.Name.Namespace, t.original)
		}
		return k.sweep(ctx, t.owner)
	})
}

// EnsurePDB keeps a workflow's safely shutting down pods from being evicted while they run.
func (k *Keeper) EnsurePDB(ctx context.Context, owner Owner) error {
	name := nameFor(owner, "shutdown", "")
	labels := owner.labels(workflow.DetachedForShutdown)
	if k.cached(pdbs, owner.Name.Namespace, name) != nil {
		return nil
	}
	_, err := k.policy.PodDisruptionBudgets(owner.Name.Namespace).Create(ctx, &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels},
		Spec: policyv1.PodDisruptionBudgetSpec{
			// Pods that no scalable controller owns can be counted only this way.
			MinAvailable: new(intstr.FromInt32(math.MaxInt32)),
			Selector:     &metav1.LabelSelector{MatchLabels: labels},
		},
	}, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}

func (k *Keeper) watch(resource schema.GroupVersionResource, selector string, kind reference.Kind) {
	k.informers[resource] = informer.New(informer.Options{
		Source: func() *cache.ListWatch {
			return informer.From(k.metadata.Resource(resource).Namespace(k.config.Namespace()), selector)
		},
		Example: &metav1.PartialObjectMetadata{}, Transform: informer.Trimming(trim),
		Indexers: cache.Indexers{byOwner: indexByOwner, byOriginal: indexByOriginal},
		// Only the right to pods is in every role. Asking again now and then notices when the others are granted.
		Expected: func(err error) bool { return resource != pods && apierrors.IsForbidden(err) },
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
