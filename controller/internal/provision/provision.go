// Package provision makes and removes the PersistentVolumeClaims and the PodDisruptionBudget
// that a workflow's spec asks for.
//
// Their names come from a spec and a status that users write, so an object is
// adopted or removed only if it is marked as that very workflow's.
package provision

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	policyv1client "k8s.io/client-go/kubernetes/typed/policy/v1"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/reference"
)

// claimProtection would keep a deleted claim for as long as any pod that used it exists, finished or not.
const claimProtection = "kubernetes.io/pvc-protection"

// ErrTaken says that an object has nothing to do with the workflow that wants its name.
var ErrTaken = errors.New("already exists, and is not this workflow's")

type Objects struct {
	Claims corev1client.PersistentVolumeClaimsGetter
	PDBs   policyv1client.PodDisruptionBudgetsGetter
}

// api is what the typed clients of both kinds have.
type api[T metav1.Object] interface {
	Get(ctx context.Context, name string, options metav1.GetOptions) (T, error)
	Create(ctx context.Context, obj T, options metav1.CreateOptions) (T, error)
	Delete(ctx context.Context, name string, options metav1.DeleteOptions) error
}

// EnsureClaim succeeds if the workflow now has the PersistentVolumeClaim.
func (o Objects) EnsureClaim(ctx context.Context, wf *metav1.ObjectMeta, claim *corev1.PersistentVolumeClaim) error {
	return ensure(ctx, o.Claims.PersistentVolumeClaims(wf.Namespace), wf, reference.PersistentVolumeClaim, claim)
}

// EnsurePDB succeeds if the workflow now has the PodDisruptionBudget.
func (o Objects) EnsurePDB(ctx context.Context, wf *metav1.ObjectMeta, pdb *policyv1.PodDisruptionBudget) error {
	return ensure(ctx, o.PDBs.PodDisruptionBudgets(wf.Namespace), wf, reference.PodDisruptionBudget, pdb)
}

func ensure[T metav1.Object](ctx context.Context, client api[T], wf *metav1.ObjectMeta, kind reference.Kind, obj T) error {
	// Admission comes before the look at the name, so a quota that this very object has filled says "forbidden".
	_, refusal := client.Create(ctx, obj, metav1.CreateOptions{})
	if !apierrors.IsAlreadyExists(refusal) && !apierrors.IsForbidden(refusal) {
		return refusal
	}
	existing, err := client.Get(ctx, obj.GetName(), metav1.GetOptions{})
	switch {
	case err != nil && apierrors.IsForbidden(refusal):
		return refusal
	case apierrors.IsNotFound(err):
		return fmt.Errorf("the name of %s %q was taken a moment ago", kind, obj.GetName())
	case err != nil:
		return err
	}
	switch owner := ownerOf(existing); {
	case existing.GetDeletionTimestamp() != nil || owner.Name == wf.Name && owner.UID != wf.UID:
		return fmt.Errorf("waiting for an earlier %s %q to be deleted", kind, obj.GetName())
	case owner.UID != wf.UID:
		return fmt.Errorf("%s %q %w", kind, obj.GetName(), ErrTaken)
	}
	return nil
}

// Discard succeeds if the workflow now has no such PersistentVolumeClaim or PodDisruptionBudget.
func (o Objects) Discard(ctx context.Context, wf *metav1.ObjectMeta, ref reference.Object) error {
	var err error
	switch ref.Kind {
	case reference.PodDisruptionBudget:
		_, err = remove(ctx, o.PDBs.PodDisruptionBudgets(wf.Namespace), wf, ref.Name)
	case reference.PersistentVolumeClaim:
		err = discardClaim(ctx, o.Claims.PersistentVolumeClaims(wf.Namespace), wf, ref.Name)
	}
	if err == nil || apierrors.IsNotFound(err) {
		return nil
	}
	return fmt.Errorf("deleting %s %q: %w", ref.Kind, ref.Name, err)
}

func discardClaim(
	ctx context.Context, claims corev1client.PersistentVolumeClaimInterface, wf *metav1.ObjectMeta, name string,
) error {
	claim, err := remove(ctx, claims, wf, name)
	if claim == nil || !slices.Contains(claim.Finalizers, claimProtection) {
		return err
	}
	// The UID is immutable, which makes naming it a precondition.
	patch := fmt.Appendf(nil, `{"metadata":{"uid":%q,"$deleteFromPrimitiveList/finalizers":[%q]}}`, claim.UID, claimProtection)
	_, err = claims.Patch(ctx, name, types.StrategicMergePatchType, patch, metav1.PatchOptions{})
	if !apierrors.IsForbidden(err) {
		return err
	}
	// Argo's roles allow an update, and no patch.
	deleted, err := claims.Get(ctx, name, metav1.GetOptions{})
	if err != nil || deleted.UID != claim.UID {
		return err
	}
	deleted.Finalizers = slices.DeleteFunc(deleted.Finalizers, func(f string) bool { return f == claimProtection })
	_, err = claims.Update(ctx, deleted, metav1.UpdateOptions{})
	return err
}

// remove returns the object that it has deleted, or nil.
func remove[T metav1.Object](ctx context.Context, client api[T], wf *metav1.ObjectMeta, name string) (none T, err error) {
	if len(validation.IsDNS1123Subdomain(name)) > 0 {
		return none, nil // nothing that we made has such a name
	}
	obj, err := client.Get(ctx, name, metav1.GetOptions{})
	if err != nil || ownerOf(obj).UID != wf.UID {
		return none, err
	}
	options := metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(obj.GetUID()))}
	if err := client.Delete(ctx, name, options); err != nil {
		return none, err
	}
	return obj, nil
}

// ownerOf returns the zero reference if no workflow owns the object.
// A PersistentVolumeClaim that a cleanup needs has labels in place of one.
func ownerOf(obj metav1.Object) metav1.OwnerReference {
	for _, owner := range obj.GetOwnerReferences() {
		if owner.Kind == workflow.Kind && owner.APIVersion == workflow.GroupVersion.String() {
			return owner
		}
	}
	if labels := obj.GetLabels(); labels[workflow.LabelDetached] != "" {
		return metav1.OwnerReference{Name: labels[workflow.LabelWorkflow], UID: types.UID(labels[workflow.LabelWorkflowUID])}
	}
	return metav1.OwnerReference{}
}
