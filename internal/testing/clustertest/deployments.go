package clustertest

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
)

// DeploymentVersion is the API version under which a test writes Deployments, at /apis/ + DeploymentVersion.
const DeploymentVersion = "apps.test/v1"

const deploymentCRD = `{
  "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "deployments.apps.test"},
  "spec": {
    "group": "apps.test", "scope": "Namespaced", "names": {"kind": "Deployment", "plural": "deployments"},
    "versions": [{
      "name": "v1", "served": true, "storage": true,
      "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}
    }]
  }
}`

// WithDeployments returns a configuration whose clients can read apps/v1 Deployments, which the control plane lacks.
// They are stored as a custom resource, and make no pods.
func WithDeployments(t testing.TB, config *rest.Config) *rest.Config {
	t.Helper()
	api := corev1client.NewForConfigOrDie(config).RESTClient()
	err := api.Post().AbsPath("/apis/apiextensions.k8s.io/v1/customresourcedefinitions").
		SetHeader("Content-Type", "application/json").Body([]byte(deploymentCRD)).Do(t.Context()).Error()
	if err != nil && !apierrors.IsAlreadyExists(err) {
		t.Fatalf("define Deployments: %v", err)
	}
	_ = wait.PollUntilContextTimeout(t.Context(), 20*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) {
		err = api.Get().AbsPath("/apis", DeploymentVersion, "deployments").Do(t.Context()).Error()
		return err == nil, nil
	})
	if err != nil {
		t.Fatalf("list Deployments: %v", err)
	}
	config = rest.CopyConfig(config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return deploymentReader{next} })
	return config
}

type deploymentReader struct{ next http.RoundTripper }

func (d deploymentReader) RoundTrip(request *http.Request) (*http.Response, error) {
	path, ok := strings.CutPrefix(request.URL.Path, "/apis/apps/v1")
	if !ok {
		return d.next.RoundTrip(request)
	}
	request = request.Clone(request.Context())
	request.URL.Path = "/apis/" + DeploymentVersion + path
	request.Header.Set("Accept", "application/json")
	response, err := d.next.RoundTrip(request)
	if err == nil {
		response.Body = &renamed{Closer: response.Body, lines: bufio.NewReader(response.Body)}
	}
	return response, err
}

// renamed rewrites a reply line by line, as a watch sends one event a line.
type renamed struct {
	io.Closer
	lines   *bufio.Reader
	pending bytes.Buffer
}

func (r *renamed) Read(buffer []byte) (int, error) {
	if r.pending.Len() == 0 {
		line, err := r.lines.ReadBytes('\n')
		if len(line) == 0 {
			return 0, err
		}
		r.pending.Write(bytes.ReplaceAll(line, []byte(DeploymentVersion), []byte("apps/v1")))
	}
	return r.pending.Read(buffer)
}
