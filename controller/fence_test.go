package controller

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

// slowLock is a lease whose writes succeed after a delay.
type slowLock struct {
	resourcelock.Interface
	delay time.Duration
}

func (l *slowLock) Update(context.Context, resourcelock.LeaderElectionRecord) error {
	time.Sleep(l.delay)
	return nil
}

func TestFenceStopsTheCallsOfALeaderThatWasPaused(t *testing.T) {
	const open, brief, long = 12 * time.Second, 11 * time.Second, 13 * time.Second
	for name, pause := range map[string]struct {
		inRenewal, afterRenewal, inTransport time.Duration
		want                                 error
	}{
		"briefly":                      {afterRenewal: brief},
		"between two renewals":         {afterRenewal: long, want: errLeaseLost},
		"before the renewal's reply":   {inRenewal: long, want: errLeaseLost},
		"with a write yet to be sent":  {inTransport: long, want: errLeaseLost},
		"several times, for too long":  {inRenewal: brief, afterRenewal: brief, want: errLeaseLost},
		"briefly, with a write unsent": {inTransport: brief},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				lock := fencedLock{&slowLock{delay: pause.inRenewal}, newFence(), open}
				transport := lock.fence.wrap(roundTripper(func(request *http.Request) (*http.Response, error) {
					time.Sleep(pause.inTransport)
					_, err := io.ReadAll(request.Body)
					return nil, err
				}))
				if err := lock.Update(t.Context(), resourcelock.LeaderElectionRecord{}); err != nil {
					t.Fatal(err)
				}
				time.Sleep(pause.afterRenewal)
				//nolint:bodyclose // there is never a response
				if _, err := transport.RoundTrip(httptest.NewRequest(http.MethodPost, "/", strings.NewReader("pod"))); !errors.Is(err, pause.want) {
					t.Errorf("the write returned %v, want %v", err, pause.want)
				}
				if err := lock.Update(t.Context(), resourcelock.LeaderElectionRecord{}); !errors.Is(err, pause.want) {
					t.Errorf("the next renewal returned %v, want %v", err, pause.want)
				}
			})
		})
	}
}

func TestLeaderDoesNotResumeATermThatWasInterrupted(t *testing.T) {
	w := newWorld(t)
	c := w.prepare(withElection)
	result := make(chan error, 1)
	go func() { result <- c.Run(t.Context()) }()
	w.await("the controller to lead", c.Ready)

	// This is how the lease looks once another has led and left.
	_, err := c.clients.leases.Leases(w.namespace).Patch(t.Context(), "workflow-controller",
		types.MergePatchType, []byte(`{"spec":{"holderIdentity":""}}`), metav1.PatchOptions{})
	w.must(err)
	w.await("the controller to stop", func() bool { return len(result) > 0 })
	if err := <-result; !errors.Is(err, errLeaseLost) {
		t.Errorf("Run returned %v", err)
	}
	if _, err := c.clients.core.Pods(w.namespace).List(t.Context(), metav1.ListOptions{}); !errors.Is(err, errLeaseLost) {
		t.Errorf("a later call returned %v", err)
	}
}

func TestLeaseIsRenewedWhileTheBacklogStandsStill(t *testing.T) {
	w := newWorld(t)
	// After one call, every worker waits for a budget that outlasts the test.
	c := w.start(withElection, func(o *Options) { o.WorkflowWorkers, o.QPS, o.Burst = 2, 0.025, 1 })
	for _, name := range strings.Fields("a b c d e f g h") {
		w.submit(name, oneStep)
	}
	stuck := func() bool { return c.metric("queue_depth", "workflow") >= 4 }
	w.await("a backlog", stuck)
	renewals := len(c.seen("PUT leases"))
	w.await("five renewals", func() bool { return len(c.seen("PUT leases")) >= renewals+5 })
	if !stuck() || !c.Ready() {
		t.Errorf("backlog: %t, ready: %t; want both", stuck(), c.Ready())
	}
}
