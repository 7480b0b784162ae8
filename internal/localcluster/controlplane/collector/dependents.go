package collector

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

type ownerState int

const (
	ownerPresent ownerState = iota
	// ownerDeleting is being deleted in the foreground, so its dependents go first.
	ownerDeleting
	ownerGone
)

// collect deletes an object that has no owner left. If it has one, only the references to the others are removed.
func (g *garbage) collect(ctx context.Context, k key) error {
	dependent := node{k.cached(), k.kind}
	if dependent.object == nil || dependent.DeletionTimestamp != nil {
		return nil
	}
	var present []metav1.OwnerReference
	var awaited bool
	for _, ref := range dependent.OwnerReferences {
		state, err := g.ownerState(ctx, dependent, ref)
		if err != nil {
			return fmt.Errorf("read the owner of %s: %w", k.name, err)
		}
		if state == ownerPresent {
			present = append(present, ref)
		}
		awaited = awaited || state == ownerDeleting
	}
	switch len(present) {
	case len(dependent.OwnerReferences):
		return nil
	case 0:
		return g.delete(ctx, dependent, awaited)
	default:
		return patchList(ctx, k.kind.client, dependent.object, "ownerReferences", present)
	}
}

func (g *garbage) ownerState(ctx context.Context, dependent node, ref metav1.OwnerReference) (ownerState, error) {
	k, ok := g.ownerKey(dependent, ref)
	if !ok {
		return ownerPresent, nil
	}
	if _, gone := g.gone.Get(k); gone || len(content.IsPathSegmentName(ref.Name)) > 0 {
		return ownerGone, nil
	}
	owner := k.cached()
	if owner == nil {
		// Absence from the cache proves nothing.
		live, err := getIfExists(ctx, k.kind.client, k.name.Namespace, k.name.Name)
		if err != nil {
			return ownerPresent, err
		}
		if live == nil || live.UID != k.uid {
			g.gone.Add(k, nil)
			return ownerGone, nil
		}
		owner = live
	}
	if awaitsFinalizer(owner, metav1.FinalizerDeleteDependents) {
		return ownerDeleting, nil
	}
	return ownerPresent, nil
}

// delete is conditional on the version that was checked, which may since have been
// orphaned or adopted.
func (g *garbage) delete(ctx context.Context, n node, awaited bool) error {
	options := metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &n.UID, ResourceVersion: &n.ResourceVersion}}
	if awaited {
		// A foreground deletion cascades, except where owners in a cycle would wait forever.
		own := g.indexed(byOwner, string(n.UID))
		if len(own) > 0 && !slices.ContainsFunc(own, func(d node) bool { return isWaiting(d.object) }) {
			options.PropagationPolicy = ptr.To(metav1.DeletePropagationForeground)
		}
	}
	if err := n.kind.client.Namespace(n.Namespace).Delete(ctx, n.Name, options); err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("delete %s %s: %w", n.kind.Kind, n.key().name, err)
	}
	return nil
}
