package controller

import (
	"bytes"
	"context"
	"net/http"
	"runtime/pprof"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/workflow/engine/facts"
)

const leaseName = "workflow-controller"

func withElection(o *Options) { o.LeaderElection = true }

func TestStandbyIsReadyDoesNothingAndTakesOver(t *testing.T) {
	w := newWorld(t)
	leader := w.start(withElection)
	standby := w.start(withElection)
	w.submit("wf", threeSteps)
	w.awaitPods("wf", 1)
	leader.awaitIdle("workflow")
	// A call for the whole cluster has no resource in its kind. Here those look for Argo's controller.
	for _, call := range standby.seen("") {
		if !slices.Contains([]string{"GET leases", "WATCH configmaps", "LIST configmaps", "LIST ", "WATCH "}, call.kind) {
			t.Errorf("the standby did more than read the lease and its config map: %v", call)
		}
	}

	leases := standby.clients.leases.Leases(w.namespace)
	before, err := leases.Get(t.Context(), leaseName, metav1.GetOptions{})
	w.must(err)
	leader.stop()
	after, err := leases.Get(t.Context(), leaseName, metav1.GetOptions{})
	w.must(err)
	if *after.Spec.HolderIdentity == *before.Spec.HolderIdentity {
		t.Error("the leader kept its lease after a clean shutdown")
	}
	w.drive("wf")
	w.createdOnce(3, leader, standby)
	if leader.Ready() || !standby.Ready() {
		t.Errorf("ready: the old leader %t, the new one %t", leader.Ready(), standby.Ready())
	}
}

func TestLeaderGivesUpItsLeaseThoughARenewalLandsLate(t *testing.T) {
	w := newWorld(t)
	c := w.start(withElection)
	leases := w.prepare(withElection).clients.leases.Leases(w.namespace)
	renew := sync.OnceValue(func() error {
		lease, err := leases.Get(t.Context(), leaseName, metav1.GetOptions{})
		if err == nil {
			lease.Spec.RenewTime = new(metav1.NowMicro())
			_, err = leases.Update(t.Context(), lease, metav1.UpdateOptions{})
		}
		return err
	})
	c.inject("PUT leases", func(request *http.Request, send sender) (*http.Response, error) {
		if givesUp(t, request) {
			if err := renew(); err != nil {
				t.Errorf("the late renewal: %v", err)
			}
		}
		return send()
	})
	c.stop()
	lease, err := leases.Get(t.Context(), leaseName, metav1.GetOptions{})
	w.must(err)
	if holder := *lease.Spec.HolderIdentity; holder != "" {
		t.Errorf("%s still holds the lease", holder)
	}
}

// givesUp reports whether a write of the lease frees it.
func givesUp(t *testing.T, request *http.Request) bool {
	var lease coordinationv1.Lease
	if err := decodeBody(request, &lease); err != nil {
		t.Errorf("reading a write of the lease: %v", err)
		return false
	}
	return *lease.Spec.HolderIdentity == ""
}

func TestLeaderThatCannotRenewStopsBeforeItGivesUpTheLease(t *testing.T) {
	w := newWorld(t)
	c := w.prepare(withElection)
	c.elector.RenewDeadline = 3 * time.Second
	result := make(chan error, 1)
	go func() { result <- c.Run(t.Context()) }()
	w.await("the controller to lead", c.Ready)

	var gaveUpWhileWorking atomic.Bool
	c.inject("PUT leases", func(request *http.Request, send sender) (*http.Response, error) {
		if givesUp(t, request) && c.Ready() {
			gaveUpWhileWorking.Store(true)
		}
		return unavailable(request, send)
	})
	if err := <-result; err == nil || !strings.Contains(err.Error(), "lost the leader lease") {
		t.Errorf("Run returned %v", err)
	}
	if gaveUpWhileWorking.Load() {
		t.Error("it offered the lease to others while its workers ran")
	}
}

func TestNotReadyUntilTheCachesAreFilled(t *testing.T) {
	w := newWorld(t)
	c := w.prepare(withElection)
	resume := c.withhold("pods")
	c.launch()
	w.await("the workflow cache", c.informers.workflows.HasSynced)
	if c.Ready() {
		t.Error("ready without a pod cache")
	}
	resume()
	w.await("readiness", c.Ready)
}

func TestMetricsDescribeTheWork(t *testing.T) {
	w := newWorld(t)
	c := w.start()
	w.submit("done", oneStep)
	w.drive("done")
	w.submit("active", oneStep)
	for _, series := range [][2]string{
		{"queue_adds_total", "workflow"}, {"queue_latency_seconds", "workflow"}, {"queue_latency_seconds", "pod_cleanup"},
		{"event_handler_duration_seconds", "workflows"}, {"event_handler_duration_seconds", "pods"},
		{"pod_creates_total", "ok"}, {"status_writes_total", "ok"}, {"status_written_bytes_total", ""},
		{"workflows_finished_total", "Succeeded"}, {"pods_released_total", ""}, {"pods_held", ""}, {"workflows_active", ""},
	} {
		w.await(series[0]+" "+series[1], func() bool { return c.metric(series[0], series[1]) > 0 })
	}
}

func TestShutdownLeavesNoGoroutineEvenIfCallsHang(t *testing.T) {
	w := newWorld(t)
	var lookups atomic.Int32
	var c *instance
	// Goroutines inherit the label, which tells this controller's from those of other tests.
	pprof.Do(t.Context(), pprof.Labels("owner", w.namespace), func(context.Context) {
		c = w.prepare(withElection, func(o *Options) {
			o.ResolveEntrypoint = func(ctx context.Context, _ string, _ facts.EntrypointNeed) facts.Entrypoint {
				lookups.Add(1)
				defer lookups.Add(-1)
				<-ctx.Done()
				return facts.Entrypoint{Err: ctx.Err()}
			}
		})
		c.launch()
	})
	c.inject("PATCH pods", hang)
	w.submit("lookup", needsEntrypoint)
	w.await("the lookup", func() bool { return lookups.Load() == 1 })
	w.submit("release", oneStep)
	w.drive("release")
	c.awaitCalls("PATCH pods", 1)
	c.inject("POST pods", hang)
	w.submit("create", oneStep)
	c.awaitCalls("POST pods", 2)

	c.stop()
	if lookups.Load() > 0 {
		t.Error("a registry lookup outlived Run")
	}
	w.await("its goroutines to end", func() bool {
		var profile bytes.Buffer
		w.must(pprof.Lookup("goroutine").WriteTo(&profile, 1))
		for stack := range strings.SplitSeq(profile.String(), "\n\n") {
			if strings.Contains(stack, w.namespace) && !strings.Contains(stack, "http") { // connections are pooled
				return false
			}
		}
		return true
	})
}

func TestNewRefusesBadOptions(t *testing.T) {
	for words, spoil := range map[string]func(*Options){
		"worker":      func(o *Options) { o.PodCleanupWorkers = 0 },
		"QPS":         func(o *Options) { o.QPS = 0 },
		"namespace":   func(o *Options) { o.Namespace = "" },
		"image":       func(o *Options) { o.ExecutorImage = "" },
		"pull policy": func(o *Options) { o.ExecutorPullPolicy = "Sometimes" },
	} {
		options := DefaultOptions()
		spoil(&options)
		if _, err := New(sharedPlane.Config(), options); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("got %v, want an error about %s", err, words)
		}
	}
}
