// Package events reports on workflows through Kubernetes events. They are sent in
// the background and dropped under load, so nothing may depend on one.
package events

import (
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"
	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"
	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/controller/internal/metrics"
	"github.com/tiphys-io/tiphys/controller/internal/settings"
	"github.com/tiphys-io/tiphys/internal/kube/apicall"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine"
)

// Unless nodeEvents.enabled is set, the events of nodes that run or succeed are limited to this rate and burst.
// There are two for each node, so in a large fan-out they would cost the API server as much as the pods do.
const (
	routineEventRate  = 20
	routineEventBurst = 100
)

type Recorder struct {
	// Routine limits the events of nodes that run or succeed.
	Routine *rate.Limiter

	settings    *settings.Source
	metrics     *metrics.Metrics
	log         logrus.FieldLogger
	broadcaster record.EventBroadcaster
	recorder    record.EventRecorder
	// dropped keeps the log to one line an hour about the events that Routine drops.
	dropped rate.Sometimes
}

// New returns a recorder that sends nothing until Start.
func New(source *settings.Source, counts *metrics.Metrics, log logrus.FieldLogger) *Recorder {
	// By default, events about one object are throttled and merged, which would lose nodes.
	broadcaster := record.NewBroadcaster(record.WithCorrelatorOptions(record.CorrelatorOptions{
		KeyFunc:     func(e *corev1.Event) (string, string) { return eventKey(e), e.Message },
		SpamKeyFunc: eventKey,
	}))
	recorder := broadcaster.NewRecorder(runtime.NewScheme(), corev1.EventSource{Component: "workflow-controller"})
	return &Recorder{
		settings: source, metrics: counts, log: log, broadcaster: broadcaster, recorder: recorder,
		Routine: rate.NewLimiter(routineEventRate, routineEventBurst), dropped: rate.Sometimes{Interval: time.Hour},
	}
}

func eventKey(e *corev1.Event) string { return string(e.InvolvedObject.UID) + e.Reason + e.Message }

// Start begins sending. The function that it returns must come after the last event.
func (e *Recorder) Start(client corev1client.EventsGetter) (stop func()) {
	sink := &Sink{EventSink: &corev1client.EventSinkImpl{Interface: client.Events("")}}
	e.broadcaster.StartRecordingToSink(sink)
	return func() {
		sink.stopped.Store(true)
		e.broadcaster.Shutdown()
	}
}

// Sink drops without a word what is meant for a namespace that is going or has gone. It does the same
// with what fails once the controller has stopped, since an embedded API server stops along with it.
type Sink struct {
	record.EventSink
	stopped atomic.Bool
}

func (s *Sink) Create(event *corev1.Event) (*corev1.Event, error) {
	created, err := s.EventSink.Create(event)
	if apierrors.IsNotFound(err) || apicall.Terminating(err) || err != nil && s.stopped.Load() {
		return event, nil
	}
	return created, err
}

func (s *Sink) Patch(event *corev1.Event, patch []byte) (*corev1.Event, error) {
	patched, err := s.EventSink.Patch(event, patch)
	if !s.stopped.Load() {
		return patched, err
	}
	return event, nil
}

// Warning sends a warning about any object.
func (e *Recorder) Warning(about *corev1.ObjectReference, reason, message string) {
	e.recorder.Event(about, corev1.EventTypeWarning, reason, message)
}

// Warn reports what went wrong beside a workflow's steps. It logs it too, because a terminating namespace takes no events.
func (e *Recorder) Warn(wf *workflow.Workflow, reason, message string) {
	e.metrics.LifecycleFailures.WithLabelValues(reason).Inc()
	e.Warning(referenceTo(wf), reason, message)
	e.log.WithFields(logrus.Fields{"namespace": wf.Namespace, "workflow": wf.Name, "reason": reason}).Warn(message)
}

// WarnOfConfig is a settings.Warn.
func (e *Recorder) WarnOfConfig(configMap *corev1.ConfigMap, reason, message string) {
	e.Warning(&corev1.ObjectReference{
		APIVersion: "v1", Kind: "ConfigMap", Namespace: configMap.Namespace, Name: configMap.Name, UID: configMap.UID,
	}, reason, message)
}

func referenceTo(wf *workflow.Workflow) *corev1.ObjectReference {
	return &corev1.ObjectReference{
		APIVersion: workflow.GroupVersion.String(), Kind: workflow.Kind,
		Namespace: wf.Namespace, Name: wf.Name, UID: wf.UID, ResourceVersion: wf.ResourceVersion,
	}
}

// Suspension reports that a workflow has been suspended or resumed.
func (e *Recorder) Suspension(wf *workflow.Workflow) {
	switch reason := wf.SuspendReason(); {
	case !ptr.Deref(e.settings.Get().WorkflowEvents.Enabled, true):
	case !wf.IsSuspended():
		e.recorder.Event(referenceTo(wf), corev1.EventTypeNormal, "WorkflowResumed", "Workflow resumed")
	case reason == "":
		e.recorder.Event(referenceTo(wf), corev1.EventTypeNormal, "WorkflowSuspended", "Workflow suspended")
	default:
		e.recorder.Event(referenceTo(wf), corev1.EventTypeNormal, "WorkflowSuspended",
			fmt.Sprintf("Workflow suspended: %.1000s", reason))
	}
}

// EndedByGroup reports the condition of a workflow that its concurrency group has replaced or skipped.
func (e *Recorder) EndedByGroup(wf *workflow.Workflow, condition *workflow.Condition) {
	if ptr.Deref(e.settings.Get().WorkflowEvents.Enabled, true) {
		e.recorder.Event(referenceTo(wf), corev1.EventTypeNormal, "Workflow"+string(condition.Type), condition.Message)
	}
}

// Committed reports the changes that a write has stored. A workflow is admitted once it has had its turn to start.
func (e *Recorder) Committed(before *workflow.Workflow, result *engine.Result, admitted bool) {
	wf := result.Workflow
	config := e.settings.Get()
	about := referenceTo(wf)
	workflowEvents := ptr.Deref(config.WorkflowEvents.Enabled, true)
	started := wf.Annotations[workflow.AnnotationRun] != before.Annotations[workflow.AnnotationRun]
	finished := wf.Status.Phase.Finished() && !before.Status.Phase.Finished()
	// As in Argo, one that ends because its PersistentVolumeClaims cannot be created has been running.
	failedAtStart := admitted && finished && before.Status.Phase != workflow.Running
	if workflowEvents && (started || failedAtStart) {
		e.recorder.Event(about, corev1.EventTypeNormal, "WorkflowRunning", "Workflow Running")
	}
	if enabled := config.NodeEvents.Enabled; enabled == nil || *enabled {
		for _, transition := range result.Transitions {
			e.nodeChanged(about, transition, enabled != nil)
		}
	}
	if workflowEvents && finished {
		e.finished(about, wf, result.TimedOut)
	}
}

func (e *Recorder) finished(about *corev1.ObjectReference, wf *workflow.Workflow, timedOut bool) {
	if wf.Status.Phase == workflow.Succeeded {
		e.recorder.Event(about, corev1.EventTypeNormal, "WorkflowSucceeded", "Workflow completed")
		return
	}
	if timedOut {
		e.recorder.Event(about, corev1.EventTypeWarning, "WorkflowTimedOut", "Workflow exceeded its deadline")
	}
	e.recorder.Event(about, corev1.EventTypeWarning, "WorkflowFailed", wf.Status.Message)
}

// nodeChanged reports a node that began to run or finished. Failures are never rate limited.
func (e *Recorder) nodeChanged(about *corev1.ObjectReference, transition engine.Transition, unlimited bool) {
	node := transition.Node
	emit := func(eventType string, phase workflow.Phase, message string) {
		if eventType == corev1.EventTypeNormal && !unlimited && !e.Routine.Allow() {
			e.dropped.Do(func() {
				e.log.Infof("Dropping the events of nodes that run or succeed beyond %d a second; "+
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
