package executor

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
	"github.com/tiphys-io/tiphys/internal/runtime/containersync"
)

const (
	dismissRequest = "courier-dismissed"
	// maxCourierWait bounds the wait for the controller, which never reads the report of an orphaned pod.
	maxCourierWait = 10 * time.Minute
)

// carry is the courier container: it prints another container's report, if there is one. It then keeps running, even
// after SIGTERM, until the controller has read it, because the kubelet removes a deleted pod's logs as soon as all its
// containers have exited.
func carry(request *execapi.Courier) error {
	requests := controlDir(request.Peers)
	if request.Dismiss {
		_, err := requests.request(dismissRequest)
		return err
	}
	stopping, _ := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	pod, err := containersync.Join(request.Peers, request.Name)
	if err != nil {
		return err
	}
	state := pod.ReportState(request.From)
	for state == "" {
		if stopping.Err() != nil || requests.requested(dismissRequest) {
			pod.MarkStopping()
		}
		time.Sleep(containersync.Interval)
		state = pod.ReportState(request.From)
	}
	if state == containersync.NoReport {
		return nil
	}
	report, err := pod.Report(request.From)
	if err == nil {
		_, err = os.Stdout.Write(report)
	}
	if err != nil {
		return fmt.Errorf("print the report of container %q: %w", request.From, err)
	}
	deadline := time.Now().Add(maxCourierWait)
	for state == containersync.WholeReport && !request.Print && !requests.requested(dismissRequest) && time.Now().Before(deadline) {
		time.Sleep(containersync.Interval)
	}
	return nil
}
