package controlplane

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apiextensionsclient "k8s.io/apiextensions-apiserver/pkg/client/clientset/clientset/typed/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/yaml"

	"github.com/tiphys-io/tiphys/internal/localcluster/controlplane/registry"
	"github.com/tiphys-io/tiphys/manifests"
)

// systemNamespaces always exist and cannot be deleted.
var systemNamespaces = []string{metav1.NamespaceDefault, "tiphys"}

type definition = apiextensionsv1.CustomResourceDefinition

// bootstrap creates the namespaces, a role and the CRDs, and waits until they can be used.
func bootstrap(ctx context.Context, s *apiServer) ([]*definition, error) {
	for _, name := range systemNamespaces {
		namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}
		_, err := s.client.CoreV1().Namespaces().Create(ctx, namespace, metav1.CreateOptions{})
		if err != nil && !apierrors.IsAlreadyExists(err) {
			return nil, fmt.Errorf("create namespace %s: %w", name, err)
		}
	}

	all := []string{"*"}
	admin := &rbacv1.ClusterRole{
		ObjectMeta: metav1.ObjectMeta{Name: "cluster-admin"},
		Rules:      []rbacv1.PolicyRule{{Verbs: all, APIGroups: all, Resources: all}},
	}
	_, err := s.client.RbacV1().ClusterRoles().Create(ctx, admin, metav1.CreateOptions{})
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return nil, fmt.Errorf("create the role cluster-admin: %w", err)
	}

	docs, err := manifests.CRDs()
	if err != nil {
		return nil, err
	}
	client, err := apiextensionsclient.NewForConfig(s.GenericAPIServer.LoopbackClientConfig)
	if err != nil {
		return nil, fmt.Errorf("create the CRD client: %w", err)
	}
	var crds []*definition
	for _, doc := range docs {
		crd := &definition{}
		if err := yaml.UnmarshalStrict(doc, crd); err != nil {
			return nil, fmt.Errorf("parse an embedded CRD: %w", err)
		}
		crds = append(crds, crd)
		err := retry.RetryOnConflict(retry.DefaultBackoff, func() error {
			return installCRD(ctx, client.CustomResourceDefinitions(), crd)
		})
		// When ctx ends, RetryOnConflict returns the last conflict in place of that error.
		if err := cmp.Or(ctx.Err(), err); err != nil {
			return nil, fmt.Errorf("install CRD %s: %w", crd.Name, err)
		}
	}
	for _, crd := range crds {
		if err := waitUntil(ctx, func() error { return s.checkServed(ctx, crd) }); err != nil {
			return nil, fmt.Errorf("wait for CRD %s: %w", crd.Name, err)
		}
	}
	if err := waitUntil(ctx, func() error { return s.checkReady(ctx) }); err != nil {
		return nil, fmt.Errorf("wait for the API server: %w", err)
	}
	return crds, nil
}

// installCRD creates or upgrades a CRD, and backdates its Established condition. An API server delays by two seconds
// every create of a kind that was established in the last two.
func installCRD(ctx context.Context, client apiextensionsclient.CustomResourceDefinitionInterface, want *definition) error {
	crd, err := client.Get(ctx, want.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		crd, err = client.Create(ctx, want, metav1.CreateOptions{})
	case err == nil:
		crd.Spec = want.Spec
		crd, err = client.Update(ctx, crd, metav1.UpdateOptions{})
	}
	if err != nil {
		return err
	}
	since := metav1.NewTime(crd.CreationTimestamp.Add(-time.Minute))
	crd.Status.AcceptedNames = crd.Spec.Names
	const isTrue = apiextensionsv1.ConditionTrue
	crd.Status.Conditions = []apiextensionsv1.CustomResourceDefinitionCondition{
		{Type: apiextensionsv1.NamesAccepted, Status: isTrue, LastTransitionTime: since, Reason: "NoConflicts"},
		{Type: apiextensionsv1.Established, Status: isTrue, LastTransitionTime: since, Reason: "InitialNamesAccepted"},
	}
	_, err = client.UpdateStatus(ctx, crd, metav1.UpdateOptions{})
	return err
}

// checkServed succeeds once the kind is in discovery. It then lists the kind, which
// opens its storage ahead of the first client.
func (s *apiServer) checkServed(ctx context.Context, crd *definition) error {
	cached, err := s.Informers.Apiextensions().V1().CustomResourceDefinitions().Lister().Get(crd.Name)
	if err != nil {
		return err
	}
	if !apihelpers.IsCRDConditionTrue(cached, apiextensionsv1.Established) {
		return errors.New("not established")
	}
	resource := resourceOf(crd)
	group := "/apis/" + resource.Group + "/" + resource.Version
	client := s.client.Discovery().RESTClient()
	var served metav1.APIResourceList
	if err := client.Get().AbsPath(group).Do(ctx).Into(&served); err != nil {
		return err
	}
	if !slices.ContainsFunc(served.APIResources, func(r metav1.APIResource) bool { return r.Name == resource.Name }) {
		return errors.New("not in discovery")
	}
	list := client.Get().AbsPath(group, resource.Name)
	return list.Param("resourceVersion", "0").Param("labelSelector", "tiphys.io/none").Do(ctx).Error()
}

func (s *apiServer) checkReady(ctx context.Context) error {
	if !s.informers.Core().V1().Namespaces().Informer().HasSynced() {
		return errors.New("namespace admission has not synced")
	}
	return s.client.Discovery().RESTClient().Get().AbsPath("/readyz").Do(ctx).Error()
}

// waitUntil polls check until it succeeds, or reports its last failure.
func waitUntil(ctx context.Context, check func() error) error {
	var last error
	err := wait.PollUntilContextCancel(ctx, 10*time.Millisecond, true, func(context.Context) (bool, error) {
		last = check()
		return last == nil, nil
	})
	return errors.Join(err, last)
}

func resourceOf(crd *definition) metav1.APIResource {
	return metav1.APIResource{
		Group: crd.Spec.Group, Version: crd.Spec.Versions[0].Name, Name: crd.Spec.Names.Plural,
		Kind: crd.Spec.Names.Kind, Namespaced: crd.Spec.Scope == apiextensionsv1.NamespaceScoped,
	}
}

// collectedResources lists the kinds that may own and be owned. As in Kubernetes, events
// are left to expire.
func collectedResources(crds []*definition) []metav1.APIResource {
	resources := slices.DeleteFunc(registry.Resources(), func(r metav1.APIResource) bool { return r.Kind == "Event" })
	for _, crd := range crds {
		resources = append(resources, resourceOf(crd))
	}
	return resources
}
