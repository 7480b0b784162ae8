package controlplane

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"

	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/apiserver/pkg/endpoints/discovery/aggregated"
	"k8s.io/apiserver/pkg/endpoints/handlers/negotiation"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	basecompatibility "k8s.io/component-base/compatibility"
)

// installGroupDiscovery serves /apis, which apiextensions leaves to an aggregator.
func (s *apiServer) installGroupDiscovery() {
	server := s.GenericAPIServer
	handler := aggregated.WrapAggregatedDiscoveryToHandler(http.HandlerFunc(s.serveGroupList),
		server.AggregatedDiscoveryGroupManager, nil)
	server.Handler.GoRestfulContainer.Add(handler.GenerateWebService("/apis", metav1.APIGroupList{}))
}

// serveGroupList answers the clients that do not ask for aggregated discovery.
func (s *apiServer) serveGroupList(w http.ResponseWriter, r *http.Request) {
	groups, groupsErr := s.GenericAPIServer.DiscoveryGroupManager.Groups(r.Context(), r)
	crds, crdsErr := s.Informers.Apiextensions().V1().CustomResourceDefinitions().Lister().List(labels.Everything())
	if err := cmp.Or(groupsErr, crdsErr); err != nil {
		responsewriters.InternalError(w, r, err)
		return
	}
	list := &metav1.APIGroupList{Groups: append(groups, customGroups(crds)...)}
	responsewriters.WriteObjectNegotiated(s.GenericAPIServer.Serializer, negotiation.DefaultEndpointRestrictions,
		schema.GroupVersion{}, w, r, http.StatusOK, list, false)
}

func customGroups(crds []*apiextensionsv1.CustomResourceDefinition) []metav1.APIGroup {
	served := map[string][]string{}
	for _, crd := range crds {
		for _, v := range crd.Spec.Versions {
			if v.Served && apihelpers.IsCRDConditionTrue(crd, apiextensionsv1.Established) {
				served[crd.Spec.Group] = append(served[crd.Spec.Group], v.Name)
			}
		}
	}
	var groups []metav1.APIGroup
	for _, name := range sets.List(sets.KeySet(served)) {
		group := metav1.APIGroup{Name: name}
		slices.SortFunc(served[name], version.CompareKubeAwareVersionStrings)
		for _, v := range slices.Backward(slices.Compact(served[name])) {
			group.Versions = append(group.Versions, metav1.GroupVersionForDiscovery{GroupVersion: name + "/" + v, Version: v})
		}
		group.PreferredVersion = group.Versions[0]
		groups = append(groups, group)
	}
	return groups
}

// serverVersion reports the version of the libraries. Left alone they report a
// placeholder that Kubernetes' build fills in, and that kubectl cannot parse.
type serverVersion struct {
	basecompatibility.EffectiveVersion
}

func (v serverVersion) Info() *version.Info {
	info := v.EffectiveVersion.Info()
	info.GitVersion = fmt.Sprintf("v%s.%s.0+tiphys", info.Major, info.Minor)
	info.GitCommit = ""
	return info
}
