package reason

import "time"

// SlotFailed marks the condition of a CronWorkflow that could not start a slot's workflow. The detail says why.
func SlotFailed(slot time.Time) Detailed {
	return Detailed("no workflow for " + slot.UTC().Format(time.RFC3339) + ": ")
}
