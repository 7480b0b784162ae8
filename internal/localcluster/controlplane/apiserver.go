package controlplane

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apiextensions-apiserver/pkg/apiserver"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/waitgroup"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/admission/plugin/namespace/lifecycle"
	"k8s.io/apiserver/pkg/authentication/request/bearertoken"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/openapi"
	genericapiserver "k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/filters"
	"k8s.io/apiserver/pkg/util/compatibility"
	"k8s.io/apiserver/pkg/util/webhook"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	clientscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"

	"github.com/tiphys-io/tiphys/internal/localcluster/controlplane/etcdstore"
	"github.com/tiphys-io/tiphys/internal/localcluster/controlplane/identity"
	"github.com/tiphys-io/tiphys/internal/localcluster/controlplane/registry"
)

// apiServer is an apiextensions server with the core kinds added to it.
type apiServer struct {
	*apiserver.CustomResourceDefinitions
	client    kubernetes.Interface
	authority *identity.Authority
	informers informers.SharedInformerFactory
	requests  waitgroup.SafeWaitGroup
}

func newAPIServer(etcd *etcdstore.Etcd, loopback *rest.Config, opts Options) (*apiServer, error) {
	client, err := kubernetes.NewForConfig(loopback)
	if err != nil {
		return nil, fmt.Errorf("create the loopback client: %w", err)
	}
	s := &apiServer{client: client, informers: informers.NewSharedInformerFactory(client, 0)}
	s.authority = identity.New(client, loopback.BearerToken, opts.OpenNamespaces)

	namespaces, err := lifecycle.NewLifecycle(sets.New(systemNamespaces...))
	if err != nil {
		return nil, fmt.Errorf("set up namespace admission: %w", err)
	}
	namespaces.SetExternalKubeClientSet(client)
	namespaces.SetExternalKubeInformerFactory(s.informers)

	generic := newGenericConfig(loopback)
	generic.Authentication.Authenticator = bearertoken.New(s.authority)
	generic.Authorization.Authorizer = authorizer.AuthorizerFunc(s.authority.Authorize)
	generic.AdmissionControl = admission.NewChainHandler(namespaces, podAdmission(opts.AdmitPod))
	generic.RESTOptionsGetter = etcd.RESTOptions(apiserver.Codecs.LegacyCodec(apiextensionsv1.SchemeGroupVersion))
	generic.BuildHandlerChainFunc = func(api http.Handler, c *genericapiserver.Config) http.Handler {
		return genericapiserver.DefaultBuildHandlerChain(s.countRequests(api), c)
	}
	config := apiserver.Config{
		GenericConfig: generic,
		ExtraConfig: apiserver.ExtraConfig{
			CRDRESTOptionsGetter: etcd.RESTOptions(unstructured.UnstructuredJSONScheme),
			MasterCount:          1,
			ServiceResolver:      webhook.NewDefaultServiceResolver(),
			AuthResolverWrapper: webhook.NewDefaultAuthenticationInfoResolverWrapper(nil, nil, loopback,
				generic.TracerProvider),
		},
	}
	if s.CustomResourceDefinitions, err = config.Complete().New(genericapiserver.NewEmptyDelegate()); err != nil {
		return nil, fmt.Errorf("create the API server: %w", err)
	}
	if err := registry.Install(s.GenericAPIServer, etcd.RESTOptions, s.authority, opts.Logs, opts.Exec); err != nil {
		s.GenericAPIServer.Destroy()
		return nil, err
	}
	s.installGroupDiscovery()
	return s, nil
}

// podAdmission is Options.AdmitPod as an admission plugin.
type podAdmission func(context.Context, *corev1.Pod) error

func (admit podAdmission) Handles(operation admission.Operation) bool {
	return admit != nil && operation == admission.Create
}

func (admit podAdmission) Validate(ctx context.Context, request admission.Attributes, _ admission.ObjectInterfaces) error {
	if pod, ok := request.GetObject().(*corev1.Pod); ok {
		return admit(ctx, pod)
	}
	return nil
}

func newGenericConfig(loopback *rest.Config) *genericapiserver.RecommendedConfig {
	c := genericapiserver.NewRecommendedConfig(apiserver.Codecs)
	c.ExternalAddress = strings.TrimPrefix(loopback.Host, "https://")
	c.LoopbackClientConfig = loopback
	c.EffectiveVersion = serverVersion{compatibility.DefaultBuildEffectiveVersion()}
	c.MergedResourceConfig = apiserver.DefaultAPIResourceConfigSource()
	c.EnableProfiling = false
	c.LongRunningFunc = filters.BasicLongRunningRequestCheck(sets.NewString("watch"), sets.NewString("log", "exec"))

	// kubectl needs version 2 to validate a List; field management needs version 3.
	namer := openapi.NewDefinitionNamer(apiserver.Scheme, clientscheme.Scheme)
	c.OpenAPIConfig = genericapiserver.DefaultOpenAPIConfig(registry.OpenAPIDefinitions, namer)
	c.OpenAPIV3Config = genericapiserver.DefaultOpenAPIV3Config(registry.OpenAPIDefinitions, namer)

	// This hook exits the process if the server is stopped early. bootstrap waits instead.
	c.DisabledPostStartHooks.Insert("crd-informer-synced")
	return c
}

// countRequests lets stop wait until no handler can touch the storage.
func (s *apiServer) countRequests(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := s.requests.Add(1); err != nil {
			http.Error(w, "the control plane is stopping", http.StatusServiceUnavailable)
			return
		}
		defer s.requests.Done()
		next.ServeHTTP(w, r)
	})
}

// serve starts serving and returns the function that stops it. It replaces the
// library's Run, whose graceful shutdown waits for clients to hang up.
func (s *apiServer) serve(listener net.Listener, certificate tls.Certificate) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	httpLog := logrus.WithField("component", "apiserver").WriterLevel(logrus.DebugLevel)
	server := &http.Server{
		Handler:           s.GenericAPIServer.PrepareRun().Handler,
		TLSConfig:         &tls.Config{Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS12},
		HTTP2:             &http.HTTP2Config{MaxConcurrentStreams: 1000},
		ReadHeaderTimeout: 30 * time.Second,
		BaseContext:       func(net.Listener) context.Context { return ctx },
		ErrorLog:          log.New(httpLog, "", 0),
	}
	var serving sync.WaitGroup
	serving.Go(func() {
		if err := server.ServeTLS(listener, "", ""); !errors.Is(err, http.ErrServerClosed) {
			logrus.WithError(err).Error("The embedded API server stopped serving")
		}
	})
	s.informers.Start(ctx.Done())
	s.GenericAPIServer.RunPostStartHooks(ctx)

	return func() {
		cancel()
		_ = server.Close() // The only error is from closing the listener, which is gone either way.
		serving.Wait()
		s.requests.Wait()
		s.informers.Shutdown()
		s.Informers.Shutdown()
		s.GenericAPIServer.Destroy()
		_ = httpLog.Close()
	}
}
