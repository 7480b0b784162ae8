// Package rig has what the benchmarks and the chaos runs share: a namespace on a
// cluster, a client for it, a kubelet's writes, gapless watches and controller processes.
package rig

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"strings"
	"sync"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"github.com/tiphys-io/tiphys/internal/kube/offload"
	"github.com/tiphys-io/tiphys/workflow"
)

// acceptMetadata spares both sides the body of an object that was just written.
const acceptMetadata = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json"

// Client talks to one namespace with no rate limit, in protobuf wherever the
// server can, and keeps a tally of its own writes.
type Client struct {
	Namespace string
	// Config is the one that the client was made from, and Kubernetes the server's version.
	Config     *rest.Config
	Kubernetes string
	Core       *coreclient.CoreV1Client
	Pods       coreclient.PodInterface
	metadata   metadata.Interface
	sent       *tally
	// sharedCluster is set if the cluster outlives the run.
	sharedCluster bool
}

// NewClient does not contact the server.
func NewClient(base *rest.Config, namespace string) (*Client, error) {
	c := &Client{Namespace: namespace, Config: base, sent: &tally{writes: map[string]float64{}}}
	config := rest.CopyConfig(base)
	config.QPS = -1
	config.UserAgent = "tiphys-benchmarks"
	config.ContentType = runtime.ContentTypeProtobuf
	config.DisableCompression = true
	config.WarningHandler = rest.NoWarnings{}
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return &countingTransport{next, c.sent} })
	var err error
	if c.Core, err = coreclient.NewForConfig(config); err != nil {
		return nil, err
	}
	if c.metadata, err = metadata.NewForConfig(config); err != nil {
		return nil, err
	}
	c.Pods = c.Core.Pods(namespace)
	return c, nil
}

// Workflows reads and changes the metadata of workflows.
func (c *Client) Workflows() metadata.ResourceInterface {
	return c.metadata.Resource(workflow.GroupVersion.WithResource(workflow.Resource)).Namespace(c.Namespace)
}

// Path returns the URL path of a resource in Argo's API group.
func (c *Client) Path(resource string) string {
	return fmt.Sprintf("/apis/%s/namespaces/%s/%s", workflow.GroupVersion, c.Namespace, resource)
}

// Nodes reads all of a workflow's nodes, however they are stored.
func (c *Client) Nodes(ctx context.Context, name string) (workflow.Nodes, error) {
	wf, err := Get[workflow.Workflow](ctx, c, c.Path("workflows/"+name))
	if err != nil {
		return nil, err
	}
	err = c.Offloaded().Expand(ctx, wf)
	return wf.Status.Nodes, err
}

// Offloaded reads the nodes that are outside their workflows.
func (c *Client) Offloaded() offload.Client { return offload.Client{API: c.Core.RESTClient()} }

// Segments reads the metadata of the objects that hold those nodes.
func (c *Client) Segments() metadata.ResourceInterface {
	return c.metadata.Resource(offload.Resource).Namespace(c.Namespace)
}

// Lease reads the controllers' lease.
func (c *Client) Lease(ctx context.Context) (*coordinationv1.Lease, error) {
	return Get[coordinationv1.Lease](ctx, c, "/apis/coordination.k8s.io/v1/namespaces/"+c.Namespace+"/leases/workflow-controller")
}

// Write sends an object as JSON and returns its stored metadata.
func (c *Client) Write(ctx context.Context, method, path string, object metav1.Object) (*metav1.ObjectMeta, error) {
	body, err := json.Marshal(object)
	if err != nil {
		return nil, err
	}
	request := c.Core.RESTClient().Verb(method).AbsPath(path).Body(body).
		SetHeader("Content-Type", runtime.ContentTypeJSON).SetHeader("Accept", acceptMetadata)
	stored, err := decode[metav1.PartialObjectMetadata](request.Do(ctx))
	if err != nil {
		return nil, fmt.Errorf("%s %s: %w", method, path, err)
	}
	return &stored.ObjectMeta, nil
}

// Get reads JSON from a path.
func Get[T any](ctx context.Context, c *Client, path string) (*T, error) {
	value, err := decode[T](c.Core.RESTClient().Get().AbsPath(path).SetHeader("Accept", runtime.ContentTypeJSON).Do(ctx))
	if err != nil {
		return nil, fmt.Errorf("GET %s: %w", path, err)
	}
	return value, nil
}

func decode[T any](result rest.Result) (*T, error) {
	body, err := result.Raw()
	if err != nil {
		return nil, result.Error() // Unlike Raw's error, this one carries the server's message.
	}
	value := new(T)
	return value, json.Unmarshal(body, value)
}

// tally counts writes the way the API server's metrics do, so that one can be subtracted from the other.
type tally struct {
	mu     sync.Mutex
	writes map[string]float64
	bytes  float64
}

// Sent returns the client's writes so far, by "VERB resource", and their size.
func (c *Client) Sent() (writes map[string]float64, bytes float64) {
	c.sent.mu.Lock()
	defer c.sent.mu.Unlock()
	return maps.Clone(c.sent.writes), c.sent.bytes
}

type countingTransport struct {
	next http.RoundTripper
	*tally
}

func (t *countingTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if _, tail, ok := strings.Cut(request.URL.Path, "/namespaces/"); ok && request.Method != http.MethodGet {
		parts := strings.Split(tail, "/") // namespace, resource, name, subresource
		t.mu.Lock()
		t.bytes += float64(request.ContentLength)
		if len(parts) == 2 || len(parts) == 3 {
			t.writes[request.Method+" "+parts[1]]++
		}
		t.mu.Unlock()
	}
	return t.next.RoundTrip(request)
}
