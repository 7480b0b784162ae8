// Package registry serves the built-in Kubernetes kinds that workflows use. It supplies
// the defaulting, validation, field selectors, tables and schemas that k8s.io/kubernetes
// would, as far as a controller or kubectl can tell.
package registry

import (
	"fmt"
	"maps"
	"net/url"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/registry/rest"
	genericapiserver "k8s.io/apiserver/pkg/server"

	"github.com/tiphys-io/tiphys/internal/localcluster/controlplane/identity"
)

var (
	groupVersions = []schema.GroupVersion{
		corev1.SchemeGroupVersion, coordinationv1.SchemeGroupVersion, policyv1.SchemeGroupVersion,
		rbacv1.SchemeGroupVersion, authenticationv1.SchemeGroupVersion, authorizationv1.SchemeGroupVersion,
	}
	kinds = []servedKind{
		namespaces, pods, configMaps, secrets, serviceAccounts, events, volumeClaims, leases, podDisruptionBudgets,
		roles, roleBindings, clusterRoles, clusterRoleBindings,
	}
)

// servedKind is a kind[T] of any T.
type servedKind interface {
	resource() metav1.APIResource
	newList() runtime.Object
	register(*runtime.Scheme)
	// storage returns the resource and its subresources by path.
	storage(*runtime.Scheme, generic.RESTOptionsGetter) (map[string]rest.Storage, error)
}

// Resources describes the kinds that Install stores, without subresources.
func Resources() []metav1.APIResource {
	resources := make([]metav1.APIResource, len(kinds))
	for i, k := range kinds {
		resources[i] = k.resource()
	}
	return resources
}

// Install adds the kinds to server, keeping them in the storage that open returns for a
// codec. logs and runner may be nil.
func Install(
	server *genericapiserver.GenericAPIServer, open func(runtime.Codec) generic.RESTOptionsGetter,
	authority *identity.Authority, logs LogSource, runner CommandRunner,
) error {
	scheme := newScheme()
	reviews := reviewStorage(authority)
	codecs := serializer.NewCodecFactory(scheme)
	for _, gv := range groupVersions {
		codec := codecs.CodecForVersions(protobuf.NewSerializer(scheme, scheme), codecs.UniversalDeserializer(), gv,
			runtime.InternalGroupVersioner)
		storage, err := groupStorage(server, scheme, gv, open(codec))
		if err != nil {
			return err
		}
		maps.Copy(storage, reviews[gv.Group])
		info := genericapiserver.NewDefaultAPIGroupInfo(gv.Group, scheme, runtime.NewParameterCodec(scheme), codecs)
		info.VersionedResourcesStorageMap[gv.Version] = storage
		if gv.Group == corev1.GroupName {
			storage["serviceaccounts/token"] = accountTokens{authority}
			storage["pods/log"] = &podLogs{pods: storage["pods"].(rest.Getter), source: logs}
			storage["pods/exec"] = &podExec{pods: storage["pods"].(rest.Getter), runner: runner}
			err = server.InstallLegacyAPIGroup(genericapiserver.DefaultLegacyAPIPrefix, &info)
		} else {
			err = server.InstallAPIGroup(&info)
		}
		if err != nil {
			return fmt.Errorf("serve %s: %w", gv, err)
		}
	}
	return nil
}

func groupStorage(
	server *genericapiserver.GenericAPIServer, scheme *runtime.Scheme, gv schema.GroupVersion, options generic.RESTOptionsGetter,
) (map[string]rest.Storage, error) {
	all := map[string]rest.Storage{}
	for _, k := range kinds {
		if k.resource().Group != gv.Group {
			continue
		}
		byPath, err := k.storage(scheme, options)
		if err != nil {
			return nil, fmt.Errorf("open storage for %s: %w", k.resource().Name, err)
		}
		for path, storage := range byPath {
			all[path] = storage
			// Destroy is idempotent; this covers a group that fails to install.
			server.RegisterDestroyFunc(storage.Destroy)
		}
	}
	return all, nil
}

func newScheme() *runtime.Scheme {
	scheme := runtime.NewScheme()
	groups := runtime.NewSchemeBuilder(corev1.AddToScheme, coordinationv1.AddToScheme, policyv1.AddToScheme,
		rbacv1.AddToScheme, authenticationv1.AddToScheme, authorizationv1.AddToScheme)
	utilruntime.Must(groups.AddToScheme(scheme))
	utilruntime.Must(scheme.AddConversionFunc(&url.Values{}, &corev1.PodLogOptions{}, decodeQuery))
	utilruntime.Must(scheme.AddConversionFunc(&url.Values{}, &corev1.PodExecOptions{}, decodeQuery))
	for _, k := range kinds {
		k.register(scheme)
	}
	for group, examples := range reviewKinds {
		scheme.AddKnownTypes(schema.GroupVersion{Group: group, Version: runtime.APIVersionInternal}, examples...)
	}
	return scheme
}
