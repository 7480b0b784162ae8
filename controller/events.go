package controller

import (
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"
	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/internal/apicall"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine"
)

// Unless nodeEvents.enabled is set, the events of nodes that run or succeed are held to this rate a second, and this burst.
// There are two for each node, so in a large fan-out they would cost the API server as much as the pods do.
const (
	routineEventRate  = 20
	routineEventBurst = 100
)

// events tells of stored changes through Kubernetes events. They are sent in
// the background and dropped under load, so nothing may depend on one.
type events struct {
	settings    *settings
	broadcaster record.EventBroadcaster
	recorder    record.EventRecorder
	routine     *rate.Limiter
	// dropped keeps the log to one line an hour about the events that routine holds back.
	dropped rate.Sometimes
}

func newEvents(settings *settings) *events {
	// By default, events about one object are throttled and merged, which would lose nodes.
	broadcaster := record.NewBroadcaster(record.WithCorrelatorOptions(record.CorrelatorOptions{
		KeyFunc:     func(e *corev1.Event) (string, string) { return eventKey(e), e.Message },
		SpamKeyFunc: eventKey,
	}))
	recorder := broadcaster.NewRecorder(runtime.NewScheme(), corev1.EventSource{Component: "workflow-controller"})
	return &events{
		settings: settings, broadcaster: broadcaster, recorder: recorder,
		routine: rate.NewLimiter(routineEventRate, routineEventBurst), dropped: rate.Sometimes{Interval: time.Hour},
	}
}

func eventKey(e *corev1.Event) string { return string(e.InvolvedObject.UID) + e.Reason + e.Message }

// start begins sending. The function that it returns must come after the last call to committed.
func (e *events) start(client corev1client.EventsGetter) (stop func()) {
	sink := &eventSink{EventSink: &corev1client.EventSinkImpl{Interface: client.Events("")}}
	e.broadcaster.StartRecordingToSink(sink)
	return func() {
		sink.stopped.Store(true)
		e.broadcaster.Shutdown()
	}
}

// eventSink drops without a word what is meant for a namespace that is going or has gone. It does the same
// with what fails once the controller has stopped, since an embedded API server stops along with it.
type eventSink struct {
	record.EventSink
	stopped atomic.Bool
}

func (s *eventSink) Create(event *corev1.Event) (*corev1.Event, error) {
	created, err := s.EventSink.Create(event)
	if apierrors.IsNotFound(err) || apicall.Terminating(err) || err != nil && s.stopped.Load() {
		return event, nil
	}
	return created, err
}

func (s *eventSink) Patch(event *corev1.Event, patch []byte) (*corev1.Event, error) {
	if patched, err := s.EventSink.Patch(event, patch); !s.stopped.Load() {
		return patched, err
	}
	return event, nil
}

func (e *events) configWarning(configMap *corev1.ConfigMap, reason, message string) {
	e.recorder.Event(&corev1.ObjectReference{
		APIVersion: "v1", Kind: "ConfigMap", Namespace: configMap.Namespace, Name: configMap.Name, UID: configMap.UID,
	}, corev1.EventTypeWarning, reason, message)
}

func referenceTo(wf *workflow.Workflow) *corev1.ObjectReference {
	return &corev1.ObjectReference{
		APIVersion: workflow.GroupVersion.String(), Kind: workflow.Kind,
		Namespace: wf.Namespace, Name: wf.Name, UID: wf.UID, ResourceVersion: wf.ResourceVersion,
	}
}

func (e *events) suspended(wf *workflow.Workflow, now suspension) {
	switch {
	case !ptr.Deref(e.settings.get().WorkflowEvents.Enabled, true):
	case !now.on:
		e.recorder.Event(referenceTo(wf), corev1.EventTypeNormal, "WorkflowResumed", "Workflow resumed")
	case now.reason == "":
		e.recorder.Event(referenceTo(wf), corev1.EventTypeNormal, "WorkflowSuspended", "Workflow suspended")
	default:
		e.recorder.Event(referenceTo(wf), corev1.EventTypeNormal, "WorkflowSuspended", fmt.Sprintf("Workflow suspended: %.1000s", now.reason))
	}
}

// committed reports the changes that a write has stored. A workflow is admitted once it has had its turn to start.
func (e *events) committed(before *workflow.Workflow, result *engine.Result, admitted bool) {
	wf, config := result.Workflow, e.settings.get()
	about := referenceTo(wf)
	workflowEvents := ptr.Deref(config.WorkflowEvents.Enabled, true)
	started := wf.Annotations[workflow.AnnotationRun] != before.Annotations[workflow.AnnotationRun]
	// As in Argo, one that ends because its volume claims cannot be created has been running.
	failedAtStart := admitted && wf.Status.Phase.Finished() && before.Status.Phase != workflow.Running && !before.Status.Phase.Finished()
	if workflowEvents && (started || failedAtStart) {
		e.recorder.Event(about, corev1.EventTypeNormal, "WorkflowRunning", "Workflow Running")
	}
	if enabled := config.NodeEvents.Enabled; enabled == nil || *enabled {
		for _, transition := range result.Transitions {
			e.nodeChanged(about, transition, enabled != nil)
		}
	}
	if workflowEvents && wf.Status.Phase.Finished() && !before.Status.Phase.Finished() {
		e.finished(about, wf, result.TimedOut)
	}
}

func (e *events) finished(about *corev1.ObjectReference, wf *workflow.Workflow, timedOut bool) {
	if wf.Status.Phase == workflow.Succeeded {
		e.recorder.Event(about, corev1.EventTypeNormal, "WorkflowSucceeded", "Workflow completed")
		return
	}
	if timedOut {
		e.recorder.Event(about, corev1.EventTypeWarning, "WorkflowTimedOut", "Workflow exceeded its deadline")
	}
	e.recorder.Event(about, corev1.EventTypeWarning, "WorkflowFailed", wf.Status.Message)
}

// nodeChanged reports a node that began to run or finished. Failures are never held to a rate.
func (e *events) nodeChanged(about *corev1.ObjectReference, transition engine.Transition, unlimited bool) {
	node := transition.Node
	emit := func(eventType string, phase workflow.Phase, message string) {
		if eventType == corev1.EventTypeNormal && !unlimited && !e.routine.Allow() {
			e.dropped.Do(func() {
				e.settings.options.Log.Infof("Dropping the events of nodes that run or succeed beyond %d a second; "+
					"set nodeEvents.enabled to true to send them all", routineEventRate)
			})
			return
		}
		text := string(phase) + " node " + node.Name
		if message != "" {
			text += ": " + message
		}
		e.recorder.AnnotatedEventf(about, map[string]string{
			workflow.AnnotationNodeID:               node.ID,
			workflow.AnnotationNodeName:             node.Name,
			"workflows.argoproj.io/node-type":       string(node.Type),
			"workflows.argoproj.io/node-start-time": strconv.FormatInt(node.StartedAt.UnixNano(), 10),
		}, eventType, "WorkflowNode"+string(phase), "%s", text)
	}
	if transition.From != workflow.Running && (node.Phase == workflow.Running || node.Phase.Finished()) {
		emit(corev1.EventTypeNormal, workflow.Running, "")
	}
	switch {
	case node.Phase.Unsuccessful():
		emit(corev1.EventTypeWarning, node.Phase, node.Message)
	case node.Phase == workflow.Succeeded:
		emit(corev1.EventTypeNormal, node.Phase, node.Message)
	}
}
