// Package client reads and writes workflows, and Argo's other kinds, as the JSON that the API server stores.
// So an object that does not fit our types can still be listed and deleted, and unknown fields survive an edit.
package client

import (
	"fmt"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"

	"github.com/tiphys-io/tiphys/workflow"
)

// New returns the workflows of a namespace, or with "" of all.
func New(config *rest.Config, namespace string) (*Objects, error) {
	scheme := runtime.NewScheme()
	if err := workflow.AddToScheme(scheme); err != nil {
		return nil, err
	}
	config = rest.CopyConfig(config)
	config.GroupVersion = &workflow.GroupVersion
	config.APIPath = "/apis"
	config.ContentType, config.AcceptContentTypes = runtime.ContentTypeJSON, runtime.ContentTypeJSON
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	api, err := rest.RESTClientFor(config)
	if err != nil {
		return nil, fmt.Errorf("set up the workflow client: %w", err)
	}
	return &Objects{api: api, namespace: namespace, resource: workflow.Resource}, nil
}
