package validate

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/yaml"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

func (c *checker) checkLimits(t *template) {
	c.checkParallelism(t.path, t.Parallelism)
	c.checkCount(t.path, "activeDeadlineSeconds", t.ActiveDeadlineSeconds)
	c.checkDuration(t.path, "timeout", t.Timeout)
	c.checkDuration(t.path, "pendingTimeout", t.PendingTimeout)
	if t.Suspend != nil {
		c.checkDuration(t.path, "suspend.duration", t.Suspend.Duration)
	}
}

func (c *checker) checkParallelism(path string, parallelism *int64) {
	if parallelism != nil && *parallelism < 1 {
		c.add(path+".parallelism", "must be at least 1, or nothing could start")
	}
}

// checkChoice checks a field that is empty or has one of a few values.
func (c *checker) checkChoice(path, field, value string, choices ...string) {
	if value == "" || hasTag(value) || slices.Contains(choices, value) {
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
	c.checkPodSpecPatch(path, settings.PodSpecPatch)
}

func (c *checker) checkPodSpecPatch(path, patch string) {
	if patch != "" && !hasTag(patch) {
		switch data, err := yaml.YAMLToJSON([]byte(patch)); {
		case err != nil:
			c.add(path+".podSpecPatch", "is neither YAML nor JSON: %v", err)
		case isPresent(data) && data[0] != '{':
			c.add(path+".podSpecPatch", "must be a map of pod spec fields")
		}
	}
}

func (c *checker) checkDuration(path, field string, text workflow.Text) {
	if text == "" || hasTag(string(text)) {
		return
	}
	if _, err := tmpl.Duration(string(text)); err != nil {
		c.add(path+"."+field, "%q is not a duration: use a number of seconds, or units as in 90s, 5m or 1h30m", text)
	}
}

// checkUnitDuration checks a duration that cannot be a bare number.
func (c *checker) checkUnitDuration(path, field, text string) {
	if text == "" || hasTag(text) {
		return
	}
	if _, err := time.ParseDuration(text); err != nil {
		c.add(path+"."+field, "%q is not a duration: use units, as in 90s, 5m or 1h30m", text)
	}
}

// checkInteger returns the value if it is a literal integer.
func (c *checker) checkInteger(path, field string, value *intstr.IntOrString) (n int64, literal bool) {
	if value == nil || hasTag(value.StrVal) {
		return 0, false
	}
	n, err := strconv.ParseInt(value.String(), 10, 64)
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
