package controlplane_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/tiphys-io/tiphys/internal/localcluster/controlplane"
	"github.com/tiphys-io/tiphys/internal/testing/clustertest"
)

func TestRestartKeepsDataAndCollectsWhatWasLeft(t *testing.T) {
	dir := filepath.Join(t.TempDir(), strings.Repeat("long path ", 20), "data")
	first := clustertest.Start(t, controlplane.Options{Dir: dir, Durable: true, DisableGC: true})
	f := connect(t, first, "tiphys")
	kept := f.create(newPod("kept", f.createWorkflow("kept")))
	f.create(newPod("left", f.createWorkflow("deleted")))
	f.deleteWorkflow("deleted", metav1.DeletePropagationForeground)
	if f.pod("left") == nil || !f.hasWorkflow("deleted") {
		t.Fatal("garbage was collected despite DisableGC")
	}
	f.check(first.Close())

	f = connect(t, clustertest.Start(t, controlplane.Options{Dir: dir}), "tiphys")
	f.eventually("the deletion completes", func() bool { return !f.hasWorkflow("deleted") })
	f.waitGone("left")
	if pod := f.pod("kept"); pod == nil || pod.UID != kept.UID || !f.hasWorkflow("kept") {
		t.Errorf("data was lost in the restart; pod = %v", pod)
	}
}

func TestStartRefusesWithTheCause(t *testing.T) {
	future := t.TempDir()
	if err := os.WriteFile(filepath.Join(future, "format-version"), []byte("99\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = taken.Close() }()

	for want, opts := range map[string]controlplane.Options{
		"needs a data directory":    {},
		"in use by another cluster": {Dir: filepath.Dir(shared.Kubeconfig())},
		`format version "99"`:       {Dir: future},
		"API server's port":         {Dir: t.TempDir(), Port: taken.Addr().(*net.TCPAddr).Port},
	} {
		if _, err := controlplane.Start(t.Context(), opts); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Start(%+v) = %v, want an error with %q", opts, err, want)
		}
	}
}

func TestCancelledStartLeavesTheDirectoryUsable(t *testing.T) {
	opts := controlplane.Options{Dir: t.TempDir()}
	// Ever later deadlines interrupt each stage in turn, until one start gets through.
	for limit := time.Duration(0); ; limit = limit*3/2 + 5*time.Millisecond {
		ctx, cancel := context.WithTimeout(t.Context(), limit)
		plane, err := controlplane.Start(ctx, opts)
		cancel()
		if err == nil {
			if err := plane.Close(); err != nil {
				t.Fatal(err)
			}
			break
		}
		if !errors.Is(err, context.DeadlineExceeded) || limit > time.Minute {
			t.Fatalf("Start within %v: %v", limit, err)
		}
	}
	connect(t, clustertest.Start(t, opts), "default").createWorkflow("works")
}

func TestCloseEndsStreamsAndFreesEverything(t *testing.T) {
	before := runtime.NumGoroutine()
	plane := clustertest.Start(t, controlplane.Options{Logs: echoLogs{}})
	f := connect(t, plane, "default")
	f.create(newPod("a"))
	watch, err := f.workflows.Watch(f.ctx, metav1.ListOptions{})
	f.check(err)
	logs, err := f.pods.GetLogs("a", &corev1.PodLogOptions{Follow: true}).Stream(f.ctx)
	f.check(err)
	_, err = bufio.NewReader(logs).ReadString('\n')
	f.check(err)

	f.check(plane.Close())

	for event := range watch.ResultChan() {
		t.Logf("last event: %s", event.Type)
	}
	_ = logs.Close()
	address, err := url.Parse(plane.Config().Host)
	f.check(err)
	listener, err := net.Listen("tcp", address.Host)
	f.check(err)
	f.check(listener.Close())
	// The slack is for the idle connections of the shared control plane.
	f.eventually(fmt.Sprintf("about %d goroutines remain", before), func() bool { return runtime.NumGoroutine() <= before+10 })
}

func TestOnlyTheTokenGivesAccess(t *testing.T) {
	f := newFixture(t)
	info, err := os.Stat(shared.Kubeconfig())
	f.check(err)
	if info.Mode().Perm() != 0o600 {
		t.Errorf("the kubeconfig has mode %v", info.Mode())
	}
	config, err := clientcmd.BuildConfigFromFlags("", shared.Kubeconfig())
	f.check(err)
	_, err = kubernetes.NewForConfigOrDie(config).CoreV1().Namespaces().Get(f.ctx, "tiphys", metav1.GetOptions{})
	f.check(err)

	for _, config.BearerToken = range []string{"", "wrong"} {
		for _, path := range []string{"/api/v1/secrets", "/apis/argoproj.io/v1alpha1/workflows", "/version"} {
			err := kubernetes.NewForConfigOrDie(config).RESTClient().Get().AbsPath(path).Do(f.ctx).Error()
			if !apierrors.IsUnauthorized(err) {
				t.Errorf("GET %s with token %q: %v, want Unauthorized", path, config.BearerToken, err)
			}
		}
	}
}
