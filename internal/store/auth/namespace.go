package auth

import (
	"context"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
)

// Namespace is the namespace that has a name at present. Its UID is empty if none does.
type Namespace struct {
	Name, UID string
	Created   time.Time
}

// Namespace asks the API server. Only the answer for a pod's token is remembered, since that token
// cannot outlive its namespace. The caller is nil for the controller itself.
func (g *Guard) Namespace(ctx context.Context, caller *Caller, name string) (Namespace, error) {
	ofPod := caller != nil && caller.home == name
	if ofPod {
		if known := caller.namespace.Load(); known != nil {
			return *known, nil
		}
	}
	// A list, because the controller has that right with or without the store.
	options := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", name).String()}
	list, err := g.client.CoreV1().Namespaces().List(ctx, options)
	if err != nil {
		return Namespace{}, fmt.Errorf("ask Kubernetes for namespace %s: %w", name, err)
	}
	namespace := Namespace{Name: name}
	for _, found := range list.Items {
		namespace.UID = string(found.UID)
		namespace.Created = found.CreationTimestamp.Time
	}
	if ofPod {
		caller.namespace.Store(&namespace)
	}
	return namespace, nil
}
