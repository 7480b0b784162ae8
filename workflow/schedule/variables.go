package schedule

import (
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

// The variables of spec.when and spec.stopStrategy.
const (
	root          = "cronworkflow"
	ownName       = root + ".name"
	ownNamespace  = root + ".namespace"
	labels        = root + ".labels"
	annotations   = root + ".annotations"
	failed        = root + ".failed"
	succeeded     = root + ".succeeded"
	lastScheduled = root + ".lastScheduledTime"
)

var variableNames = []string{ownName, ownNamespace, labels, annotations, failed, succeeded, lastScheduled}

// scope supplies them.
type scope struct {
	cron *workflow.CronWorkflow
	now  time.Time
}

func (s scope) Lookup(name string) (string, tmpl.State) {
	switch status := &s.cron.Status; name {
	case ownName:
		return s.cron.Name, tmpl.Present
	case ownNamespace:
		return s.cron.Namespace, tmpl.Present
	case failed:
		return strconv.FormatInt(status.Failed, 10), tmpl.Present
	case succeeded:
		return strconv.FormatInt(status.Succeeded, 10), tmpl.Present
	case lastScheduled:
		if status.LastScheduledTime == nil {
			return "", tmpl.Absent
		}
		return status.LastScheduledTime.UTC().Format(time.RFC3339), tmpl.Present
	}
	if key, ok := strings.CutPrefix(name, labels+"."); ok {
		return member(s.cron.Labels, key)
	}
	if key, ok := strings.CutPrefix(name, annotations+"."); ok {
		return member(s.cron.Annotations, key)
	}
	return "", tmpl.Unknown
}

func member(values map[string]string, key string) (string, tmpl.State) {
	if value, ok := values[key]; ok {
		return value, tmpl.Present
	}
	if key == "json" {
		all, _ := json.Marshal(values) // a map of strings always encodes
		return string(all), tmpl.Present
	}
	return "", tmpl.Absent
}

func (s scope) Children(prefix string) []string {
	children := []string{}
	switch prefix {
	case root:
		for _, name := range variableNames {
			children = append(children, strings.TrimPrefix(name, root+"."))
		}
		return children
	case labels:
		return slices.AppendSeq(children, maps.Keys(s.cron.Labels))
	case annotations:
		return slices.AppendSeq(children, maps.Keys(s.cron.Annotations))
	}
	return nil
}

func (s scope) Env() *tmpl.Env { return &tmpl.Env{Now: s.now} }

// Value gives an expression the variables that are not text.
func (s scope) Value(name string) (any, bool) {
	switch status := &s.cron.Status; name {
	case failed:
		return int(status.Failed), true
	case succeeded:
		return int(status.Succeeded), true
	case lastScheduled:
		return status.LastScheduledTime.UTC(), true
	}
	return nil, false
}

func (s scope) when() (bool, error) {
	condition, err := tmpl.Expand(s.cron.Spec.When, s)
	if err != nil {
		return false, err
	}
	return tmpl.When(strings.TrimSpace(condition))
}

func (s scope) shouldStop() (bool, error) {
	if s.cron.Spec.StopStrategy == nil {
		return false, nil
	}
	return tmpl.EvalBool(s.cron.Spec.StopStrategy.Expression, s)
}
