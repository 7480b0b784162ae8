package validate

import (
	"encoding/json"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/yaml"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

func (c *checker) checkLimits(t *template) {
	c.noteIdleLimits(t)
	c.graded(atRunTime, func() {
		if t.Suspend != nil && !isNegative(c.withParameters(string(t.Suspend.Duration))) {
			c.checkDuration(t.path, "suspend.duration", t.Suspend.Duration)
		}
		if !t.leaf() {
			return
		}
		c.checkDuration(t.path, "timeout", t.Timeout)
		c.checkDuration(t.path, "pendingTimeout", t.PendingTimeout)
		if seconds, literal := c.checkInteger(t.path, "activeDeadlineSeconds", t.ActiveDeadlineSeconds); literal && seconds < 1 {
			c.add(t.path+".activeDeadlineSeconds", "must be at least 1")
		}
	})
}

func isNegative(duration string) bool {
	_, err := tmpl.Duration(duration)
	return errors.Is(err, tmpl.ErrNegative)
}

// noteIdleLimits names the limits that a template of this kind does not enforce.
func (c *checker) noteIdleLimits(t *template) {
	const needsPod = "has no effect on a template with no pod"
	own := t.written
	for _, limit := range []struct {
		field, why string
		idle       bool
	}{
		{"timeout", needsPod, own.Timeout != "" && !t.leaf()},
		{"pendingTimeout", needsPod, own.PendingTimeout != "" && !t.leaf()},
		{"activeDeadlineSeconds", needsPod, own.ActiveDeadlineSeconds != nil && !t.leaf()},
		{"parallelism", "has no effect on a template that calls no others", own.Parallelism != nil && !t.Kind().CallsTemplates()},
		{"parallelism", "sets no limit, as it is less than 1", t.Kind().CallsTemplates() && own.Parallelism != nil && *own.Parallelism < 1},
	} {
		if limit.idle {
			c.addGraded(asNote, t.path+"."+limit.field, "%s", limit.why)
		}
	}
}

// checkChoice checks a field that is empty or has one of a few values.
func (c *checker) checkChoice(path, field, value string, choices ...string) {
	if value == "" || tmpl.HasTag(value) || slices.Contains(choices, value) {
		return
	}
	last := len(choices) - 1
	c.add(path+"."+field, "%q is not %s or %s%s", value, strings.Join(choices[:last], ", "), choices[last], c.hint(value, slices.Values(choices)))
}

func (c *checker) checkRetry(path string, retry *workflow.RetryStrategy, s *scope) {
	if retry == nil {
		return
	}
	path += ".retryStrategy"
	c.checkChoice(path, "retryPolicy", string(retry.RetryPolicy),
		string(workflow.RetryAlways), string(workflow.RetryOnFailure), string(workflow.RetryOnError), string(workflow.RetryOnTransientError))
	c.graded(asRisk, func() { c.checkRetryRules(path, retry, s) })
}

// checkRetryRules checks the fields that are read only once an attempt has failed.
func (c *checker) checkRetryRules(path string, retry *workflow.RetryStrategy, s *scope) {
	c.checkCount(path, "limit", retry.Limit)
	s.checkExpression(path+".expression", retry.Expression)
	if backoff := retry.Backoff; backoff != nil {
		c.checkDuration(path, "backoff.duration", backoff.Duration)
		c.checkDuration(path, "backoff.cap", backoff.Cap)
		c.checkDuration(path, "backoff.maxDuration", backoff.MaxDuration)
		c.checkCount(path, "backoff.factor", backoff.Factor)
	}
}

func (c *checker) checkPodSettings(path string, settings *workflow.PodSettings) {
	refuse(c, path, settings)
	c.graded(atRunTime, func() { c.checkPodSpecPatch(path, settings.PodSpecPatch) })
	c.graded(asRisk, func() { c.checkPodFields(path, settings) })
}

func (c *checker) checkPodSpecPatch(path, patch string) {
	if patch != "" && !tmpl.HasTag(patch) {
		switch data, err := yaml.YAMLToJSON([]byte(patch)); {
		case err != nil:
			c.add(path+".podSpecPatch", "is neither YAML nor JSON: %v", err)
		case isPresent(data) && data[0] != '{':
			c.add(path+".podSpecPatch", "must be a map of pod spec fields")
		default:
			c.graded(asRisk, func() { c.checkPatchTypes(path+".podSpecPatch", data) })
		}
	}
}

func (c *checker) checkPatchTypes(path string, patch []byte) {
	if err := json.Unmarshal(patch, &corev1.PodSpec{}); err != nil {
		c.add(path, "does not fit a pod spec: %v", err)
	}
}

func (c *checker) checkDuration(path, field string, text workflow.Text) {
	if known := c.withParameters(string(text)); known != string(text) && !tmpl.HasTag(known) {
		c.graded(ifSure, func() { c.checkDuration(path, field, workflow.Text(known)) })
	}
	if text == "" || tmpl.HasTag(string(text)) {
		return
	}
	if _, err := tmpl.Duration(string(text)); err != nil {
		c.add(path+"."+field, "%q is not a duration: use a number of seconds, or units as in 90s, 5m or 1h30m", text)
	}
}

// checkUnitDuration checks a duration that cannot be a bare number.
func (c *checker) checkUnitDuration(path, field, text string) {
	if text == "" || tmpl.HasTag(text) {
		return
	}
	if _, err := time.ParseDuration(text); err != nil {
		c.add(path+"."+field, "%q is not a duration: use units, as in 90s, 5m or 1h30m", text)
	}
}

// checkInteger returns the value if it is a literal integer.
func (c *checker) checkInteger(path, field string, value *intstr.IntOrString) (n int64, literal bool) {
	if value == nil {
		return 0, false
	}
	if known := c.withParameters(value.StrVal); known != value.StrVal && !tmpl.HasTag(known) {
		c.graded(ifSure, func() { c.checkInteger(path, field, new(intstr.FromString(known))) })
	}
	if tmpl.HasTag(value.StrVal) {
		return 0, false
	}
	n, err := strconv.ParseInt(strings.TrimSpace(value.String()), 10, 64)
	if err != nil {
		c.add(path+"."+field, "%q is not an integer", value.StrVal)
	}
	return n, err == nil
}

// checkCount returns the value if it is a literal integer, else 0.
func (c *checker) checkCount(path, field string, value *intstr.IntOrString) int64 {
	n, literal := c.checkInteger(path, field, value)
	if !literal {
		return 0
	}
	if n < 0 {
		c.add(path+"."+field, "must not be negative")
	}
	return n
}
