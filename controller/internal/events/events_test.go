package events

import (
	"errors"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/record"
)

// unreachableSink is an API server that has gone.
type unreachableSink struct{ record.EventSink }

func (unreachableSink) Create(*corev1.Event) (*corev1.Event, error) {
	return nil, errors.New("connection refused")
}

func TestEventThatFailsIsReportedOnlyUntilTheControllerStops(t *testing.T) {
	sink := &Sink{EventSink: unreachableSink{}}
	if _, err := sink.Create(&corev1.Event{}); err == nil {
		t.Error("a failure was hidden while the controller ran")
	}
	sink.stopped.Store(true)
	if _, err := sink.Create(&corev1.Event{}); err != nil {
		t.Errorf("after the stop: %v", err)
	}
}
