package executor

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/tiphys-io/tiphys/internal/peers"
	"github.com/tiphys-io/tiphys/internal/report"
)

const (
	dismissRequest = "courier-dismissed"
	// holdTime ends the wait for a controller that will never come, as in a pod that was orphaned.
	holdTime = 10 * time.Minute
)

// carry prints another container's report, if that has left one. It then stays up, even after
// SIGTERM, until the controller has read it: the kubelet removes the logs of a deleted pod
// as soon as all its containers have ended.
func carry(request *report.Courier) error {
	requests := control(request.Peers)
	if request.Dismiss {
		_, err := requests.request(dismissRequest)
		return err
	}
	stopping, _ := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	pod, err := peers.Join(request.Peers, request.Name)
	if err != nil {
		return err
	}
	handover := pod.Handover(request.From)
	for ; handover == ""; handover = pod.Handover(request.From) {
		if stopping.Err() != nil || requests.requested(dismissRequest) {
			pod.Stopping()
		}
		time.Sleep(peers.Interval)
	}
	if handover == peers.NoReport {
		return nil
	}
	if err := printReport(pod, request.From); err != nil {
		return fmt.Errorf("print the report of container %q: %w", request.From, err)
	}
	for until := time.Now().Add(holdTime); time.Now().Before(until); time.Sleep(peers.Interval) {
		if handover != peers.WholeReport || requests.requested(dismissRequest) {
			break
		}
	}
	return nil
}

func printReport(pod *peers.Pod, from string) error {
	file, err := pod.OpenReport(from)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	_, err = io.Copy(os.Stdout, file)
	return err
}
