package prepare

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tiphys-io/tiphys/internal/base/lazymap"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/jsontext"
	"github.com/tiphys-io/tiphys/workflow/internal/annotated"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
	"github.com/tiphys-io/tiphys/workflow/reason"
)

// joinGroup stores the workflow's place in its concurrency group, and returns it, or nil if it has no group.
// Once the workflow has asked for its turn, the group and the policy stay as they are until a retry.
func (s start) joinGroup() (*facts.GroupRequest, error) {
	wf := s.Workflow
	member := wf.Stored.GroupMember()
	arriving := member == nil || member.Suspended
	if arriving {
		var err error
		if member, err = s.readGroup(); err != nil {
			return nil, invalidSpec{err}
		}
	}
	if member == nil {
		if _, stale := wf.Annotations[workflow.AnnotationGroupMember]; stale {
			wf.SetAnnotation(workflow.AnnotationGroupMember, "")
		}
		return nil, nil
	}
	member.Suspended = wf.IsSuspended()
	wf.SetAnnotation(workflow.AnnotationGroupMember, jsontext.Encode(member))
	return &facts.GroupRequest{GroupMember: *member, Arriving: arriving}, nil
}

// forgetGroupEnding drops what a client's retry has left of the last run's end.
func (s start) forgetGroupEnding() error {
	ofGroup := func(c workflow.Condition) bool {
		return c.Type == workflow.ConditionReplaced || c.Type == workflow.ConditionSkipped
	}
	if conditions := s.Workflow.Status.Conditions; slices.ContainsFunc(conditions, ofGroup) {
		s.Workflow.EditStatus().Conditions = slices.DeleteFunc(slices.Clone(conditions), ofGroup)
	}
	return nil
}

// readGroup expands the annotations. They keep their tags, so that a resubmit with other parameters finds its own group.
func (s start) readGroup() (*workflow.GroupMember, error) {
	wf := s.Workflow
	var values map[string]string
	for _, key := range annotated.GroupKeys {
		written, present := wf.Annotations[key]
		if !present {
			continue
		}
		value, err := tmpl.Expand(written, s.Values.Globals)
		if err == nil && tmpl.HasTag(value) {
			err = fmt.Errorf("%.200q has a tag with no value before the workflow starts", value)
		}
		if err != nil {
			return nil, fmt.Errorf("metadata.annotations.%s: %w", key, err)
		}
		lazymap.Set(&values, key, strings.ToValidUTF8(value, "\uFFFD")) // as it will read once it is stored
	}
	group, policy, err := annotated.ParseGroup(values)
	if err != nil {
		return nil, fmt.Errorf("metadata.annotations.%w", err)
	}
	if group == "" {
		return nil, nil
	}
	if wf.Labels[workflow.LabelBackfill] != "" { // A past slot must not be used up by a skip, or replace today's work.
		policy = workflow.GroupQueue
	}
	member := &workflow.GroupMember{Group: group, Policy: policy, Version: wf.ResourceVersion, UID: wf.UID}
	if last := wf.LastGroupMember(); last != nil { // a retry makes no workflow newer
		member.Version = last.Version
	}
	return member, nil
}

// ask returns the answer to the workflow's own request, or an error if that ends it.
func (s start) ask(request facts.LockRequest) (facts.Grant, error) {
	grant, err := s.Locks.Request(request)
	var condition workflow.ConditionType
	var message string
	switch {
	case grant.ReplacedBy != "":
		condition, message = workflow.ConditionReplaced, reason.Replaced(request.Group.Group, grant.ReplacedBy)
	case grant.SkippedFor != "":
		condition, message = workflow.ConditionSkipped, reason.SkippedFor(request.Group.Group, grant.SkippedFor)
	default:
		return grant, err
	}
	s.Workflow.SetCondition(condition, message)
	return grant, halted{errors.New(message)}
}
