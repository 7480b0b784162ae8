package steppod

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/internal/base/lazymap"
	"github.com/tiphys-io/tiphys/workflow"
)

// LogRequest asks for the last lines of a container's log.
type LogRequest struct {
	Container string
	Lines     int64
	// Growing says that the container is still writing them, so that fewer are not yet an answer.
	Growing bool
}

// Log answers a LogRequest, or says why it could not be read.
type Log struct {
	Data []byte
	Err  error
}

// Outcome is what a pod says about its step.
type Outcome struct {
	// Phase is Pending, Running, Succeeded, Failed or Error.
	Phase            workflow.Phase
	Message          string
	ExitCode, Result *string
	// ResultTooLarge says that the result was left out for its size.
	ResultTooLarge bool
	// Parameters holds the output parameters that were read. Missing has the error for
	// each whose file does not exist, and Unreadable for each of the rest.
	Parameters, Missing, Unreadable map[string]string
	// Progress is the last line that the step left in its progress file, if it ran under the executor.
	Progress string
	// Reported says that the executor's report arrived whole.
	Reported bool
	// FinishedAt is zero if it is not known.
	FinishedAt        time.Time
	ResourcesDuration workflow.ResourcesDuration
	// NeedsLog, if set, says that the outcome is not known until that log is passed in. Phase is Running until then.
	NeedsLog *LogRequest
	// NeverStarted says that no main container has run, or will: the pod has ended, was deleted, or got no executor.
	NeverStarted bool
	// Stranded says that a Pending pod will not start, and must be stopped.
	Stranded bool

	// Artifacts holds the output artifacts and logs that were saved, by name, each with its key if it has one.
	Artifacts map[string]string
	// Ready says that all the containers of a running daemon are, and PodIP where it is.
	Ready bool
	PodIP string
	// Members holds the containers of a container set, by name.
	Members map[string]Member
	// Foreign says that Argo's controller made the pod, so that its outputs are in a WorkflowTaskResult.
	Foreign bool
	// Overdue, if set, replaces this outcome from OverdueAt on. A container was killed,
	// and those that wait for it may never learn of that.
	Overdue   *Outcome
	OverdueAt time.Time
}

// Member is how far one container of a set has come.
type Member struct {
	// Phase is Pending while it waits for those that it depends on.
	Phase      workflow.Phase
	Message    string
	FinishedAt time.Time
}

// Assess returns the outcome of a pod, which may have been trimmed. log is nil
// unless an earlier outcome asked for it.
func Assess(pod *corev1.Pod, log *Log) Outcome {
	l := layoutOf(pod)
	f := gather(pod, l, false)
	outcome := f.outcome(log)
	if outcome.Phase != workflow.Running || outcome.NeedsLog != nil {
		return outcome
	}
	if l.Daemon && f.running {
		outcome.Ready, outcome.PodIP = isReady(pod), pod.Status.PodIP
	}
	if at, ok := f.overdueAt(); ok {
		f = gather(pod, l, true)
		overdue := f.outcome(log)
		if overdue.NeedsLog != nil {
			return overdue
		}
		outcome.Overdue, outcome.OverdueAt = &overdue, at
	}
	return outcome
}

func (f *facts) outcome(log *Log) Outcome {
	outcome := Outcome{Foreign: madeByArgo(f.pod)}
	for _, rule := range rules {
		outcome.Phase, outcome.Message = rule(f)
		if outcome.Phase != "" {
			break
		}
	}
	if outcome.Phase.Finished() {
		if f.pod.Annotations[annotationReport] != "" {
			err := outcome.readReport(f, log)
			if errors.Is(err, errReportPending) {
				return Outcome{Phase: workflow.Running, Message: f.stuck(), NeedsLog: outcome.NeedsLog}
			}
			outcome.noteLoss("outputs", err)
		}
		if saver := f.layout.Saver; saver != "" && saver != workflow.MainContainer {
			outcome.noteLoss("artifacts", outcome.readSaver(f))
		}
		outcome.ExitCode, outcome.FinishedAt = f.exitCode(), f.finishedAt()
		outcome.ResourcesDuration = resourcesDuration(f.pod)
		outcome.NeverStarted = f.neverStarted()
	}
	outcome.Stranded = outcome.Phase == workflow.Pending && f.stranded()
	outcome.Members = f.members(&outcome)
	return outcome
}

func (o *Outcome) noteLoss(what string, err error) {
	if err != nil && o.Phase == workflow.Succeeded {
		o.Phase = workflow.Error
		o.Message = fmt.Sprintf("the step exited with code 0, but the report of its %s was lost: %v", what, err)
	}
}

// readSaver fills in the artifacts that the container after main has stored.
func (o *Outcome) readSaver(f *facts) error {
	switch ended := stateOf(f.pod, f.layout.Saver).Terminated != nil; {
	case !ended && (!o.Foreign || f.pod.Status.Phase != corev1.PodSucceeded):
		return fmt.Errorf("the pod ended before container %q did", f.layout.Saver)
	case o.Foreign:
		return nil
	}
	envelope, err := envelopeOf(f.pod, f.layout.Saver)
	if err != nil {
		return err
	}
	saver, err := envelope.Open(nil)
	if err == nil {
		o.noteSaved(f.layout.Saves, saver.Saved)
	}
	return err
}

func (o *Outcome) noteSaved(saves []save, saved []bool) {
	for i := range min(len(saves), len(saved)) {
		if saved[i] {
			lazymap.Set(&o.Artifacts, saves[i].Name, saves[i].Key)
		}
	}
}

func isReady(pod *corev1.Pod) bool {
	unready := func(s corev1.ContainerStatus) bool { return !s.Ready && s.State.Terminated == nil }
	return pod.Status.Phase == corev1.PodRunning && pod.DeletionTimestamp == nil &&
		!slices.ContainsFunc(pod.Status.ContainerStatuses, unready)
}

var errReportPending = errors.New("it has yet to be read")

// readReport fills in the outputs. If they are in a log, it returns errReportPending until that is passed in.
func (o *Outcome) readReport(f *facts, log *Log) error {
	envelope, err := envelopeOf(f.pod, workflow.MainContainer)
	if err != nil {
		return err
	}
	request := LogRequest{Container: workflow.MainContainer, Lines: envelope.LogLines()}
	if envelope.Sealed() {
		courier := stateOf(f.pod, courierContainer)
		if courier.Running == nil && courier.Terminated == nil && f.layout.Courier && !f.doneWaiting {
			return errReportPending
		}
		request.Container, request.Growing = courierContainer, courier.Running != nil && !f.doneWaiting
	}
	var data []byte
	switch {
	case request.Lines == 0:
	case log == nil:
		o.NeedsLog = &request
		return errReportPending
	case log.Err != nil:
		return fmt.Errorf("it is in the pod's log, which cannot be read: %w", log.Err)
	default:
		data = log.Data
	}
	outputs, err := envelope.Open(data)
	if err != nil {
		return err
	}
	o.Reported, o.ResultTooLarge, o.Progress = true, outputs.ResultTooLarge, outputs.Progress
	o.Parameters, o.Missing, o.Unreadable = outputs.Parameters, outputs.Missing, outputs.Unreadable
	if f.layout.Saver == workflow.MainContainer {
		o.noteSaved(f.layout.Saves, outputs.Saved)
	}
	if outputs.Result != nil {
		// A status holds only UTF-8, and a value must be the same before and after it is stored.
		o.Result = new(strings.ToValidUTF8(*outputs.Result, "\uFFFD"))
	}
	return nil
}

func (f *facts) exitCode() *string {
	switch {
	case f.main.Terminated != nil:
		return new(strconv.Itoa(int(f.main.Terminated.ExitCode)))
	case f.pod.Status.Phase == corev1.PodSucceeded && f.layout.hasMain():
		return new("0")
	}
	return nil
}

// Settling reports whether the status of a pod whose step has ended is about to catch up with that. The kubelet leaves a
// short step's pod Pending until its sandbox is down, and a courier with nothing to carry ends a moment after main.
func Settling(pod *corev1.Pod) bool {
	l := layoutOf(pod)
	f := gather(pod, l, false)
	if f.doneWaiting || f.decider.end == nil || pod.DeletionTimestamp != nil {
		return false
	}
	if pod.Status.Phase == corev1.PodPending {
		return true
	}
	envelope, err := envelopeOf(pod, workflow.MainContainer)
	return l.Courier && err == nil && !envelope.Sealed() && stateOf(pod, courierContainer).Terminated == nil
}
