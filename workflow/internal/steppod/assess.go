package steppod

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/internal/lazymap"
	"github.com/tiphys-io/tiphys/internal/report"
	"github.com/tiphys-io/tiphys/workflow"
)

// Log is the end of the main container's log, or why it could not be read.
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
	// Parameters holds the output parameters that were read, and Unreadable the
	// reason for each that was not.
	Parameters, Unreadable map[string]string
	// Reported says that the executor's report arrived whole.
	Reported bool
	// FinishedAt is zero if it is not known.
	FinishedAt        time.Time
	ResourcesDuration workflow.ResourcesDuration
	// LogLines, if positive, says that the outcome is not known until so many of
	// the last lines of main's log are passed in. Phase is Running until then.
	LogLines int64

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
	if outcome.Phase != workflow.Running || outcome.LogLines > 0 {
		return outcome
	}
	if l.Daemon && f.running {
		outcome.Ready, outcome.PodIP = isReady(pod), pod.Status.PodIP
	}
	if at, ok := f.overdueAt(); ok {
		f = gather(pod, l, true)
		overdue := f.outcome(log)
		if overdue.LogLines > 0 {
			return overdue
		}
		outcome.Overdue, outcome.OverdueAt = &overdue, at
	}
	return outcome
}

func (f *facts) outcome(log *Log) Outcome {
	outcome := Outcome{Foreign: isForeign(f.pod)}
	for _, rule := range rules {
		if outcome.Phase, outcome.Message = rule(f); outcome.Phase != "" {
			break
		}
	}
	if outcome.Phase.Finished() {
		if f.pod.Annotations[annotationReport] != "" {
			err := outcome.readReport(f, log)
			if outcome.LogLines > 0 {
				return Outcome{Phase: workflow.Running, LogLines: outcome.LogLines}
			}
			outcome.noteLoss("outputs", err)
		}
		if saver := f.layout.Saver; saver != "" && saver != workflow.MainContainer {
			outcome.noteLoss("artifacts", outcome.readSaver(f))
		}
		outcome.ExitCode, outcome.FinishedAt, outcome.ResourcesDuration = f.exitCode(), f.finishedAt(), resourcesDuration(f.pod)
	}
	outcome.Members = f.members(&outcome)
	return outcome
}

func (o *Outcome) noteLoss(what string, err error) {
	if err != nil && o.Phase == workflow.Succeeded {
		o.Phase, o.Message = workflow.Error, fmt.Sprintf("the step exited with code 0, but the report of its %s was lost: %v", what, err)
	}
}

// readSaver fills in the artifacts that the container after main has stored.
func (o *Outcome) readSaver(f *facts) error {
	end := stateOf(f.pod, f.layout.Saver).Terminated
	switch {
	case end == nil && (!o.Foreign || f.pod.Status.Phase != corev1.PodSucceeded):
		return fmt.Errorf("the pod ended before container %q did", f.layout.Saver)
	case o.Foreign:
		return nil
	}
	envelope, err := report.Find(end.Message)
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
	return pod.Status.Phase == corev1.PodRunning && pod.DeletionTimestamp == nil &&
		!slices.ContainsFunc(pod.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool { return !s.Ready && s.State.Terminated == nil })
}

// readReport fills in the outputs, or LogLines if they are in a log not yet read.
func (o *Outcome) readReport(f *facts, log *Log) error {
	var message string
	if main := f.main.Terminated; main != nil {
		message = main.Message
	}
	envelope, err := report.Find(message)
	if err != nil {
		return err
	}
	var data []byte
	switch lines := envelope.LogLines(); {
	case lines == 0:
	case log == nil:
		o.LogLines = lines
		return nil
	case log.Err != nil:
		return fmt.Errorf("it is in the pod's log, which cannot be read: %w", log.Err)
	default:
		data = log.Data
	}
	outputs, err := envelope.Open(data)
	if err != nil {
		return err
	}
	o.Reported, o.Parameters, o.Unreadable = true, outputs.Parameters, outputs.Unreadable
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
