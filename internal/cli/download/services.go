package download

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/transport/spdy"

	"github.com/tiphys-io/tiphys/internal/base/lazymap"
)

// services reaches a repository that runs in the cluster, such as minio:9000, as `kubectl port-forward` would.
type services struct {
	Cluster
	// namespace is the workflow's, whose pods find a Service there by its name alone.
	namespace string
	// life ends the forwarding.
	life context.Context

	mu sync.Mutex
	// local has the loopback address for each that is forwarded.
	local map[string]string
}

func (s *services) dial(ctx context.Context, network, address string) (net.Conn, error) {
	dialer := &net.Dialer{Timeout: 30 * time.Second}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.local[address] == "" {
		conn, err := dialer.DialContext(ctx, network, address)
		host, port, _ := net.SplitHostPort(address)
		name, namespace, mayBeService := s.serviceOf(host)
		if _, unknown := errors.AsType[*net.DNSError](err); !unknown || !mayBeService {
			return conn, err
		}
		local, err := s.forward(ctx, namespace, name, port)
		if err != nil { // not wrapped, since no retry would help
			return nil, fmt.Errorf("%s is not known here, and cannot be reached as Service %s/%s: %s", host, namespace, name, err.Error())
		}
		lazymap.Set(&s.local, address, local)
	}
	return dialer.DialContext(ctx, network, s.local[address])
}

// serviceOf reads NAME, NAME.NAMESPACE and NAME.NAMESPACE.svc[.DOMAIN].
func (s *services) serviceOf(host string) (name, namespace string, ok bool) {
	parts := strings.Split(host, ".")
	if len(parts) == 1 {
		return host, s.namespace, true
	}
	return parts[0], parts[1], len(parts) == 2 || parts[2] == "svc"
}

func (s *services) forward(ctx context.Context, namespace, name, port string) (local string, err error) {
	pod, podPort, err := s.backend(ctx, namespace, name, port)
	if err != nil {
		return "", err
	}
	transport, upgrader, err := spdy.RoundTripperFor(s.Config)
	if err != nil {
		return "", err
	}
	url := s.Core.RESTClient().Post().Namespace(namespace).Resource("pods").Name(pod).SubResource("portforward").URL()
	dialer := spdy.NewDialer(upgrader, &http.Client{Transport: transport}, http.MethodPost, url)
	ready, failed := make(chan struct{}), make(chan error, 1)
	ports := []string{fmt.Sprintf("0:%d", podPort)}
	forwarder, err := portforward.NewOnAddresses(dialer, []string{"127.0.0.1"}, ports, s.life.Done(), ready, io.Discard, io.Discard)
	if err != nil {
		return "", err
	}
	go func() { failed <- forwarder.ForwardPorts() }()
	select {
	case err := <-failed:
		return "", errors.Join(err, s.life.Err())
	case <-ready:
	}
	forwarded, err := forwarder.GetPorts()
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("127.0.0.1:%d", forwarded[0].Local), nil
}

// backend returns a ready pod of a Service, and its port for one of the Service's.
func (s *services) backend(ctx context.Context, namespace, name, port string) (pod string, podPort int32, err error) {
	service, err := s.Core.Services(namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return "", 0, err
	}
	i := slices.IndexFunc(service.Spec.Ports, func(p corev1.ServicePort) bool { return strconv.Itoa(int(p.Port)) == port })
	if i < 0 || len(service.Spec.Selector) == 0 {
		return "", 0, fmt.Errorf("it selects no pods at port %s", port)
	}
	pods, err := s.Core.Pods(namespace).List(ctx, metav1.ListOptions{LabelSelector: labels.FormatLabels(service.Spec.Selector)})
	if err != nil {
		return "", 0, err
	}
	isReady := func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue }
	for _, pod := range pods.Items {
		if number := portOf(&pod, service.Spec.Ports[i].TargetPort); number > 0 && slices.ContainsFunc(pod.Status.Conditions, isReady) {
			return pod.Name, number, nil
		}
	}
	return "", 0, errors.New("none of its pods is ready")
}

// portOf returns 0 for a name that the pod does not have.
func portOf(pod *corev1.Pod, target intstr.IntOrString) int32 {
	for _, container := range pod.Spec.Containers {
		for _, port := range container.Ports {
			if target.Type == intstr.String && port.Name == target.StrVal {
				return port.ContainerPort
			}
		}
	}
	return target.IntVal
}
