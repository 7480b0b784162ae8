package detached

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/internal/kube/apicall"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/reference"
)

const (
	// annotationOriginal names the object that a clone is a copy of.
	annotationOriginal = "tiphys.io/clone-of"
	// annotationVersion is the version that was copied. It is empty in a
	// placeholder, which waits for an original that does not exist yet.
	annotationVersion = "tiphys.io/clone-of-version"
)

// nameFor is unique to the workflow's UID, so that nobody can have taken the name beforehand.
func nameFor(owner Owner, purpose, of string) string {
	sum := sha256.Sum256([]byte(string(owner.UID) + "/" + of))
	return fmt.Sprintf("%s-%s-%x", owner.Name.Name, purpose, sum[:6])
}

func cloneName(owner Owner, original reference.Object) string {
	return nameFor(owner, "on-delete", string(original.Kind)+"/"+original.Name)
}

// EnsureClone makes a workflow's clone of an object, unless the cache shows it.
func (k *Keeper) EnsureClone(ctx context.Context, owner Owner, original reference.Object) error {
	if k.cached(kinds[original.Kind].resource(), owner.Name.Namespace, cloneName(owner, original)) != nil {
		return nil
	}
	_, err := kinds[original.Kind].sync(ctx, k.core, owner, original, true)
	return err
}

// Resolve returns the name under which a cleanup finds an object: that of its
// clone, brought up to date, if there is one, and else the original's.
func (k *Keeper) Resolve(ctx context.Context, owner Owner, original reference.Object) (string, error) {
	filled, err := kinds[original.Kind].sync(ctx, k.core, owner, original, true)
	switch {
	case filled:
		return cloneName(owner, original), nil
	case err == nil || apicall.Denied(err):
		return original.Name, nil
	}
	return "", fmt.Errorf("cloning %s %q: %w", original.Kind, original.Name, err)
}

// Redirect returns a copy of a cleanup's pod that uses the clones.
func (k *Keeper) Redirect(ctx context.Context, owner Owner, pod *corev1.Pod) (*corev1.Pod, error) {
	pod = pod.DeepCopy()
	var errs []error
	reference.Visit(&pod.Spec, func(kind reference.Kind, name *string) {
		if *name == "" || strings.ContainsAny(*name, "/%") {
			return // the API server will say what is wrong with it
		}
		resolved, err := k.Resolve(ctx, owner, reference.Object{Kind: kind, Name: *name})
		*name = resolved
		errs = append(errs, err)
	})
	return pod, errors.Join(errs...)
}

// refresh brings the clones of an object up to date. They keep their last content when it is deleted.
func (k *Keeper) refresh(ctx context.Context, namespace string, original reference.Object) error {
	kind := kinds[original.Kind]
	current := k.cached(kind.resource(), namespace, original.Name)
	if current == nil {
		return nil
	}
	var errs []error
	for _, clone := range k.indexed(kind.resource(), byOriginal, namespace+"/"+original.Name) {
		owner, _ := ownerOf(clone)
		if wf := k.config.Owners.Cached(owner.Name); wf == nil || wf.UID != owner.UID {
			continue
		}
		if clone.Name == cloneName(owner, original) && clone.Annotations[annotationVersion] != current.ResourceVersion {
			_, err := kind.sync(ctx, k.core, owner, original, false)
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

func cloneMeta(owner Owner, original reference.Object, version string) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Name: cloneName(owner, original), Labels: owner.labels(workflow.DetachedForCleanup),
		Annotations: map[string]string{annotationOriginal: original.Name, annotationVersion: version},
	}
}
