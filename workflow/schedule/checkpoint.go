package schedule

import (
	"encoding/json"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/workflow"
)

// annotationCheckpoint holds a checkpoint, as JSON.
const annotationCheckpoint = "tiphys.io/cron-checkpoint"

// A checkpoint lets the next controller tell a slot that was skipped from one that no controller saw.
// It is stored only while it says more than status.lastScheduledTime and Argo's annotation do.
type checkpoint struct {
	// Schedules is the fingerprint of the schedules that a controller last saw.
	Schedules string `json:"schedules"`
	// Through is the time up to which every slot has run, was skipped by spec.when or was reported as missed.
	Through time.Time `json:"through,omitzero"`
	// Paused is set while the CronWorkflow is known to skip its slots.
	Paused pause `json:"paused,omitempty"`
}

// pause is a state in which a CronWorkflow starts nothing.
type pause string

const (
	pauseSuspended pause = "suspended"
	pauseInvalid   pause = "invalid"
	pauseStopped   pause = "stopped"
)

func readCheckpoint(cron *workflow.CronWorkflow) checkpoint {
	var stored checkpoint
	if json.Unmarshal([]byte(cron.Annotations[annotationCheckpoint]), &stored) == nil {
		return stored
	}
	if neverWritten(cron) {
		return checkpoint{Schedules: fingerprint(&cron.Spec)}
	}
	return checkpoint{Schedules: cron.Annotations[workflow.AnnotationLastUsedSchedule]}
}

// neverWritten reports whether a CronWorkflow is as it was created, and so has had no other schedules.
func neverWritten(cron *workflow.CronWorkflow) bool {
	return cron.Generation == 1 && cron.Status.LastScheduledTime == nil
}

// start returns the time after which slots have not been run or skipped yet.
func (c checkpoint) start(cron *workflow.CronWorkflow) time.Time {
	start := cron.CreationTimestamp.Time
	if last := cron.Status.LastScheduledTime; last != nil {
		start = last.Time
	}
	if c.Through.After(start) {
		return c.Through
	}
	return start
}

func (c checkpoint) writeTo(cron *workflow.CronWorkflow) {
	last := cron.Status.LastScheduledTime
	upToDate := last != nil && !c.Through.After(last.Time)
	if upToDate && c.Paused == "" && c.Schedules == cron.Annotations[workflow.AnnotationLastUsedSchedule] {
		delete(cron.Annotations, annotationCheckpoint)
		return
	}
	c.Through = c.Through.UTC().Truncate(time.Second)
	text, _ := json.Marshal(c) // text and a time always encode
	metav1.SetMetaDataAnnotation(&cron.ObjectMeta, annotationCheckpoint, string(text))
}
