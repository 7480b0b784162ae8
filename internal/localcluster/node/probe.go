package node

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"strconv"
	"strings"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/tiphys-io/tiphys/internal/localcluster/sandbox"
)

// firstProbeDelay doubles up to a probe's period, so that a quick server is not kept waiting.
const firstProbeDelay = 50 * time.Millisecond

// health is what a running container's postStart hook and probes have found.
type health struct{ inHook, started, ready bool }

type probeResult struct {
	container *container
	health    health
}

// A prober runs one container's postStart hook, then its startup probe until it succeeds, and then its readiness probe.
type prober struct {
	spec    *corev1.Container
	process *sandbox.Process
	report  func(health)
}

// startProbes sets c's first health. Changes arrive on r.probed until stop is called.
func (r *podRun) startProbes(c *container) (stop func()) {
	c.health = unprobed(c.spec)
	if postStartHook(c.spec) != nil {
		c.health = health{inHook: true}
	}
	if c.health.ready {
		return func() {}
	}
	ctx, cancel := context.WithCancel(context.Background())
	p := prober{spec: c.spec, process: c.process, report: func(h health) {
		select {
		case r.probed <- probeResult{c, h}:
		case <-ctx.Done():
		}
	}}
	go p.run(ctx)
	return cancel
}

func unprobed(c *corev1.Container) health {
	return health{started: c.StartupProbe == nil, ready: c.StartupProbe == nil && c.ReadinessProbe == nil}
}

func (p prober) run(ctx context.Context) {
	began := time.Now()
	if hook := postStartHook(p.spec); hook != nil {
		if !p.runHook(ctx, hook) {
			p.process.Signal(syscall.SIGKILL)
			return
		}
		p.report(unprobed(p.spec))
	}
	startup, readiness := p.spec.StartupProbe, p.spec.ReadinessProbe
	if startup != nil {
		if !p.awaitResult(ctx, startup, began, true) {
			return
		}
		p.report(health{started: true, ready: readiness == nil})
	}
	for ready := true; readiness != nil && p.awaitResult(ctx, readiness, began, ready); ready = !ready {
		p.report(health{started: true, ready: ready})
	}
}

// awaitResult returns true once the probe has given want often enough in a row, and false if ctx ends.
func (p prober) awaitResult(ctx context.Context, probe *corev1.Probe, began time.Time, want bool) bool {
	period := seconds(int64(max(probe.PeriodSeconds, 1)))
	needed, delay := probe.FailureThreshold, period
	if want {
		needed, delay = probe.SuccessThreshold, firstProbeDelay
	}
	pause := max(delay, time.Until(began.Add(seconds(int64(probe.InitialDelaySeconds)))))
	for streak := int32(0); streak < max(needed, 1); pause = delay {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return false
		}
		streak++
		if p.succeeds(ctx, probe) != want {
			streak = 0
		}
		delay = min(2*delay, period)
	}
	return true
}

func (p prober) succeeds(ctx context.Context, probe *corev1.Probe) bool {
	ctx, cancel := context.WithTimeout(ctx, seconds(int64(max(probe.TimeoutSeconds, 1))))
	defer cancel()
	switch {
	case probe.Exec != nil:
		code, err := p.process.Exec(ctx, probe.Exec.Command, nil, nil, nil)
		return err == nil && code == 0
	case probe.HTTPGet != nil:
		status := p.statusOf(ctx, probe.HTTPGet)
		return status >= http.StatusOK && status < http.StatusBadRequest
	case probe.TCPSocket != nil:
		return probeTCP(ctx, p.endpoint(probe.TCPSocket.Host, probe.TCPSocket.Port))
	case probe.GRPC != nil:
		return probeTCP(ctx, p.endpoint("", intstr.FromInt32(probe.GRPC.Port)))
	}
	return false
}

func (p prober) endpoint(host string, port intstr.IntOrString) string {
	number := port.IntValue()
	for _, named := range p.spec.Ports {
		if port.Type == intstr.String && named.Name == port.StrVal {
			number = int(named.ContainerPort)
		}
	}
	return net.JoinHostPort(cmp.Or(host, address), strconv.Itoa(number))
}

func probeTCP(ctx context.Context, endpoint string) bool {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", endpoint)
	return err == nil && conn.Close() == nil
}

// probeTransport verifies no certificate, as a kubelet's does not. It uses no proxy and follows no redirect.
var probeTransport = &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}

// statusOf returns 0 if there is no response.
func (p prober) statusOf(ctx context.Context, get *corev1.HTTPGetAction) int {
	scheme := strings.ToLower(string(cmp.Or(get.Scheme, corev1.URISchemeHTTP)))
	target := scheme + "://" + p.endpoint(get.Host, get.Port) + "/" + strings.TrimPrefix(get.Path, "/")
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target, nil)
	if err != nil {
		return 0
	}
	for _, header := range get.HTTPHeaders {
		request.Header.Add(header.Name, header.Value)
	}
	request.Host = cmp.Or(request.Header.Get("Host"), request.Host)
	response, err := probeTransport.RoundTrip(request)
	if err != nil {
		return 0
	}
	_ = response.Body.Close()
	return response.StatusCode
}
