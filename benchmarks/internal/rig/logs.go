package rig

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// LogFiles is a directory with the logs of simulated containers, at the paths that a kubelet serves them under.
type LogFiles string

func (dir LogFiles) pod(pod *corev1.Pod) string {
	return filepath.Join(string(dir), "containerLogs", pod.Namespace, pod.Name)
}

// Logs serves a whole log to the embedded control plane.
func (dir LogFiles) Logs(_ context.Context, pod *corev1.Pod, opts *corev1.PodLogOptions) (io.ReadCloser, error) {
	return os.Open(filepath.Join(dir.pod(pod), opts.Container))
}

// Logs gives simulated containers logs that the API server can read.
type Logs struct {
	client *Client
	files  LogFiles
	// node is where a full API server asks for the logs. The embedded one reads the files.
	node string
}

// ServeLogs registers a Node whose kubelet is a server of ours, unless the cluster is embedded. That server ends with ctx.
func (cluster Cluster) ServeLogs(ctx context.Context, c *Client) (*Logs, error) {
	logs := &Logs{client: c, files: LogFiles(cluster.Dir)}
	if cluster.Embedded {
		return logs, nil
	}
	files := http.NewServeMux()
	files.Handle("/containerLogs/", http.FileServer(http.Dir(cluster.Dir)))
	server, err := c.serveOnLoopback(ctx, files)
	if err != nil {
		return nil, err
	}
	address := server.Listener.Addr().(*net.TCPAddr)
	logs.node = c.Namespace
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: logs.node}, Spec: corev1.NodeSpec{Unschedulable: true}}
	node.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: address.IP.String()}}
	node.Status.DaemonEndpoints.KubeletEndpoint.Port = int32(address.Port)
	_, err = c.Core.Nodes().Create(ctx, node, metav1.CreateOptions{})
	return logs, err
}

// Write sets the log of one of a pod's containers.
func (l *Logs) Write(ctx context.Context, pod *corev1.Pod, container, text string) error {
	if err := Save(l.files.pod(pod), container, []byte(text)); err != nil || l.node == "" {
		return err
	}
	binding := &corev1.Binding{ObjectMeta: metav1.ObjectMeta{Name: pod.Name}, Target: corev1.ObjectReference{Name: l.node}}
	return l.client.Pods.Bind(ctx, binding, metav1.CreateOptions{})
}

// serveOnLoopback starts a TLS server for the API server to call, until ctx ends.
func (c *Client) serveOnLoopback(ctx context.Context, handler http.Handler) (*httptest.Server, error) {
	if host := c.Core.RESTClient().Get().URL().Hostname(); host != "localhost" && !net.ParseIP(host).IsLoopback() {
		return nil, fmt.Errorf("the API server must share the harness's loopback interface, but it is at %s", host)
	}
	server := httptest.NewTLSServer(handler)
	context.AfterFunc(ctx, func() {
		server.CloseClientConnections()
		server.Close()
	})
	return server, nil
}
