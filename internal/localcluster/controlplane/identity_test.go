package controlplane_test

import (
	"slices"
	"strings"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/client-go/kubernetes"

	"github.com/tiphys-io/tiphys/internal/localcluster/controlplane"
	"github.com/tiphys-io/tiphys/internal/testing/clustertest"
)

func (f *fixture) requestToken(account string, spec authenticationv1.TokenRequestSpec) (string, error) {
	request, err := f.client.CoreV1().ServiceAccounts(f.namespace).CreateToken(f.ctx, account, &authenticationv1.TokenRequest{Spec: spec}, metav1.CreateOptions{})
	return request.Status.Token, err
}

func (f *fixture) reviewToken(token string, audiences ...string) authenticationv1.TokenReviewStatus {
	f.t.Helper()
	review := &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token, Audiences: audiences}}
	review, err := f.client.AuthenticationV1().TokenReviews().Create(f.ctx, review, metav1.CreateOptions{})
	f.check(err)
	return review.Status
}

func TestTokenServesItsAudienceWhileItsPodLasts(t *testing.T) {
	f := newFixture(t)
	pod := f.create(newPod("p"))
	spec := authenticationv1.TokenRequestSpec{Audiences: []string{"store"}, BoundObjectRef: &authenticationv1.BoundObjectReference{Kind: "Pod", Name: "p"}}
	if _, err := f.requestToken("other", spec); !apierrors.IsBadRequest(err) {
		t.Errorf("binding another account's token to the pod: %v", err)
	}
	token, err := f.requestToken("default", spec)
	f.check(err)

	status := f.reviewToken(token, "other", "store")
	if status.User.Username != serviceaccount.MakeUsername(f.namespace, "default") || !slices.Equal(status.Audiences, []string{"store"}) ||
		!slices.Equal(status.User.Extra[serviceaccount.PodUIDKey], []string{string(pod.UID)}) {
		t.Errorf("the review is %v", &status)
	}
	if f.reviewToken(token, "other").Authenticated || f.reviewToken(token).Authenticated {
		t.Error("the token serves another audience")
	}
	f.check(f.pods.Delete(f.ctx, "p", metav1.DeleteOptions{}))
	f.create(newPod("p"))
	if status := f.reviewToken(token, "store"); status.Authenticated || !strings.Contains(status.Error, "has been replaced") {
		t.Errorf("once the pod is replaced, the review is %v", &status)
	}
}

func TestAdministratorsTokensKeepToTheirAudiences(t *testing.T) {
	f := newFixture(t)
	forStore, err := shared.Token("store")
	f.check(err)
	forAPI := shared.Config().BearerToken
	for _, status := range []authenticationv1.TokenReviewStatus{f.reviewToken(forStore, "store"), f.reviewToken(forAPI)} {
		if !slices.Contains(status.User.Groups, "system:masters") {
			t.Errorf("the review is %v", &status)
		}
	}
	if f.reviewToken(forStore).Authenticated || f.reviewToken(forAPI, "store").Authenticated || f.reviewToken("wrong").Authenticated {
		t.Error("a token serves where it should not")
	}
}

func TestServiceAccountHasWhatIsGranted(t *testing.T) {
	f := newFixture(t)
	f.create(newPod("a"))
	client := kubernetes.NewForConfigOrDie(clustertest.Account(t, shared.Config(), f.namespace, "rower"))
	get := func(namespace, name string) error {
		_, err := client.CoreV1().Pods(namespace).Get(f.ctx, name, metav1.GetOptions{})
		return err
	}
	if err := get(f.namespace, "a"); !apierrors.IsForbidden(err) {
		t.Errorf("with no grant: %v", err)
	}
	clustertest.Grant(t, shared.Config(), f.namespace, "rower",
		rbacv1.PolicyRule{Verbs: []string{"get"}, APIGroups: []string{""}, Resources: []string{"pods"}, ResourceNames: []string{"a"}})
	f.check(get(f.namespace, "a"))
	for what, err := range map[string]error{
		"another name":      get(f.namespace, "b"),
		"another namespace": get("default", "a"),
		"another verb":      client.CoreV1().Pods(f.namespace).Delete(f.ctx, "a", metav1.DeleteOptions{}),
		"a subresource":     client.CoreV1().RESTClient().Get().Namespace(f.namespace).Resource("pods").Name("a").SubResource("status").Do(f.ctx).Error(),
	} {
		if !apierrors.IsForbidden(err) {
			t.Errorf("%s: %v, want Forbidden", what, err)
		}
	}

	self, err := client.AuthenticationV1().SelfSubjectReviews().Create(f.ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	f.check(err)
	_, err = f.client.RbacV1().ClusterRoleBindings().Create(f.ctx, &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: f.namespace},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: "cluster-admin"},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: self.Status.UserInfo.Username}},
	}, metav1.CreateOptions{})
	f.check(err)
	own, err := client.AuthorizationV1().SelfSubjectAccessReviews().Create(f.ctx, &authorizationv1.SelfSubjectAccessReview{
		Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: "list", Resource: "namespaces"}},
	}, metav1.CreateOptions{})
	if f.check(err); !own.Status.Allowed {
		t.Error("cluster-admin may not list namespaces")
	}
}

func TestOpenNamespacesEndAtTheNamespaceAndAtTheStore(t *testing.T) {
	f := connect(t, clustertest.Start(t, controlplane.Options{OpenNamespaces: true}), "default")
	for asked, want := range map[authorizationv1.ResourceAttributes]bool{
		{Namespace: "default", Resource: "secrets"}:                      true,
		{Namespace: "tiphys", Resource: "secrets"}:                       false,
		{Resource: "secrets"}:                                            false,
		{Namespace: "default", Group: "tiphys.io", Resource: "packages"}: false,
	} {
		asked.Verb = "delete"
		review, err := f.client.AuthorizationV1().SubjectAccessReviews().Create(f.ctx, &authorizationv1.SubjectAccessReview{
			Spec: authorizationv1.SubjectAccessReviewSpec{User: serviceaccount.MakeUsername("default", "rower"), ResourceAttributes: &asked},
		}, metav1.CreateOptions{})
		if f.check(err); review.Status.Allowed != want {
			t.Errorf("%v: allowed is %t", &asked, review.Status.Allowed)
		}
	}
}
