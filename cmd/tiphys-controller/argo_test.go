package main

import (
	"bytes"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	logtest "github.com/sirupsen/logrus/hooks/test"
	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/tiphys-io/tiphys/controller"
	"github.com/tiphys-io/tiphys/internal/localcluster/controlplane"
	"github.com/tiphys-io/tiphys/internal/testing/clustertest"
)

// chartsFlags are all that Argo's Helm chart can render, at 1.0.18.
const chartsFlags = "--configmap ci --executor-image example.com/argoproj/argoexec:v4.0.6 --loglevel info --gloglevel 0 " +
	"--log-format text --namespaced --workflow-workers 8 --workflow-ttl-workers 4 --pod-cleanup-workers 2 --cron-workflow-workers 6"

const mirrored = "example.com:5000/mirror/controller:v1@sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"

func chartsPod() *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "ci-0"}, Spec: corev1.PodSpec{
		ServiceAccountName: "default",
		Containers: []corev1.Container{
			{Name: "proxy", Image: "proxy"}, {Name: "controller", Image: mirrored, Command: []string{"workflow-controller"}},
		},
	}}
}

func freePort(t *testing.T) int {
	listener := listen(t)
	must(t, listener.Close())
	return listener.Addr().(*net.TCPAddr).Port
}

func TestUnderArgosNameItRunsAsTheChartStartsIt(t *testing.T) {
	plane := clustertest.Start(t, controlplane.Options{})
	core := corev1client.NewForConfigOrDie(plane.Config())
	health, metrics, telemetry := freePort(t), freePort(t), freePort(t)
	_, err := core.Pods("default").Create(t.Context(), chartsPod(), metav1.CreateOptions{})
	must(t, err)
	_, err = core.ConfigMaps("default").Create(t.Context(), &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: "ci"}, Data: map[string]string{"config": fmt.Sprintf(`
metricsConfig: {enabled: true, path: /scrape, port: %d, ignoreErrors: false, secure: true}
telemetryConfig: {enabled: true, path: /telemetry, port: %d, ignoreErrors: false, secure: false}
nodeEvents: {enabled: true}
workflowEvents: {enabled: true}
failedPodRestart: {enabled: false, maxRestarts: 3}`, metrics, telemetry)},
	}, metav1.CreateOptions{})
	must(t, err)

	command := exec.CommandContext(t.Context(), os.Args[0], strings.Fields(chartsFlags)...)
	command.Args[0] = "workflow-controller"
	command.Env = []string{
		asController + "=1", "KUBECONFIG=" + plane.Kubeconfig(), fmt.Sprint("ARGO_HEALTH_ADDRESS=127.0.0.1:", health),
		"ARGO_NAMESPACE=default", "LEADER_ELECTION_IDENTITY=ci-0", "LEADER_ELECTION_DISABLE=true",
	}
	var logs bytes.Buffer
	command.Stderr = &logs
	must(t, command.Start())
	awaitPage(t, fmt.Sprintf("http://127.0.0.1:%d/readyz", health))
	if page := awaitPage(t, fmt.Sprintf("http://127.0.0.1:%d/telemetry", telemetry)); strings.Contains(page, "tiphys_") {
		t.Error("the telemetry repeats the metrics")
	}
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}}
	if page := awaitPageBy(t, client, fmt.Sprintf("https://127.0.0.1:%d/scrape", metrics)); !strings.Contains(page, "tiphys_queue_depth") {
		t.Errorf("the metrics are %.200s", page)
	}
	must(t, command.Process.Signal(syscall.SIGTERM))
	must(t, command.Wait())
	if text := logs.String(); strings.Contains(text, "no effect") || !strings.Contains(text, mirrored) {
		t.Errorf("it logged:\n%s", text)
	}
}

func TestArgosFlagsAndVariablesAreHonouredOrNamed(t *testing.T) {
	type options = controller.Options
	for line, test := range map[string]struct {
		check func(options) bool
		says  string
	}{
		chartsFlags: {check: func(o options) bool {
			return o.ExecutorImage == mirrored && o.AgentImage == mirrored && o.ServiceAccount == "default" &&
				o.PodCleanupWorkers == 6 && o.SharedLockNamespaces[0] == "*"
		}},
		"--executor-image m/tiphys-exec:v1 --agent-image a": {check: func(o options) bool {
			return o.ExecutorImage == "m/tiphys-exec:v1" && o.AgentImage == "a"
		}},
		"--executor-image tiphys/argoexec":      {check: func(o options) bool { return o.ExecutorImage == mirrored }},
		"LEADER_ELECTION_LEASE_DURATION=1m":     {check: func(o options) bool { return o.LeaseDuration.Seconds() == 60 }},
		"--qps 20.5 --burst 30 --as someone":    {check: func(o options) bool { return o.QPS == 20.5 }},
		"--managed-namespace m":                 {check: func(o options) bool { return o.ManagedNamespace == "" }, says: "--managed-namespace"},
		"--gloglevel 6":                         {says: "--gloglevel"},
		"DEFAULT_REQUEUE_TIME=2s":               {says: "DEFAULT_REQUEUE_TIME"},
		"ARGO_ARTIFACT_GC_ENABLED=false":        {check: func(o options) bool { return o.NoArtifactGC }},
		"LEADER_ELECTION_LEASE_DURATION=always": {says: "LEADER_ELECTION_LEASE_DURATION"},
	} {
		t.Run(line, func(t *testing.T) {
			log, hook := logtest.NewNullLogger()
			var argo *argoFlags
			config, got, err := parse(t, "ARGO_SERVER=elsewhere:2746 ARGO_NAMESPACE=default "+line, func(f *flags, set *pflag.FlagSet) {
				f.addArgoFlags(set)
				argo, f.options.Log = f.argo, log
			})
			said := fmt.Sprint(err)
			if err == nil {
				said = ""
				for _, entry := range hook.AllEntries() {
					said += fmt.Sprint(entry.Data)
				}
				argo.adopt(chartsPod(), &got)
			}
			if !strings.Contains(said, test.says) || test.says == "" && said != "" || test.check != nil && !test.check(got) {
				t.Errorf("said %q, and has the options %+v", said, got)
			}
			if err == nil && strings.Contains(config.Host, "elsewhere") {
				t.Error("it took the variable of Argo's CLI for the API server's address")
			}
		})
	}
}
