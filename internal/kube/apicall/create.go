package apicall

import (
	"context"
	"errors"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
)

// MayHaveLanded reports whether a write that ended in this error may have been made all the same.
func MayHaveLanded(err error) bool {
	refusal, answered := errors.AsType[*apierrors.StatusError](err)
	return !answered || refusal.ErrStatus.Code >= http.StatusInternalServerError
}

// CreatingOnce returns a configuration whose clients do not repeat a create that may have landed.
//
// client-go repeats any call whose 5xx reply has a Retry-After, as a server's timeout does.
// By then the object may have been made, used and deleted, and would be made a second time.
func CreatingOnce(config *rest.Config) *rest.Config {
	config = rest.CopyConfig(config)
	config.Wrap(Intercept(func(next http.RoundTripper, request *http.Request) (*http.Response, error) {
		response, err := next.RoundTrip(request)
		if err == nil && request.Method == http.MethodPost && response.StatusCode >= http.StatusInternalServerError {
			response.Header.Del("Retry-After")
		}
		return response, err
	}))
	return config
}

// Interceptor makes a call by way of the next transport, or refuses it.
type Interceptor func(next http.RoundTripper, request *http.Request) (*http.Response, error)

// Intercept returns the argument of rest.Config.Wrap that has each call go through an interceptor.
func Intercept(interceptor Interceptor) func(http.RoundTripper) http.RoundTripper {
	return func(next http.RoundTripper) http.RoundTripper { return intercepted{next, interceptor} }
}

type intercepted struct {
	next        http.RoundTripper
	interceptor Interceptor
}

func (t intercepted) RoundTrip(request *http.Request) (*http.Response, error) {
	return t.interceptor(t.next, request)
}

// WrappedRoundTripper lets client-go find the transport's connections, dialer and TLS settings.
func (t intercepted) WrappedRoundTripper() http.RoundTripper { return t.next }

// podCreator spares the agent, which imports this package, the typed clients and their scheme.
type podCreator interface {
	Create(ctx context.Context, pod *corev1.Pod, options metav1.CreateOptions) (*corev1.Pod, error)
}

// Probe pretends to create a pod. Its error tells whether the namespace is Terminating, with no right to read namespaces.
func Probe(ctx context.Context, pods podCreator, image string) error {
	// Pod Security judges a dry run too, and would warn of it.
	restricted := &corev1.SecurityContext{
		RunAsNonRoot: new(true), AllowPrivilegeEscalation: new(false),
		Capabilities:   &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
		SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
	}
	_, err := pods.Create(ctx, &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "tiphys-probe-"},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: image, SecurityContext: restricted}}},
	}, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	return err
}
