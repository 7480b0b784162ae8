package node

import (
	"net"
	"strings"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/tiphys-io/tiphys/internal/runtime/apistep"
)

func TestContainerCanReachTheAPIAsItsAccount(t *testing.T) {
	inBothModes(t, Options{}, func(t *testing.T, c *cluster) {
		pod := newPod("p", shell("main", `cd `+apistep.AccountDir+`
			echo "$KUBERNETES_SERVICE_HOST|$KUBERNETES_SERVICE_PORT|$(cat namespace)|$(cat token)|$(cat ca.crt)|$(cat /other/token)"`,
			corev1.VolumeMount{Name: "other", MountPath: "/other"}))
		pod.Spec.ServiceAccountName = "rower"
		withVolume(pod, "other", corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{Sources: []corev1.VolumeProjection{
			{ServiceAccountToken: &corev1.ServiceAccountTokenProjection{Path: "token", Audience: "store"}},
		}}})
		seen := strings.Split(strings.TrimSpace(c.logs(c.runToEnd(pod), corev1.PodLogOptions{})), "|")
		if len(seen) != 6 {
			t.Fatalf("the pod printed %q", seen)
		}
		expect(t, "namespace", seen[2], namespace)

		const user = "system:serviceaccount:default:rower"
		client := kubernetes.NewForConfigOrDie(&rest.Config{
			Host: "https://" + net.JoinHostPort(seen[0], seen[1]), BearerToken: seen[3], TLSClientConfig: rest.TLSClientConfig{CAData: []byte(seen[4])},
		})
		self, err := client.AuthenticationV1().SelfSubjectReviews().Create(t.Context(), &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
		must(t, err)
		expect(t, "the API's user", self.Status.UserInfo.Username, user)

		review := &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: seen[5], Audiences: []string{"store"}}}
		review, err = c.client.AuthenticationV1().TokenReviews().Create(t.Context(), review, metav1.CreateOptions{})
		must(t, err)
		expect(t, "the other audience's user", review.Status.User.Username, user)
	})
}

func TestPodCanDoWithoutItsAccount(t *testing.T) {
	if err := checkSandbox(); err != nil {
		t.Skipf("no namespaces: %v", err)
	}
	c := newCluster(t, Options{})
	pod := newPod("p", shell("main", "test -e "+apistep.AccountDir+" || echo absent"))
	pod.Spec.AutomountServiceAccountToken = new(false)
	c.expectSuccess(c.runToEnd(pod), "absent\n")
}
