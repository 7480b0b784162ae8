package detached

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tiphys-io/tiphys/workflow"
)

// killGrace is the shortest grace period that leaves the kubelet to confirm that the pod has ended.
const killGrace = 1

var errNotFilled = errors.New("the cache of detached pods is not filled yet")

type object struct {
	resource schema.GroupVersionResource
	*metav1.PartialObjectMetadata
}

func (k *Keeper) objectsOf(owner Owner) []object {
	var all []object
	for resource := range k.informers {
		for _, obj := range k.indexed(resource, byOwner, owner.key()) {
			all = append(all, object{resource, obj})
		}
	}
	slices.SortStableFunc(all, func(a, b object) int { return cmp.Compare(a.resource.Resource, b.resource.Resource) })
	return all
}

// fate is what becomes of a detached object.
type fate int

const (
	keep fate = iota
	remove
	// attach gives a pod or a PersistentVolumeClaim its owner reference.
	attach
)

// fateOf judges an object by its workflow, which is nil if there is none of that name.
func fateOf(obj object, owner Owner, wf *metav1.ObjectMeta) fate {
	if wf == nil || wf.UID != owner.UID || wf.DeletionTimestamp != nil && !workflow.HasFinalizer(wf) {
		return remove
	}
	switch purpose := obj.Labels[workflow.LabelDetached]; {
	case wf.Labels[workflow.LabelCompleted] == "":
		return keep // clones come before the first write, which may bring the annotation with it
	case obj.resource == pdbs && wf.Labels[workflow.LabelCompleted] == "true":
		return remove
	case metav1.HasAnnotation(*wf, workflow.AnnotationOnDelete):
		return keep
	case obj.resource == claims || purpose == workflow.DetachedTarget: // the workflow's own steps use these
		if wf.DeletionTimestamp == nil {
			return attach
		}
	case purpose == workflow.DetachedForCleanup:
		return remove
	}
	return keep
}

// sweep catches what a workflow's own reconciles cannot: a finalizer that was stripped, or an annotation that was removed.
func (k *Keeper) sweep(ctx context.Context, owner Owner) error {
	// The objects are read before the owner, so that none is newer than what is said of it.
	objects := k.objectsOf(owner)
	wf := k.config.Owners.Cached(owner.Name)
	confirmed := false
	var errs []error
	for _, obj := range objects {
		if obj.DeletionGracePeriodSeconds != nil || fateOf(obj, owner, wf) == keep {
			continue
		}
		if !confirmed {
			var err error
			if wf, err = k.config.Owners.Live(ctx, owner.Name); err != nil {
				return fmt.Errorf("reading the workflow: %w", err)
			}
			if wf != nil && wf.UID == owner.UID && wf.Labels[workflow.LabelInstanceID] != k.config.Instance() {
				return nil
			}
			confirmed = true
		}
		switch fateOf(obj, owner, wf) {
		case remove:
			errs = append(errs, k.remove(ctx, obj, false))
		case attach:
			errs = append(errs, k.attach(ctx, obj, wf))
		}
	}
	return errors.Join(errs...)
}

// RemoveAll deletes all that is detached from a workflow, as far as the caches show it.
// With kill, pods get no time to shut down.
func (k *Keeper) RemoveAll(ctx context.Context, owner Owner, kill bool) error {
	if kill && !k.informers[pods].HasSynced() {
		return errNotFilled
	}
	var errs []error
	for _, obj := range k.objectsOf(owner) {
		errs = append(errs, k.remove(ctx, obj, kill))
	}
	return errors.Join(errs...)
}

// RemovePod deletes one of a workflow's detached pods, if the cache shows it.
func (k *Keeper) RemovePod(ctx context.Context, owner Owner, name string, kill bool) error {
	if kill && !k.informers[pods].HasSynced() {
		return errNotFilled
	}
	pod := k.cached(pods, owner.Name.Namespace, name)
	if pod == nil {
		return nil
	}
	if actual, _ := ownerOf(pod); actual != owner {
		return nil
	}
	return k.remove(ctx, object{pods, pod}, kill)
}

func (k *Keeper) remove(ctx context.Context, obj object, kill bool) error {
	options := metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(obj.UID))}
	if kill && obj.resource == pods {
		options.GracePeriodSeconds = new(int64(killGrace))
	}
	err := k.metadata.Resource(obj.resource).Namespace(obj.Namespace).Delete(ctx, obj.Name, options)
	if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
		return fmt.Errorf("deleting %s/%s: %w", obj.resource.Resource, obj.Name, err)
	}
	return nil
}

func (k *Keeper) attach(ctx context.Context, obj object, wf *metav1.ObjectMeta) error {
	owner, _ := json.Marshal(metav1.NewControllerRef(wf, workflow.GroupVersion.WithKind(workflow.Kind))) // it is plain data
	body := fmt.Appendf(nil, `{"metadata":{"uid":%q,"labels":{%q:null},"ownerReferences":[%s]}}`,
		obj.UID, workflow.LabelDetached, owner)
	_, err := k.metadata.Resource(obj.resource).Namespace(obj.Namespace).Patch(ctx, obj.Name, types.StrategicMergePatchType,
		body, metav1.PatchOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("giving %s/%s its owner: %w", obj.resource.Resource, obj.Name, err)
	}
	return nil
}
