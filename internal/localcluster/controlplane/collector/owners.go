package collector

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
)

// finalizeOwners completes the foreground and orphaning deletions in a namespace. The cache
// may lack a new dependent, so the decision uses one live list, which all the owners
// that are ready share.
func (g *garbage) finalizeOwners(ctx context.Context, namespace string) error {
	ready := slices.DeleteFunc(g.indexed(byWaitingIn, namespace), func(owner node) bool {
		return blocked(owner, g.indexed(byOwner, string(owner.UID)))
	})
	if len(ready) == 0 {
		return nil
	}
	dependents, err := g.listDependents(ctx, namespace)
	if err != nil {
		return err
	}
	var errs []error
	for _, owner := range ready {
		errs = append(errs, finalizeOwner(ctx, owner, dependents[owner.UID]))
	}
	return errors.Join(errs...)
}

func finalizeOwner(ctx context.Context, owner node, dependents []node) error {
	if blocked(owner, dependents) {
		return fmt.Errorf("%s has a dependent that is not cached yet", owner.key().name)
	}
	if !awaitsFinalizer(owner.object, metav1.FinalizerOrphanDependents) {
		return removeFinalizer(ctx, owner.kind.client, owner.object, metav1.FinalizerDeleteDependents)
	}
	var errs []error
	for _, dependent := range dependents {
		isOwner := func(ref metav1.OwnerReference) bool { return ref.UID == owner.UID }
		others := slices.DeleteFunc(slices.Clone(dependent.OwnerReferences), isOwner)
		errs = append(errs, patchList(ctx, dependent.kind.client, dependent.object, "ownerReferences", others))
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	return removeFinalizer(ctx, owner.kind.client, owner.object, metav1.FinalizerOrphanDependents)
}

// blocked reports whether a foreground deletion must wait for one of the dependents.
func blocked(owner node, dependents []node) bool {
	blocks := func(ref metav1.OwnerReference) bool {
		return ref.UID == owner.UID && ptr.Deref(ref.BlockOwnerDeletion, false)
	}
	return awaitsFinalizer(owner.object, metav1.FinalizerDeleteDependents) &&
		slices.ContainsFunc(dependents, func(d node) bool { return slices.ContainsFunc(d.OwnerReferences, blocks) })
}

// listDependents reads a namespace live, or everything for the empty one, by owner.
func (g *garbage) listDependents(ctx context.Context, namespace string) (map[types.UID][]node, error) {
	var (
		lists      errgroup.Group
		mu         sync.Mutex
		dependents = map[types.UID][]node{}
	)
	for _, kind := range g.kinds {
		if namespace != metav1.NamespaceAll && !kind.Namespaced {
			continue
		}
		lists.Go(func() error {
			list, err := kind.client.Namespace(namespace).List(ctx, metav1.ListOptions{})
			if err != nil {
				return fmt.Errorf("list %s: %w", kind.Kind, err)
			}
			mu.Lock()
			defer mu.Unlock()
			for i := range list.Items {
				for _, ref := range list.Items[i].OwnerReferences {
					dependents[ref.UID] = append(dependents[ref.UID], node{&list.Items[i], kind})
				}
			}
			return nil
		})
	}
	err := lists.Wait()
	return dependents, err
}
