package lookup

import (
	"bytes"
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tiphys-io/tiphys/internal/base/lazymap"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
)

const (
	// logPatience is how long a result in a log may be out of reach before it counts as lost.
	logPatience = 10 * time.Minute
	logTimeout  = 15 * time.Second
	maxLogBytes = 16 << 20
	// logInterval is how soon a log that is still being written is read again.
	logInterval = 250 * time.Millisecond
)

// failedLast orders the logs to read, so that one dead machine delays no result from another.
func (s *Session) failedLast(needs []facts.LogNeed) []facts.LogNeed {
	var fresh, failed []facts.LogNeed
	for _, need := range needs {
		if s.memory.logFailures[need.Pod].IsZero() {
			fresh = append(fresh, need)
		} else {
			failed = append(failed, need)
		}
	}
	return append(fresh, failed...)
}

func (s *Session) fetchLog(ctx context.Context, need facts.LogNeed) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, logTimeout)
	defer cancel()
	m := s.memory
	reply := s.Core.Pods(s.Name.Namespace).GetLogs(need.Pod, &corev1.PodLogOptions{
		Container: need.Container, TailLines: &need.Lines, LimitBytes: new(int64(maxLogBytes)),
	}).Do(ctx)
	data, _ := reply.Raw()
	err := reply.Error()
	// A kubelet that has just restarted says "not found" too, until it has heard of its pods again.
	pod := s.Input.Pods[need.Pod]
	lost := apierrors.IsBadRequest(err) || apierrors.IsNotFound(err) && (pod == nil || pod.DeletionTimestamp != nil)
	incomplete := err == nil && need.Growing && int64(bytes.Count(data, []byte("\n"))) < need.Lines
	if err != nil && !lost || incomplete {
		if _, failedBefore := m.logFailures[need.Pod]; !failedBefore {
			lazymap.Set(&m.logFailures, need.Pod, s.Input.Now)
		}
		switch {
		case s.Input.Now.Sub(m.logFailures[need.Pod]) >= logPatience:
		case incomplete:
			s.RetryAt(s.Input.Now.Add(logInterval))
			return false, nil
		default:
			return false, fmt.Errorf("reading the result of pod %q from its log: %w", need.Pod, err)
		}
	}
	lazymap.Set(&s.Facts.Logs, need.Pod, facts.Log{Data: data, Err: err})
	return true, nil
}
