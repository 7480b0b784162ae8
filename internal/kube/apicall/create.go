package apicall

import (
	"errors"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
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
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return createOnce{next} })
	return config
}

type createOnce struct{ next http.RoundTripper }

func (t createOnce) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := t.next.RoundTrip(request)
	if err == nil && request.Method == http.MethodPost && response.StatusCode >= http.StatusInternalServerError {
		response.Header.Del("Retry-After")
	}
	return response, err
}

// WrappedRoundTripper lets client-go find the transport's dialer and TLS settings.
func (t createOnce) WrappedRoundTripper() http.RoundTripper { return t.next }
