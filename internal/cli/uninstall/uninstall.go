// Package uninstall finds and removes the finalizers that nothing would remove
// once the controller is gone. It changes nothing else, and deletes nothing.
package uninstall

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"github.com/tiphys-io/tiphys/internal/kube/apicall"
	"github.com/tiphys-io/tiphys/workflow"
)

// maxTries bounds the patches of an object whose finalizers keep changing.
const maxTries = 5

// Objects are the pods or the workflows of one namespace, or of all.
type Objects struct {
	api                 metadata.Getter
	resource            string
	namespace, selector string
}

// New returns the pods of workflows, and the workflows.
func New(config *rest.Config, namespace string) (pods, workflows *Objects, err error) {
	client, err := metadata.NewForConfig(config)
	if err != nil {
		return nil, nil, err
	}
	objects := func(version schema.GroupVersion, resource, selector string) *Objects {
		return &Objects{client.Resource(version.WithResource(resource)), resource, namespace, selector}
	}
	return objects(corev1.SchemeGroupVersion, "pods", workflow.LabelWorkflow),
		objects(workflow.GroupVersion, workflow.Resource, ""), nil
}

// WithFinalizers lists the objects that have any of the finalizers. If the kind is not installed, there are none.
func (o *Objects) WithFinalizers(ctx context.Context, finalizers []string) (found []*metav1.ObjectMeta, err error) {
	err = apicall.Pages(metav1.ListOptions{LabelSelector: o.selector}, func(options metav1.ListOptions) (string, error) {
		page, err := o.api.Namespace(o.namespace).List(ctx, options)
		if err != nil {
			return "", err
		}
		for i := range page.Items {
			if meta := page.Items[i].ObjectMeta; len(FinalizersAmong(&meta, finalizers)) > 0 {
				meta.Annotations, meta.ManagedFields = nil, nil
				found = append(found, &meta)
			}
		}
		return page.Continue, nil
	})
	if err != nil && !apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("list %s: %w", o.resource, err)
	}
	return found, nil
}

// FinalizersAmong returns the object's finalizers that are among the given ones.
func FinalizersAmong(meta *metav1.ObjectMeta, finalizers []string) []string {
	return slices.DeleteFunc(slices.Clone(meta.Finalizers), func(f string) bool { return !slices.Contains(finalizers, f) })
}

// RemoveFinalizers removes the finalizers from the object with that UID, and leaves its others.
// It succeeds if the object is gone.
func (o *Objects) RemoveFinalizers(ctx context.Context, meta *metav1.ObjectMeta, finalizers []string) error {
	api := o.api.Namespace(meta.Namespace)
	for try := 1; ; try++ {
		_, err := api.Patch(ctx, meta.Name, types.JSONPatchType, removalPatch(meta, finalizers), metav1.PatchOptions{})
		if err == nil {
			return nil
		}
		current, getErr := api.Get(ctx, meta.Name, metav1.GetOptions{})
		switch {
		case apierrors.IsNotFound(getErr):
			return nil
		case getErr == nil && (current.UID != meta.UID || len(FinalizersAmong(&current.ObjectMeta, finalizers)) == 0):
			return nil
		case getErr != nil || try == maxTries || slices.Equal(current.Finalizers, meta.Finalizers):
			return err
		}
		meta = &current.ObjectMeta
	}
}

// removalPatch is a JSON patch that fails unless each finalizer is still where it was seen.
func removalPatch(meta *metav1.ObjectMeta, finalizers []string) []byte {
	type operation struct {
		Op    string `json:"op"`
		Path  string `json:"path"`
		Value string `json:"value,omitempty"`
	}
	patch := []operation{{"test", "/metadata/uid", string(meta.UID)}}
	for i, finalizer := range slices.Backward(meta.Finalizers) {
		if path := "/metadata/finalizers/" + strconv.Itoa(i); slices.Contains(finalizers, finalizer) {
			patch = append(patch, operation{"test", path, finalizer}, operation{Op: "remove", Path: path})
		}
	}
	data, _ := json.Marshal(patch) // Strings always marshal.
	return data
}
