package ui

import (
	"context"
	"net/url"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/internal/cli/steplog"
	"github.com/tiphys-io/tiphys/workflow"
)

const (
	// logTail is as many lines as the page keeps.
	logTail = 5000
	// maxLogLine is in bytes.
	maxLogLine = 8 << 10
)

// A logStart comes first. It names the pod's containers if the pod can be read.
type logStart struct {
	Containers []string `json:"containers,omitempty"`
	Tail       int      `json:"tail"`
}

type logLine struct {
	Line string `json:"line"`
}

func (s *Server) followLog(ctx context.Context, query url.Values, out *stream) error {
	wf, node, err := s.readNode(ctx, query)
	if err != nil {
		return err
	} else if node == nil {
		return steplog.ErrNotStarted
	}
	pods := s.core.Pods(wf.Namespace)
	start := logStart{Tail: logTail}
	if node.Type.HasPod() {
		if pod, err := pods.Get(ctx, workflow.PodName(&wf.ObjectMeta, node), metav1.GetOptions{}); err == nil {
			for _, container := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
				if container.Name != workflow.CourierContainer {
					start.Containers = append(start.Containers, container.Name)
				}
			}
		}
	}
	out.send(start)
	opts := steplog.Options{Container: query.Get("container"), Follow: true, Tail: new(int64(logTail))}
	return steplog.Read(ctx, pods, wf, node, opts, func(line string) {
		// A progress bar redraws itself after each carriage return. Keep the last, as a terminal would.
		line = strings.TrimRight(line, "\r")
		line = line[strings.LastIndexByte(line, '\r')+1:]
		out.send(logLine{display.Clean(shorten(line, maxLogLine))})
	})
}
