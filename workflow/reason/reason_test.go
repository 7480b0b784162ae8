package reason_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/reason"
)

// The texts on the right are in stored workflows. If one of these tests fails, the code is wrong.

func TestFixedReasonsKeepTheirStoredText(t *testing.T) {
	for fixed, stored := range map[reason.Fixed]string{
		reason.Aborted:                        "the workflow was aborted",
		reason.DeadlineExceeded:               "Step exceeded its deadline",
		reason.FailFast:                       "template has failed or errored children and failFast enabled",
		reason.TooDeep:                        fmt.Sprintf("templates are nested more than %d deep; does a recursion never end?", workflow.MaxDepth),
		reason.Outgrown:                       "the workflow is too large",
		reason.EmptyLoop:                      "Skipped, empty params",
		reason.AwaitsRerun:                    "waiting to run again",
		reason.NotRerun:                       "it failed before the retry, which did not run it again",
		reason.AwaitsDaemons:                  "waiting for daemons to start again",
		reason.DaemonNotNeeded:                "it is no longer needed",
		reason.PodDeleted:                     "pod deleted",
		reason.Stopped(workflow.ShutdownStop): "Stopped with strategy 'Stop'",
		reason.StoppedPod(workflow.ShutdownTerminate, true): "workflow shutdown with strategy:  Terminate",
		reason.StoppedPod(workflow.ShutdownStop, false):     "workflow shutdown with strategy: Stop",
	} {
		if fixed.Message() != stored || !fixed.Is(stored) || fixed.Is(stored+".") {
			t.Errorf("%q does not stand for %q alone", fixed, stored)
		}
	}
}

func TestDetailedReasonsKeepTheirStoredText(t *testing.T) {
	for _, c := range []struct {
		reason         reason.Detailed
		detail, stored string
	}{
		{reason.Stopping, "timeout", "stopping: timeout"},
		{reason.Reused, "wf-123", "original pod: wf-123"},
		{reason.RunsInPod, "wf-db-1", "running in pod wf-db-1"},
		{reason.Backoff, "1 minute 30 seconds", "Backoff for 1 minute 30 seconds"},
		{reason.Pausing, "5 minutes", "pausing for 5 minutes"},
		{reason.Evicted, ": out of disk", "pod evicted: out of disk"},
		{reason.TooLarge, "a limit", "the workflow is too large: a limit"},
		{reason.Undelivered, "wait was too late", "the executor was not delivered: wait was too late"},
		{reason.Omitted, "depends condition not met", "omitted: depends condition not met"},
	} {
		detail, ok := c.reason.Detail(c.stored)
		if !ok || detail != c.detail || c.reason.Message(c.detail) != c.stored || c.reason.Is("main: "+c.stored) {
			t.Errorf("%q: got %q, %t", c.stored, detail, ok)
		}
	}
	if id, ok := reason.FailedChild("child 'wf-1' failed"); !ok || reason.ChildFailed(id) != "child 'wf-1' failed" {
		t.Errorf("got the child %q, %t", id, ok)
	}
}

func TestShutdownKeepsItsStoredText(t *testing.T) {
	since := time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
	for stored, want := range map[string]reason.Shutdown{
		"shutting down since 2026-01-02T03:04:05Z (timeout)":                   {Cause: "timeout"},
		"shutting down since 2026-01-02T03:04:05Z (timeout): 3 (of 4)\nleft":   {Cause: "timeout", Detail: "3 (of 4)\nleft"},
		"shutting down since 2026-01-02T03:04:05Z (timeout): overdue":          {Cause: "timeout", Overdue: true},
		"shutting down since 2026-01-02T03:04:05Z (timeout): overdue: busy":    {Cause: "timeout", Overdue: true, Detail: "busy"},
		"shutdown failed, begun 2026-01-02T03:04:05Z (timeout): (exit code 1)": {Cause: "timeout", Failed: true, Detail: "(exit code 1)"},
	} {
		want.Since = since
		got, ok := reason.ShutdownOf(&workflow.Node{Type: workflow.NodePod, Message: stored})
		if !ok || got != want || want.Message() != stored {
			t.Errorf("%q is read as %+v, %t, and written as %q", stored, got, ok, want.Message())
		}
	}
	if _, ok := reason.ShutdownOf(&workflow.Node{Type: workflow.NodePod, Message: "shutting down since noon (timeout)"}); ok {
		t.Error("a message with no time is read as a shutdown")
	}
}

func TestClipCutsBetweenCharacters(t *testing.T) {
	if got, want := reason.Clip("x"+strings.Repeat("é", 2000)), "x"+strings.Repeat("é", 1023)+"…"; got != want {
		t.Errorf("got %d bytes, want %d", len(got), len(want))
	}
}
