package schedule

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/workflow"
)

// annotationZone tells clients the controller's zone, which is that of workflow.scheduledTime, and of schedules that name none.
// It is absent for UTC, so the usual controller never writes it.
const annotationZone = "tiphys.io/controller-timezone"

func recordZone(cron *workflow.CronWorkflow, now time.Time) {
	if keepsUTC(time.Local, now) {
		delete(cron.Annotations, annotationZone)
		return
	}
	// Unless TZ is set the name is "Local", which is right for a client on the controller's machine.
	metav1.SetMetaDataAnnotation(&cron.ObjectMeta, annotationZone, time.Local.String())
}

func keepsUTC(zone *time.Location, now time.Time) bool {
	local := now.In(zone)
	_, offset := local.Zone()
	_, nextChange := local.ZoneBounds()
	return offset == 0 && nextChange.IsZero()
}

// recordedZone returns the controller's zone, for a client.
func recordedZone(cron *workflow.CronWorkflow) *time.Location {
	if zone, err := time.LoadLocation(cron.Annotations[annotationZone]); err == nil {
		return zone
	}
	return time.UTC
}
