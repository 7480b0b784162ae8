package controller

import (
	"errors"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tiphys-io/tiphys/controller/internal/lease"
)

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
	if err := <-result; !errors.Is(err, lease.ErrLost) {
		t.Errorf("Run returned %v", err)
	}
	if _, err := c.clients.core.Pods(w.namespace).List(t.Context(), metav1.ListOptions{}); !errors.Is(err, lease.ErrLost) {
		t.Errorf("a later call returned %v", err)
	}
}

func TestLeaseIsRenewedWhileTheBacklogStandsStill(t *testing.T) {
	w := newWorld(t)
	// After one call, every worker waits for a rate limit that outlasts the test.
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
