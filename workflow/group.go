package workflow

import (
	"encoding/json"
	"strings"

	"k8s.io/apimachinery/pkg/types"
)

// Annotations on a workflow that put it in a concurrency group. See docs/locks.md.
const (
	// AnnotationConcurrencyGroup names a group, of which one workflow runs at a time in a namespace. It may have tags.
	AnnotationConcurrencyGroup = tiphysPrefix + "concurrency-group"
	// AnnotationConcurrencyPolicy is a GroupPolicy.
	AnnotationConcurrencyPolicy = tiphysPrefix + "concurrency-policy"
	// AnnotationGroupMember is a GroupMember in JSON. The controller writes it.
	AnnotationGroupMember = tiphysPrefix + "group-member"
)

// GroupPolicy says what a workflow does if it finds others in its concurrency group.
type GroupPolicy string

const (
	// GroupQueue waits for its turn. It is the default.
	GroupQueue GroupPolicy = "queue"
	// GroupReplace stops those that are older, and starts once they have ended.
	GroupReplace GroupPolicy = "replace"
	// GroupSkip ends at once.
	GroupSkip GroupPolicy = "skip"
)

// The conditions of a workflow that its concurrency group ends. Each names the other workflow.
const (
	ConditionReplaced ConditionType = "Replaced"
	ConditionSkipped  ConditionType = "Skipped"
)

// GroupMember is a workflow's place in a concurrency group. It is stored, so that no later edit moves the workflow.
// +kubebuilder:object:generate=false
type GroupMember struct {
	// Group has no tags.
	Group  string      `json:"group"`
	Policy GroupPolicy `json:"policy"`
	// Version is the workflow's resource version when a controller first saw it. It orders those that were created in one second.
	Version string `json:"version"`
	// Suspended is set while the workflow has yet to ask for its turn. It can be replaced, and has no effect on the others.
	Suspended bool `json:"suspended,omitempty"`
	// UID keeps all this from applying to a resubmitted copy.
	UID types.UID `json:"uid"`
}

// groupPrefix begins the name of the mutex that stands for a group. It has no kind of its own,
// because Argo's controller does not start while a status names a kind of lock that it does not know.
const groupPrefix = AnnotationConcurrencyGroup + "/"

// GroupLock returns the name of the mutex that the running workflow of a concurrency group holds.
func GroupLock(namespace, group string) string { return MutexName(namespace, groupPrefix+group) }

// Group returns the concurrency group that the lock stands for, if it stands for one.
func (n LockName) Group() (group string, ok bool) {
	group, ok = strings.CutPrefix(n.Name, groupPrefix)
	return group, ok && n.Kind == LockKindMutex
}

// LastGroupMember returns the place that the workflow has or last had in a concurrency group, or nil.
func (w *Workflow) LastGroupMember() *GroupMember {
	text, ok := w.Annotations[AnnotationGroupMember]
	if !ok {
		return nil
	}
	var member GroupMember
	if json.Unmarshal([]byte(text), &member) != nil || member.UID != w.UID || member.Group == "" {
		return nil
	}
	return &member
}

// GroupMember returns the place of a workflow that waits or runs in a concurrency group, or nil.
func (w *Workflow) GroupMember() *GroupMember {
	if w.Status.Phase == Pending {
		return w.LastGroupMember()
	}
	if w.Status.Phase != Running {
		return nil
	}
	for _, holding := range w.Status.Synchronization.Holdings() {
		group, isGroup := ParseLockName(holding.Lock).Group()
		if !isGroup || holding != NewHolding(GroupLock(w.Namespace, group), w, "") {
			continue
		}
		if member := w.LastGroupMember(); member != nil && member.Group == group {
			return member
		}
		return &GroupMember{Group: group, Policy: GroupQueue, UID: w.UID} // a client has dropped the annotation
	}
	return nil
}

// KeptFromStarting reports whether its concurrency group has ended the workflow before its run began. One that ran was stopped.
func (w *Workflow) KeptFromStarting() bool {
	return w.Status.FindCondition(ConditionSkipped) != nil || w.Status.FindCondition(ConditionReplaced) != nil && w.Spec.Shutdown == ""
}
