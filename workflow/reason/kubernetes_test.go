package reason_test

import (
	"testing"
	"time"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/reason"
)

func TestLockWaitsKeepTheirStoredText(t *testing.T) {
	for stored, want := range map[string]reason.LockWait{
		"Waiting for ns/Mutex/m lock. Lock status: 0/1":         {Lock: "ns/Mutex/m", Size: 1},
		"Waiting for ns/ConfigMap/c/k lock. Lock status: 0/0":   {Lock: "ns/ConfigMap/c/k"},
		"Waiting for ns/ConfigMap/c/k lock. no key k in\nc. So": {Lock: "ns/ConfigMap/c/k", Problem: "no key k in\nc. So"},
	} {
		got, ok := reason.ParseLockWait(stored)
		if !ok || got != want || want.Message() != stored {
			t.Errorf("%q is read as %+v, %t, and written as %q", stored, got, ok, want.Message())
		}
	}
	if got, _ := reason.ParseLockWait("Waiting for l lock. Lock status: 2/3"); got != (reason.LockWait{Lock: "l", Size: 3}) {
		t.Errorf("Argo's message is read as %+v", got)
	}
	if !reason.Postponed.Is("Workflow processing has been postponed because too many workflows are already running") {
		t.Error("Postponed has changed")
	}
}

func TestAFailedSlotKeepsItsStoredText(t *testing.T) {
	slot := time.Date(2026, 1, 2, 4, 4, 0, 0, time.FixedZone("", 3600))
	const stored = "no workflow for 2026-01-02T03:04:00Z: denied"
	if got := reason.SlotFailed(slot).Message("denied"); got != stored || reason.SlotFailed(slot.Add(time.Minute)).Is(stored) {
		t.Errorf("got %q", got)
	}
}

func TestAContainersExitKeepsItsStoredText(t *testing.T) {
	const stored = "db: OOMKilled (exit code 137)"
	container, ok := reason.ExitedContainer(stored + ": no room")
	if got := reason.ContainerExited("db", "OOMKilled", 137); got != stored || !ok || container != "db" {
		t.Errorf("written as %q, and read as %q, %t", got, container, ok)
	}
	if container, ok := reason.ExitedContainer("pod evicted: out of disk"); ok || container != "" {
		t.Errorf("an eviction names the container %q", container)
	}
}

func TestEachQuotedMessageHasOneMeaning(t *testing.T) {
	readers := map[string]func(string) bool{
		"starting": reason.IsStarting, "unschedulable": reason.IsUnschedulable, "pull": reason.IsImagePullFailure,
		"quota": reason.IsOverQuota, "deadline": reason.MentionsDeadline, "stop": reason.MentionsStop,
	}
	for _, c := range [][2]string{
		{"starting", "ContainerCreating"},
		{"starting", "PodInitializing"},
		{"", "ContainerCreating: the volume is missing"},
		{"unschedulable", "Unschedulable: 0/3 nodes are available"},
		{"pull", "ImagePullBackOff: Back-off pulling image"},
		{"pull", "ErrImageNeverPull"},
		{"pull", "InvalidImageName: no tag"},
		{"quota", `pods "p" is forbidden: exceeded quota: small`},
		{"deadline", reason.DeadlineExceeded.Message()},
		{"deadline", "Pod was active on the node longer than the specified deadline"},
		{"stop", reason.Stopped(workflow.ShutdownStop).Message()},
		{"stop", reason.Stopping.Message(reason.StoppedPod(workflow.ShutdownTerminate, true).Message())},
	} {
		for meaning, reads := range readers {
			if got := reads(c[1]); got != (meaning == c[0]) {
				t.Errorf("%q as %s: got %t", c[1], meaning, got)
			}
		}
	}
	if got := reason.SchedulerDetail("Unschedulable: no room"); got != "no room" {
		t.Errorf("got %q", got)
	}
}
