package workflow

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"syscall"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Annotations on a workflow that control its life. See docs/suspend.md and docs/on-delete.md.
const (
	// AnnotationSuspended pauses the workflow, and its value says why.
	AnnotationSuspended = tiphysPrefix + "suspended"
	// AnnotationOnDelete names the template that runs when the workflow is deleted.
	AnnotationOnDelete = tiphysPrefix + "on-delete"
	// AnnotationOnDeleteMode is OnDeleteInPod, the default, or OnDeleteByExec.
	AnnotationOnDeleteMode = tiphysPrefix + "on-delete-mode"
	// AnnotationOnDeleteTarget is "<template>[/<container>]", where a cleanup by exec runs.
	AnnotationOnDeleteTarget = tiphysPrefix + "on-delete-target"
	// AnnotationOnDeleteTimeout is how long after the deletion the cleanup is given up.
	AnnotationOnDeleteTimeout = tiphysPrefix + "on-delete-timeout"
	// AnnotationForceDelete, set to the workflow's UID, makes its deletion wait for nothing of ours.
	AnnotationForceDelete = tiphysPrefix + "force-delete"
)

// Annotations in a template's metadata that make its step shut down safely. See docs/shutdown.md.
const (
	// AnnotationShutdown is ShutdownWait, or absent.
	AnnotationShutdown = tiphysPrefix + "shutdown"
	// AnnotationShutdownCommand is a JSON array, run before the step is sent SIGTERM.
	AnnotationShutdownCommand = tiphysPrefix + "shutdown-command"
	// AnnotationShutdownTimeout is how long a shutdown should take at most.
	AnnotationShutdownTimeout = tiphysPrefix + "shutdown-timeout"
	// AnnotationShutdownOnTimeout is OnTimeoutHold, the default, or OnTimeoutKill.
	AnnotationShutdownOnTimeout = tiphysPrefix + "shutdown-on-timeout"
)

// The values of those annotations.
const (
	OnDeleteInPod  = "pod"
	OnDeleteByExec = "exec"
	ShutdownWait   = "wait"
	OnTimeoutHold  = "hold"
	OnTimeoutKill  = "kill"
)

// Finalizers on a workflow.
const (
	// OnDeleteFinalizer keeps a workflow until its cleanup has succeeded or is given up.
	OnDeleteFinalizer = tiphysPrefix + "on-delete"
	// ShutdownFinalizer keeps a workflow until its steps have shut down, or while it has both pods and locks.
	ShutdownFinalizer = tiphysPrefix + "shutdown"
)

// LabelDetached marks an object that has LabelWorkflowUID in place of an owner
// reference, so that foreground deletion spares it. The controller removes it.
// Its value says what the object is for.
const LabelDetached = tiphysPrefix + "detached"

// The values of LabelDetached.
const (
	// DetachedForShutdown is a pod that shuts down safely, or the PodDisruptionBudget of such pods.
	DetachedForShutdown = "shutdown"
	// DetachedTarget is a pod that a cleanup may run in.
	DetachedTarget = "target"
	// DetachedForCleanup is a pod of a cleanup, or a clone that such pods use.
	DetachedForCleanup = "cleanup"
)

// The conditions that say what a workflow waits for.
const (
	// ConditionAborting is true while a workflow that cannot go on waits for steps to shut down, and says why it cannot.
	ConditionAborting ConditionType = "Aborting"
	// ConditionTooLarge is true while a workflow that has outgrown a limit stops its steps and runs its exit handlers.
	ConditionTooLarge ConditionType = "TooLarge"
	// ConditionDeadlocked is true while a step waits in a circle of locks that has a semaphore in it.
	ConditionDeadlocked ConditionType = "Deadlocked"
	// ConditionDraining is true while steps are shutting down.
	ConditionDraining ConditionType = "Draining"
	// ConditionDrainFailed is true if a shutdown ended uncleanly or is overdue.
	ConditionDrainFailed ConditionType = "DrainFailed"
	// ConditionCleanupPending is true while a deleted workflow waits for its cleanup.
	ConditionCleanupPending ConditionType = "CleanupPending"
	// ConditionCleanupFailed is true if the last try at the cleanup failed, or if none can be made.
	ConditionCleanupFailed ConditionType = "CleanupFailed"
	// ConditionCleanupAbandoned is true once the deletion goes ahead without the cleanup.
	ConditionCleanupAbandoned ConditionType = "CleanupAbandoned"
)

// IsSuspended reports whether the workflow is paused: nothing new may start.
func (w *Workflow) IsSuspended() bool {
	_, annotated := w.suspension()
	return annotated || w.Spec.Suspend != nil && *w.Spec.Suspend
}

// SuspendReason says why the workflow is paused, if anyone has said.
func (w *Workflow) SuspendReason() string {
	reason, _ := w.suspension()
	return reason
}

func (w *Workflow) suspension() (reason string, suspended bool) {
	value, present := w.Annotations[AnnotationSuspended]
	switch strings.ToLower(strings.TrimSpace(value)) {
	case "false", "off", "no", "0":
		return "", false
	case "", "true":
		return "", present
	}
	return value, true
}

// HasFinalizer reports whether a workflow has a finalizer of ours.
func HasFinalizer(workflow *metav1.ObjectMeta) bool {
	return slices.Contains(workflow.Finalizers, OnDeleteFinalizer) || slices.Contains(workflow.Finalizers, ShutdownFinalizer)
}

// IsForceDeleted reports whether a workflow is being deleted by force. The UID keeps
// the annotation from applying to a resubmitted copy.
func IsForceDeleted(workflow *metav1.ObjectMeta) bool {
	uid := string(workflow.UID)
	return workflow.DeletionTimestamp != nil && uid != "" && workflow.Annotations[AnnotationForceDelete] == uid
}

// FindCondition returns the condition of that type if it is true, or nil.
func (s *Status) FindCondition(conditionType ConditionType) *Condition {
	for i := range s.Conditions {
		if c := &s.Conditions[i]; c.Type == conditionType && c.Status == metav1.ConditionTrue {
			return c
		}
	}
	return nil
}

// Annotations on a pod that concern its end.
const (
	// AnnotationKillCommand is followed by a container's name. Its value is a JSON array:
	// the command that stops that container, with "%d" for the number of a signal.
	AnnotationKillCommand = argoPrefix + "kill-cmd-"
	// AnnotationStopAt is when the kubelet must begin to stop a pod whose step was cut short, in RFC 3339.
	AnnotationStopAt = tiphysPrefix + "stop-at"
)

// KillCommand returns the command that a pod's annotations give for stopping a container, or nil.
func KillCommand(annotations map[string]string, container string) ([]string, error) {
	text, ok := annotations[AnnotationKillCommand+container]
	if !ok {
		return nil, nil
	}
	var command []string
	if json.Unmarshal([]byte(text), &command) != nil || len(command) == 0 {
		return nil, fmt.Errorf(`want a JSON array of strings such as ["kill", "-%%d", "1"], got %.64q`, text)
	}
	for i := range command {
		command[i] = strings.ReplaceAll(command[i], "%d", strconv.Itoa(int(syscall.SIGTERM)))
	}
	return command, nil
}
