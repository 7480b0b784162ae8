// Package connect finds a cluster's store through a kubeconfig, and gets a credential for it.
package connect

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509/pkix"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"

	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	"github.com/tiphys-io/tiphys/internal/store/client"
)

// The Service that manifests/overlays/store installs. It is never searched for, since
// whoever can create a Service of that name elsewhere would then be sent credentials.
const (
	DefaultNamespace = "tiphys"
	serviceName      = "tiphys-store"
	// archiveName is that of the Service that manifests/components/database installs, which leads to the same port.
	// The ClusterRoleBinding of that name says where it is, and only the cluster's administrators can write one.
	archiveName = "tiphys-archive"
)

// ErrNoService means that the cluster has no store, as far as the caller can tell.
var ErrNoService = errors.New("the cluster has no Service " + serviceName)

// Options say which store to reach.
type Options struct {
	Config *rest.Config
	// Access, if set, gives the store's own URL. Without it, the API server's proxy leads to the Service.
	Access *storeapi.Access
	// Namespace is the Service's. It is DefaultNamespace if it is empty.
	Namespace string
	// Reading says that the caller only reads, so that the archive's Service will do too.
	Reading bool
}

// AccessIn returns the Access that a kubeconfig's cluster gives, or nil. The cluster may be nil.
func AccessIn(cluster *clientcmdapi.Cluster) (*storeapi.Access, error) {
	if cluster == nil || cluster.Extensions[storeapi.KubeconfigExtension] == nil {
		return nil, nil
	}
	access := &storeapi.Access{}
	data, err := json.Marshal(cluster.Extensions[storeapi.KubeconfigExtension])
	if err == nil {
		err = json.Unmarshal(data, access)
	}
	if err != nil {
		return nil, fmt.Errorf("the kubeconfig's extension %s: %w", storeapi.KubeconfigExtension, err)
	}
	return access, nil
}

// Session is a client with a credential.
type Session struct {
	*client.Client

	loggedIn bool
}

// Open returns a session, which is good for a few minutes and should be closed.
func Open(ctx context.Context, options Options) (*Session, error) {
	if access := options.Access; access != nil && access.Token != "" {
		direct, err := client.New(client.Options{URL: access.URL, CA: access.CA, Token: client.Token(access.Token)})
		return &Session{Client: direct}, err
	}
	cluster, err := newCluster(options.Config)
	if err != nil {
		return nil, err
	}
	var route client.Options
	if access := options.Access; access != nil {
		route.URL, route.CA = access.URL, access.CA
	} else if route, err = cluster.find(ctx, options); err != nil {
		return nil, err
	}
	var token string
	route.Token = func(context.Context) (string, error) { return token, nil }
	session := &Session{}
	if session.Client, err = client.New(route); err != nil {
		return nil, err
	}
	if token, session.loggedIn, err = cluster.credential(ctx); err != nil {
		return nil, err
	}
	return session, nil
}

// Close logs out. If that fails, the login expires, and Kubernetes deletes what is left of it.
func (s *Session) Close() {
	if s.loggedIn {
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		defer cancel()
		_ = s.Logout(ctx)
	}
}

type cluster struct {
	config *rest.Config
	client kubernetes.Interface
	// bearer is the last token sent to the API server, whichever file or plugin it came from.
	bearer atomic.Pointer[string]
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func newCluster(config *rest.Config) (*cluster, error) {
	c := &cluster{config: config}
	config = rest.CopyConfig(config)
	config.Timeout = cmp.Or(config.Timeout, time.Minute)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			if token, ok := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer "); ok {
				c.bearer.Store(&token)
			}
			return next.RoundTrip(r)
		})
	})
	config.ContentType, config.AcceptContentTypes = runtime.ContentTypeJSON, runtime.ContentTypeJSON
	var err error
	c.client, err = kubernetes.NewForConfig(config)
	return c, err
}

func (c *cluster) find(ctx context.Context, options Options) (client.Options, error) {
	if options.Reading {
		namespace := options.Namespace
		if namespace == "" {
			binding, err := c.client.RbacV1().ClusterRoleBindings().Get(ctx, archiveName, metav1.GetOptions{})
			if err == nil && len(binding.Subjects) > 0 {
				namespace = binding.Subjects[0].Namespace
			}
		}
		if namespace != "" {
			if route, err := c.proxy(ctx, namespace, archiveName); !errors.Is(err, ErrNoService) {
				return route, err
			}
		}
	}
	return c.proxy(ctx, cmp.Or(options.Namespace, DefaultNamespace), serviceName)
}

// proxy returns the route through the API server. The Service's port is named after its scheme.
func (c *cluster) proxy(ctx context.Context, namespace, name string) (client.Options, error) {
	service, err := c.client.CoreV1().Services(namespace).Get(ctx, name, metav1.GetOptions{})
	// Each Service comes with the right to read it.
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		return client.Options{}, fmt.Errorf("%w in namespace %s: install manifests/overlays/store, or pass --store-namespace (%w)",
			ErrNoService, namespace, err)
	}
	if err != nil {
		return client.Options{}, fmt.Errorf("find the store in namespace %s (--store-namespace): %w", namespace, err)
	}
	scheme := "http"
	for _, port := range service.Spec.Ports {
		if port.Name == "https" {
			scheme = port.Name
		}
	}
	address := c.client.CoreV1().RESTClient().Get().Namespace(namespace).Resource("services").
		Name(scheme + ":" + name + ":" + scheme).SubResource("proxy").URL()
	address.RawQuery = ""
	transport, err := rest.TransportFor(c.config)
	return client.Options{URL: address.String(), Transport: transport}, err
}

// credential prefers a login, which is worth nothing outside the store, to the kubeconfig's own token.
func (c *cluster) credential(ctx context.Context) (token string, loggedIn bool, err error) {
	token = storeapi.LoginPrefix + rand.Text()
	if err = c.login(ctx, token); err == nil {
		return token, true, nil
	}
	if !apierrors.IsForbidden(err) && !apierrors.IsNotFound(err) {
		return "", false, fmt.Errorf("log in to the store: %w", err)
	}
	// With impersonation, the token is someone else's.
	if bearer := c.bearer.Load(); bearer != nil && c.config.Impersonate.UserName == "" {
		return *bearer, false, nil
	}
	return "", false, fmt.Errorf("log in to the store, "+
		"which takes the cluster role tiphys-store-login or tiphys-archive-login, unless your kubeconfig has a token of your own: %w", err)
}

func (c *cluster) login(ctx context.Context, token string) error {
	// The API wants a well-formed request. Its key is thrown away.
	_, key, err := ed25519.GenerateKey(nil)
	if err != nil {
		return err
	}
	request, err := cert.MakeCSR(key, &pkix.Name{CommonName: serviceName}, nil, nil)
	if err != nil {
		return err
	}
	_, err = c.client.CertificatesV1().CertificateSigningRequests().Create(ctx, &certificatesv1.CertificateSigningRequest{
		ObjectMeta: metav1.ObjectMeta{Name: storeapi.LoginName(token)},
		Spec: certificatesv1.CertificateSigningRequestSpec{
			SignerName: storeapi.LoginSigner, Usages: []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature},
			Request: request,
		},
	}, metav1.CreateOptions{})
	return err
}
