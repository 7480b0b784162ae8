package steppod

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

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
	// LogContainer, if set, is the container whose log that is.
	LogContainer string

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
	ExitCode   *string
	FinishedAt time.Time
}

// Assess returns the outcome of a pod, which may have been trimmed. log is nil
// unless an earlier outcome asked for it.
func Assess(pod *corev1.Pod, log *Log) Outcome {
	f := gather(pod)
	var outcome Outcome
	for _, rule := range rules {
		if outcome.Phase, outcome.Message = rule(&f); outcome.Phase != "" {
			break
		}
	}
	if !outcome.Phase.Finished() {
		return outcome
	}
	if pod.Annotations[annotationReport] != "" {
		switch err := outcome.readReport(f.main.Terminated, log); {
		case outcome.LogLines > 0:
			return Outcome{Phase: workflow.Running, LogLines: outcome.LogLines}
		case err != nil && outcome.Phase == workflow.Succeeded:
			outcome.Phase = workflow.Error
			outcome.Message = "the step exited with code 0, but the report of its outputs was lost: " + err.Error()
		}
	}
	outcome.ExitCode = f.exitCode()
	if last := f.lastToEnd(); last != nil && isSet(last.FinishedAt) {
		outcome.FinishedAt = last.FinishedAt.Time
	}
	outcome.ResourcesDuration = resourcesDuration(pod)
	return outcome
}

// readReport fills in the outputs, or LogLines if they are in a log not yet read.
func (o *Outcome) readReport(main *corev1.ContainerStateTerminated, log *Log) error {
	var message string
	if main != nil {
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
	case f.pod.Status.Phase == corev1.PodSucceeded:
		return new("0")
	}
	return nil
}
