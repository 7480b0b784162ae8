package main

import (
	"bytes"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tiphys-io/tiphys/internal/localcluster/controlplane"
	"github.com/tiphys-io/tiphys/internal/testing/clustertest"
)

// asController makes the test binary act as the command.
const asController = "TIPHYS_TEST_AS_CONTROLLER"

func TestMain(m *testing.M) {
	if os.Getenv(asController) != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

func listen(t *testing.T) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	return listener
}

func awaitPage(t *testing.T, url string) string {
	t.Helper()
	return awaitPageBy(t, http.DefaultClient, url)
}

func awaitPageBy(t *testing.T, client *http.Client, url string) string {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		response, err := client.Get(url)
		if err != nil {
			continue
		}
		body, err := io.ReadAll(response.Body)
		must(t, response.Body.Close())
		if err == nil && response.StatusCode == http.StatusOK {
			return string(body)
		}
	}
	t.Fatalf("%s never answered", url)
	return ""
}

func TestCommandServesUntilItIsTerminated(t *testing.T) {
	plane := clustertest.Start(t, controlplane.Options{})
	health, metrics := listen(t), listen(t)
	must(t, health.Close())
	must(t, metrics.Close())
	command := exec.CommandContext(t.Context(), os.Args[0], "--kubeconfig", plane.Kubeconfig(), "-n", "tiphys", "--log-format", "json",
		"--health-address", health.Addr().String(), "--metrics-address", metrics.Addr().String())
	var logs bytes.Buffer
	command.Env, command.Stderr = []string{asController + "=1"}, &logs
	must(t, command.Start())

	awaitPage(t, "http://"+health.Addr().String()+"/readyz")
	page := awaitPage(t, "http://"+metrics.Addr().String()+"/metrics")
	for _, series := range []string{`tiphys_queue_depth{queue="pod_cleanup"}`, `tiphys_pods_released_total{path="fallback"}`, "tiphys_pods_held", "go_goroutines"} {
		if !strings.Contains(page, series) {
			t.Errorf("the metrics lack %s", series)
		}
	}

	must(t, command.Process.Signal(syscall.SIGTERM))
	if err := command.Wait(); err != nil || !strings.Contains(logs.String(), "Caches are filled") {
		t.Errorf("it ended with %v:\n%s", err, &logs)
	}
	for line := range bytes.Lines(logs.Bytes()) {
		if !json.Valid(line) {
			t.Errorf("a log line is not JSON: %s", line)
		}
	}
}

func TestHealthEndpoints(t *testing.T) {
	for _, test := range []struct {
		path             string
		ready, profiling bool
		want             int
	}{
		{path: "/healthz", want: http.StatusOK},
		{path: "/readyz", want: http.StatusServiceUnavailable},
		{path: "/readyz", ready: true, want: http.StatusOK},
		{path: "/debug/pprof/heap", ready: true, want: http.StatusNotFound},
		{path: "/debug/pprof/heap", profiling: true, want: http.StatusOK},
	} {
		reply := httptest.NewRecorder()
		healthHandler(func() bool { return test.ready }, test.profiling).ServeHTTP(reply, httptest.NewRequest(http.MethodGet, test.path, nil))
		if reply.Code != test.want {
			t.Errorf("%+v: got %d", test, reply.Code)
		}
	}
}

func TestBusyAddressNamesItsFlag(t *testing.T) {
	busy := listen(t)
	defer func() { must(t, busy.Close()) }()
	if err := serve(t.Context(), "--metrics-address", &http.Server{Addr: busy.Addr().String()}); err == nil || !strings.Contains(err.Error(), "--metrics-address") {
		t.Errorf("got %v", err)
	}
}
