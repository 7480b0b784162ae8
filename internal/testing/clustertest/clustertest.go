// Package clustertest starts throwaway control planes for tests. Importing it silences
// klog, through which the Kubernetes libraries log.
package clustertest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"testing"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/tiphys-io/tiphys/internal/localcluster/controlplane"
)

// klog's logger may be set only before any goroutine logs.
func init() { klog.SetLogger(logr.Discard()) }

// Start runs a control plane until the test ends, in a temporary directory unless opts
// names one.
func Start(t testing.TB, opts controlplane.Options) *controlplane.ControlPlane {
	t.Helper()
	if opts.Dir == "" {
		opts.Dir = t.TempDir()
	}
	plane, err := controlplane.Start(t.Context(), opts)
	if err != nil {
		t.Fatalf("start the control plane: %v", err)
	}
	t.Cleanup(func() {
		if err := plane.Close(); err != nil {
			t.Errorf("close the control plane: %v", err)
		}
	})
	return plane
}

// Main runs a package's tests against one control plane, which it first stores in *plane,
// and returns their exit code:
//
//	func TestMain(m *testing.M) { os.Exit(clustertest.Main(m, controlplane.Options{}, &plane)) }
func Main(m *testing.M, opts controlplane.Options, plane **controlplane.ControlPlane) int {
	code, err := runMain(m, opts, plane)
	if err != nil {
		fmt.Fprintln(os.Stderr, "control plane:", err)
		return 1
	}
	return code
}

func runMain(m *testing.M, opts controlplane.Options, plane **controlplane.ControlPlane) (code int, err error) {
	if opts.Dir == "" {
		if opts.Dir, err = os.MkdirTemp("", "tiphys-test-"); err != nil {
			return 0, err
		}
		defer func() { err = errors.Join(err, os.RemoveAll(opts.Dir)) }()
	}
	if *plane, err = controlplane.Start(context.Background(), opts); err != nil {
		return 0, err
	}
	code = m.Run()
	return code, (*plane).Close()
}

// Namespace creates a namespace with a fresh name, so that tests can share a control plane.
func Namespace(t testing.TB, config *rest.Config) string {
	t.Helper()
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "test-"}}
	namespace, err := corev1client.NewForConfigOrDie(config).Namespaces().Create(t.Context(), namespace, metav1.CreateOptions{})
	if err != nil {
		t.Fatalf("create a namespace: %v", err)
	}
	return namespace.Name
}
