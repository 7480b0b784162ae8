package apistep

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/tiphys-io/tiphys/internal/base/lazymap"
)

// documents returns each document of a YAML or JSON text that is not empty, as JSON.
func documents(text string) ([][]byte, error) {
	var all [][]byte
	decoder := yaml.NewYAMLOrJSONDecoder(strings.NewReader(text), 4096)
	for {
		var document runtime.RawExtension
		err := decoder.Decode(&document)
		switch {
		case errors.Is(err, io.EOF):
			return all, nil
		case err != nil:
			return nil, fmt.Errorf("document %d: %w", len(all)+1, err)
		case len(document.Raw) > 0:
			all = append(all, document.Raw)
		}
	}
}

// parseManifest returns a manifest's objects, with each List replaced by its items.
func parseManifest(text string) ([]*object, error) {
	all, err := documents(text)
	if err != nil {
		return nil, err
	}
	var objects []*object
	for i, document := range all {
		found, err := decodeObjects(document)
		if err != nil {
			return nil, fmt.Errorf("document %d: %w", i+1, err)
		}
		objects = append(objects, found...)
	}
	return objects, nil
}

func decodeObjects(document []byte) ([]*object, error) {
	whole := &object{}
	if err := utiljson.Unmarshal(document, &whole.Object); err != nil {
		return nil, errors.New("it is not an object with an apiVersion and a kind")
	}
	if !whole.IsList() || !strings.HasSuffix(whole.GetKind(), "List") {
		return []*object{whole}, checkObject(whole)
	}
	var items []*object
	err := whole.EachListItem(func(item runtime.Object) error {
		items = append(items, item.(*object))
		return checkObject(item.(*object))
	})
	return items, err
}

// checkObject decodes the metadata strictly, since unstructured's accessors treat a value of the wrong type as unset:
// "namespace: 2024" would mean the pod's namespace.
func checkObject(obj *object) error {
	var head metav1.PartialObjectMetadata
	data, err := obj.MarshalJSON()
	if err == nil {
		err = utiljson.Unmarshal(data, &head)
	}
	if err == nil && (head.APIVersion == "" || head.Kind == "") {
		return errors.New("an object needs an apiVersion and a kind")
	}
	return err
}

// addOwner makes the workflow an owner of obj, and its controller unless it has one.
func addOwner(obj *object, owner metav1.OwnerReference) {
	owners := obj.GetOwnerReferences()
	if slices.ContainsFunc(owners, func(o metav1.OwnerReference) bool { return o.UID == owner.UID }) {
		return
	}
	if metav1.GetControllerOf(obj) != nil {
		owner.Controller = nil
	}
	obj.SetOwnerReferences(append(owners, owner))
}

func annotate(obj *object, key, value string) {
	annotations := obj.GetAnnotations()
	lazymap.Set(&annotations, key, value)
	obj.SetAnnotations(annotations)
}

// withLastApplied returns a copy of obj that records obj for the next client-side apply.
func withLastApplied(obj *object) (*object, error) {
	obj = obj.DeepCopy()
	unstructured.RemoveNestedField(obj.Object, "metadata", "annotations", corev1.LastAppliedConfigAnnotation)
	applied, err := obj.MarshalJSON()
	if err != nil {
		return nil, err
	}
	annotate(obj, corev1.LastAppliedConfigAnnotation, string(applied))
	return obj, nil
}
