package argoguard

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strings"

	"github.com/sirupsen/logrus"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// yield sets the namespaces that are left to an Argo of their own. Unless the list is complete, none is taken back.
//
// To stop altogether for such an Argo would let whoever administers one namespace stop the workflows of all.
func (g *Guard) yield(namespaces map[string]string, complete bool) {
	before := *g.yielded.Load()
	if !complete {
		maps.Copy(namespaces, before)
	}
	for namespace, argo := range namespaces {
		if before[namespace] == "" {
			g.log.WithFields(logrus.Fields{"namespace": namespace, "argo": argo}).Warn("Leaving a namespace to Argo's controller")
		}
	}
	g.yielded.Store(&namespaces)
}

// Admit is the apicall.Interceptor that refuses the calls that would change something in a namespace that is left to Argo.
func (g *Guard) Admit(next http.RoundTripper, request *http.Request) (*http.Response, error) {
	_, path, _ := strings.Cut(request.URL.Path, "/namespaces/")
	namespace, resource, _ := strings.Cut(path, "/")
	argo := (*g.yielded.Load())[namespace]
	reads := request.Method == http.MethodGet && !strings.HasSuffix(resource, "/exec")
	if argo == "" || reads || strings.HasPrefix(resource, "events") {
		return next.RoundTrip(request)
	}
	if request.Body != nil {
		_ = request.Body.Close() // it was never read
	}
	// A 429 tells every caller that nothing was done, and to try again later.
	message := fmt.Sprintf("namespace %s is left to Argo's controller (%s)", namespace, argo)
	status := apierrors.NewTooManyRequests(message, 0).Status()
	status.APIVersion = "v1"
	status.Kind = "Status"
	body, _ := json.Marshal(status) // plain data always has a JSON form
	return &http.Response{
		StatusCode: int(status.Code), Header: http.Header{"Content-Type": {"application/json"}},
		Body: io.NopCloser(bytes.NewReader(body)), Request: request,
	}, nil
}
