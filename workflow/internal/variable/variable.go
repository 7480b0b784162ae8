// Package variable names the fields of the variables in tags and expressions.
// The engine gives them their values and the validator refuses any other, both from these lists.
package variable

import (
	"slices"
	"strings"
)

// A field is one segment of a variable's name.
const (
	Annotations        = "annotations"
	Artifacts          = "artifacts"
	CreationTimestamp  = "creationTimestamp"
	Duration           = "duration"
	ExitCode           = "exitCode"
	Failures           = "failures"
	FinishedAt         = "finishedAt"
	HostNodeName       = "hostNodeName"
	ID                 = "id"
	IP                 = "ip"
	Labels             = "labels"
	MainEntrypoint     = "mainEntrypoint"
	Message            = "message"
	Name               = "name"
	Namespace          = "namespace"
	Outputs            = "outputs"
	Parameters         = "parameters"
	Priority           = "priority"
	Result             = "result"
	Retries            = "retries"
	ScheduledTime      = "scheduledTime"
	ServiceAccountName = "serviceAccountName"
	StartedAt          = "startedAt"
	Status             = "status"
	UID                = "uid"
)

var (
	// OfWorkflow follow "workflow.".
	OfWorkflow = []string{
		Name, Namespace, UID, MainEntrypoint, ServiceAccountName, Priority, Duration, ScheduledTime,
		Status, Failures, CreationTimestamp, Parameters, Outputs, Labels, Annotations,
	}
	// Changing are those of OfWorkflow that change while it runs.
	Changing = []string{Status, Failures, Duration, Outputs}
	// OfMember follow "steps.NAME." and "tasks.NAME.".
	OfMember = []string{ID, IP, Status, ExitCode, StartedAt, FinishedAt, HostNodeName, Outputs}
	// OfOutputs follow a member's "outputs.".
	OfOutputs = []string{Result, Parameters, Artifacts}
	// OfArguments follow "inputs.", "outputs." and "workflow.outputs.".
	OfArguments = []string{Parameters, Artifacts}
	// OfLastRetry follow "lastRetry.".
	OfLastRetry = []string{ExitCode, Status, Duration, Message}
	// OfNode follow "node." and "pod.".
	OfNode = []string{Name}
)

// IsChanging reports whether a variable's name begins with "workflow." and one of Changing.
func IsChanging(name string) bool {
	rest, ok := strings.CutPrefix(name, "workflow.")
	field, _, _ := strings.Cut(rest, ".")
	return ok && slices.Contains(Changing, field)
}
