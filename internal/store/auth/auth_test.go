package auth_test

import (
	"errors"
	"os"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/tiphys-io/tiphys/internal/localcluster/controlplane"
	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	"github.com/tiphys-io/tiphys/internal/store/auth"
	"github.com/tiphys-io/tiphys/internal/testing/clustertest"
)

var plane *controlplane.ControlPlane

func TestMain(m *testing.M) { os.Exit(clustertest.Main(m, controlplane.Options{}, &plane)) }

// A harness has a guard, and two namespaces of a real API server.
type harness struct {
	*testing.T
	guard      *auth.Guard
	clock      *clocktesting.FakeClock
	own, other string
}

func start(t *testing.T) *harness {
	h := &harness{T: t, clock: clocktesting.NewFakeClock(time.Now()), own: clustertest.Namespace(t, plane.Config()), other: clustertest.Namespace(t, plane.Config())}
	var err error
	if h.guard, err = auth.New(plane.Config(), h.clock); err != nil {
		t.Fatal(err)
	}
	return h
}

func (h *harness) token(audiences ...string) string {
	return clustertest.Account(h, plane.Config(), h.own, "caller", audiences...).BearerToken
}

func (h *harness) grant(verb string, names ...string) {
	clustertest.Grant(h, plane.Config(), h.own, "caller", rbacv1.PolicyRule{APIGroups: []string{auth.Group}, Resources: []string{auth.Packages}, Verbs: []string{verb}, ResourceNames: names})
}

const allowed storeapi.Reason = ""

// expect checks the answer to an action on a package.
func (h *harness) expect(want storeapi.Reason, token, verb, namespace, name string) {
	h.Helper()
	caller, err := h.guard.Authenticate(h.Context(), token)
	if err == nil {
		err = h.guard.Authorize(h.Context(), caller, auth.Action{Verb: verb, Resource: auth.Packages, Namespace: namespace, Name: name})
	}
	if refusal, ok := errors.AsType[*storeapi.Error](err); want == allowed && err != nil || want != allowed && (!ok || refusal.Reason != want) {
		h.Errorf("%s %s/%s: got %v, want %q", verb, namespace, name, err, want)
	}
}

func TestRBACDecidesForPeople(t *testing.T) {
	h := start(t)
	token := h.token()
	h.expect(storeapi.Forbidden, token, "get", h.own, "model")
	h.grant("get", "model")
	h.expect(allowed, token, "get", h.own, "model")
	h.expect(storeapi.Forbidden, token, "get", h.own, "code")
	h.expect(storeapi.Forbidden, token, "delete", h.own, "model")
	h.expect(storeapi.Forbidden, token, "get", h.other, "model")
	h.expect(allowed, plane.Config().BearerToken, "delete", h.other, "model")
}

func TestPodReachesOnlyItsNamespace(t *testing.T) {
	h := start(t)
	token := h.token(storeapi.Audience)
	h.expect(allowed, token, "create", h.own, "model")
	h.expect(storeapi.Forbidden, token, "delete", h.own, "model")
	h.grant("delete")
	h.expect(allowed, token, "delete", h.own, "model")

	// Not even a right of its account takes it further.
	_, err := kubernetes.NewForConfigOrDie(plane.Config()).RbacV1().RoleBindings(h.other).Create(t.Context(), &rbacv1.RoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: "guest"},
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: "cluster-admin"},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: h.own, Name: "caller"}},
	}, metav1.CreateOptions{})
	if err != nil {
		t.Fatal(err)
	}
	h.expect(allowed, h.token(), "get", h.other, "model")
	h.expect(storeapi.Forbidden, token, "get", h.other, "model")
}

func TestOtherTokensAreNobody(t *testing.T) {
	h := start(t)
	for _, token := range []string{"", "wrong", storeapi.LoginPrefix + "wrong", h.token("another-service"), h.token(storeapi.Audience) + "x"} {
		h.expect(storeapi.Unauthenticated, token, "get", h.own, "model")
	}
}

func TestRevokedRightLastsOnlyBriefly(t *testing.T) {
	h := start(t)
	token := h.token()
	h.grant("get")
	h.expect(allowed, token, "get", h.own, "model")
	if err := kubernetes.NewForConfigOrDie(plane.Config()).RbacV1().RoleBindings(h.own).DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}); err != nil {
		t.Fatal(err)
	}
	h.expect(allowed, token, "get", h.own, "model")
	h.clock.Step(11 * time.Second)
	h.expect(storeapi.Forbidden, token, "get", h.own, "model")
}
