package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/sirupsen/logrus"
	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/util/cert"
	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/internal/config"
)

// newRegistry has only the metrics of the process.
func newRegistry() *prometheus.Registry {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return registry
}

// pages are the metrics at each path of one address.
type pages map[string]*prometheus.Registry

func (p pages) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if registry := p[r.URL.Path]; registry != nil {
		promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(w, r)
	} else {
		http.NotFound(w, r)
	}
}

// serveMetrics answers at --metrics-address or, in place of Argo's controller, wherever its config map has that scraped.
func (f *flags) serveMetrics(ctx context.Context, configured func(context.Context) *config.Config, registry *prometheus.Registry) error {
	if f.argo != nil && !f.argo.set.Changed("metrics-address") {
		if settings := configured(ctx); settings != nil {
			return serveAsArgo(ctx, settings, registry)
		}
		return nil
	}
	go func() {
		for _, finding := range cmp.Or(configured(ctx), &config.Config{}).EndpointFindings() {
			logrus.WithField("key", finding.Key).Warn("A setting in the config map has no effect: " + finding.Reason)
		}
	}()
	return serve(ctx, "--metrics-address", &http.Server{Addr: f.metricsAddress, Handler: pages{"/metrics": registry}})
}

// serveAsArgo gives the telemetry endpoint only the metrics of the process, so that scraping both counts no workflow twice.
func serveAsArgo(ctx context.Context, settings *config.Config, registry *prometheus.Registry) error {
	servers := map[uint16]*http.Server{}
	for _, endpoint := range []struct {
		config.Endpoint
		byDefault bool
		registry  *prometheus.Registry
	}{{settings.Telemetry, settings.Telemetry != config.Endpoint{}, newRegistry()}, {settings.Metrics, true, registry}} {
		if !ptr.Deref(endpoint.Enabled, endpoint.byDefault) {
			continue
		}
		port := cmp.Or(endpoint.Port, settings.Metrics.Port, 9090)
		server := cmp.Or(servers[port], &http.Server{Addr: fmt.Sprint(":", port), Handler: pages{}})
		servers[port] = server
		server.Handler.(pages)[cmp.Or(endpoint.Path, "/metrics")] = endpoint.registry
		server.TLSConfig = nil // on a port that both have, metricsConfig decides
		if ptr.Deref(endpoint.Secure, true) {
			certificate, err := selfSigned()
			if err != nil {
				return fmt.Errorf("making a certificate for the metrics: %w", err)
			}
			server.TLSConfig = &tls.Config{Certificates: []tls.Certificate{certificate}}
		}
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, server := range servers {
		group.Go(func() error { return serve(ctx, "the port of metricsConfig or telemetryConfig", server) })
	}
	return group.Wait()
}

func selfSigned() (tls.Certificate, error) {
	certificate, key, err := cert.GenerateSelfSignedCertKey("localhost", nil, nil)
	if err != nil {
		return tls.Certificate{}, err
	}
	return tls.X509KeyPair(certificate, key)
}
