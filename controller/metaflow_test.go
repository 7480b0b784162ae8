package controller

import (
	"fmt"
	"net/http"
	"testing"
)

// Each deployment replaces the whole CronWorkflow, and so wipes its status and our annotations.
func TestMetaflowsRedeploymentDoesNotRunASlotAgain(t *testing.T) {
	w := newWorld(t)
	c := w.start()
	const spec = "successfulJobsHistoryLimit: 10000, failedJobsHistoryLimit: 10000, workflowSpec: {" + endsAtOnce + "}"
	w.scheduleOverdue(spec)
	w.awaitCronCounts(0, 8, 0)
	w.remove(overdueSlot) // as a TTL would

	w.await("the replacement", func() bool {
		return w.send(http.MethodPut, w.cronPath()+"/c", fmt.Sprintf(`
apiVersion: argoproj.io/v1alpha1
kind: CronWorkflow
metadata: {name: c, resourceVersion: %q}
spec: {schedule: "0 0 1 1 *", timezone: UTC, startingDeadlineSeconds: 99999999, %s}`, w.cronState().Metadata.ResourceVersion, spec)) == nil
	})
	w.await("the controller to see it", func() bool { return len(w.cronState().Metadata.Annotations) > 0 })
	c.lookAtCron()
	w.awaitCronCondition("")
	w.scheduledInAll(1, c)
}
