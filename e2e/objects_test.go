package e2e

import (
	"context"
	"errors"
	"io"
	"os"
	"strings"
	"sync"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/restmapper"

	storeclient "github.com/tiphys-io/tiphys/internal/store/client"
	"github.com/tiphys-io/tiphys/internal/store/connect"
)

var kindMapper = sync.OnceValue(func() meta.RESTMapper {
	return restmapper.NewDeferredDiscoveryRESTMapper(memory.NewMemCacheClient(discovery.NewDiscoveryClientForConfigOrDie(config)))
})

// objectsOf returns a client for one kind, in the test's namespace if the kind has namespaces.
func (h *harness) objectsOf(apiVersion, kind string) dynamic.ResourceInterface {
	h.Helper()
	gvk := schema.FromAPIVersionAndKind(apiVersion, kind)
	mapping, err := kindMapper().RESTMapping(gvk.GroupKind(), gvk.Version)
	h.must(err)
	all := dynamic.NewForConfigOrDie(config).Resource(mapping.Resource)
	if mapping.Scope.Name() == meta.RESTScopeNameRoot {
		return all
	}
	return all.Namespace(h.namespace)
}

// createObjects creates each YAML document. One with no namespace is deleted when
// the test ends, and needs a name of its own, such as the test's namespace.
func (h *harness) createObjects(manifests string) {
	h.Helper()
	for documents := yaml.NewYAMLToJSONDecoder(strings.NewReader(manifests)); ; {
		obj := &unstructured.Unstructured{}
		err := documents.Decode(obj)
		if errors.Is(err, io.EOF) {
			return
		}
		if h.must(err); obj.Object == nil {
			continue
		}
		objects := h.objectsOf(obj.GetAPIVersion(), obj.GetKind())
		obj, err = objects.Create(h.Context(), obj, metav1.CreateOptions{})
		h.must(err)
		if obj.GetNamespace() == "" {
			h.Cleanup(func() {
				if err := objects.Delete(context.Background(), obj.GetName(), metav1.DeleteOptions{}); !apierrors.IsNotFound(err) {
					h.must(err)
				}
			})
		}
	}
}

// storeClient reaches the cluster's store as the kubeconfig's user.
func (h *harness) storeClient() *storeclient.Client {
	h.Helper()
	session, err := connect.Open(h.Context(), connect.Options{Config: config, Access: storeAccess, Namespace: os.Getenv("TIPHYS_E2E_CONTROLLER_NAMESPACE")})
	h.must(err)
	h.Cleanup(session.Close)
	return session.Client
}

// grantAll gives the namespace's default service account every right over some resources of a group.
func (h *harness) grantAll(group string, resources ...string) {
	h.Helper()
	role, err := h.kube.RbacV1().Roles(h.namespace).Create(h.Context(), &rbacv1.Role{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "steps-"},
		Rules:      []rbacv1.PolicyRule{{Verbs: []string{"*"}, APIGroups: []string{group}, Resources: resources}},
	}, metav1.CreateOptions{})
	h.must(err)
	_, err = h.kube.RbacV1().RoleBindings(h.namespace).Create(h.Context(), &rbacv1.RoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: role.Name},
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: role.Name},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: h.namespace, Name: "default"}},
	}, metav1.CreateOptions{})
	h.must(err)
}
