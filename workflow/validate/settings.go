package validate

import (
	"cmp"
	"encoding/json"
	"errors"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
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
	note := func(field string, set bool, why string) {
		if set {
			c.addGraded(asNote, t.path+"."+field, "%s", why)
		}
	}
	own := t.written
	if !t.leaf() {
		const why = "has no effect on a template with no pod"
		note("timeout", own.Timeout != "", why)
		note("pendingTimeout", own.PendingTimeout != "", why)
		note("activeDeadlineSeconds", own.ActiveDeadlineSeconds != nil, why)
	}
	if t.Kind().CallsTemplates() {
		note("parallelism", ptr.Deref(own.Parallelism, 1) < 1, "sets no limit, as it is less than 1")
	} else {
		note("parallelism", own.Parallelism != nil, "has no effect on a template that calls no others")
	}
}

func (c *checker) checkRetry(path string, retry *workflow.RetryStrategy, s *scope) {
	if retry == nil {
		return
	}
	path += ".retryStrategy"
	c.checkChoice(path, "retryPolicy", string(retry.RetryPolicy), string(workflow.RetryAlways),
		string(workflow.RetryOnFailure), string(workflow.RetryOnError), string(workflow.RetryOnTransientError))
	c.graded(asRisk, func() { // these are read only once an attempt has failed
		c.checkCount(path, "limit", retry.Limit)
		s.checkExpression(path+".expression", retry.Expression)
		if backoff := retry.Backoff; backoff != nil {
			c.checkDuration(path, "backoff.duration", backoff.Duration)
			c.checkDuration(path, "backoff.cap", backoff.Cap)
			c.checkDuration(path, "backoff.maxDuration", backoff.MaxDuration)
			c.checkCount(path, "backoff.factor", backoff.Factor)
		}
	})
}

func (c *checker) checkPodSettings(path string, settings *workflow.PodSettings) {
	c.refuseWindows(path, settings)
	c.graded(atRunTime, func() { c.checkPodSpecPatch(path, settings.PodSpecPatch) })
	c.graded(asRisk, func() { c.checkPodFields(path, settings) })
}

func (c *checker) checkPodSpecPatch(path, patch string) {
	if patch == "" || tmpl.HasTag(patch) {
		return
	}
	path += ".podSpecPatch"
	if data, err := yaml.YAMLToJSON([]byte(patch)); err != nil {
		c.add(path, "is neither YAML nor JSON: %v", err)
	} else if isPresent(data) && data[0] != '{' {
		c.add(path, "must be a map of pod spec fields")
	} else if err := json.Unmarshal(data, &corev1.PodSpec{}); err != nil {
		c.addGraded(asRisk, path, "does not fit a pod spec: %v", err)
	}
}

func (c *checker) checkSynchronization(path string, locks *workflow.Synchronization) {
	if locks == nil {
		return
	}
	path += ".synchronization"
	for i := range locks.Semaphores {
		c.checkSemaphore(index(path+".semaphores", i), &locks.Semaphores[i])
	}
	for i := range locks.Mutexes {
		c.checkMutex(index(path+".mutexes", i), &locks.Mutexes[i])
	}
	if locks.Semaphore != nil {
		c.checkSemaphore(path+".semaphore", locks.Semaphore)
	}
	if locks.Mutex != nil {
		c.checkMutex(path+".mutex", locks.Mutex)
	}
}

func (c *checker) checkSemaphore(path string, semaphore *workflow.Semaphore) {
	switch {
	case semaphore.Database == nil:
		c.checkConfigMapKey(path, cmp.Or(semaphore.ConfigMapKeyRef, &corev1.ConfigMapKeySelector{}))
	case semaphore.ConfigMapKeyRef != nil:
		c.addGraded(atRunTime, path, "set configMapKeyRef or database, not both")
	default:
		c.graded(atRunTime, func() { c.require(path+".database.key", semaphore.Database.Key) })
	}
}

func (c *checker) checkMutex(path string, mutex *workflow.Mutex) {
	c.graded(atRunTime, func() { c.require(path+".name", mutex.Name) })
	if _, reserved := (workflow.LockName{Kind: workflow.LockKindMutex, Name: mutex.Name}).Group(); reserved && !mutex.Database {
		c.addGraded(atRunTime, path+".name", "begins like the mutex of a concurrency group; to join one, use the annotation %s",
			workflow.AnnotationConcurrencyGroup)
	}
}

func (c *checker) checkMemoize(path string, memoize *workflow.Memoize) {
	if memoize == nil {
		return
	}
	path += ".memoize"
	switch key := memoize.Key; {
	case key == "":
		c.add(path+".key", "is required")
	case !tmpl.HasTag(key) && (key[0] == '-' || !isWord(key, "-")):
		c.add(path+".key", "%q is not a valid key: use letters, digits and '-', and do not start with '-'", key)
	}
	if cache := memoize.Cache; cache == nil || cache.ConfigMap == nil || cache.ConfigMap.Name == "" {
		c.add(path+".cache.configMap.name", "is required")
	} else if !tmpl.HasTag(cache.ConfigMap.Name) {
		c.checkObjectName(path+".cache.configMap.name", cache.ConfigMap.Name, false)
	}
	c.checkUnitDuration(path, "maxAge", memoize.MaxAge)
}

// checkMetrics leaves their tags alone: one that has no value costs the sample, not the workflow.
func (c *checker) checkMetrics(path string, metrics *workflow.Metrics) {
	if metrics == nil {
		return
	}
	for i := range metrics.Prometheus {
		metric, field := &metrics.Prometheus[i], index(path+".metrics.prometheus", i)
		c.checkMetricName(field+".name", metric.Name)
		c.require(field+".help", metric.Help)
		for j, label := range metric.Labels {
			c.checkMetricName(index(field+".labels", j)+".key", label.Key)
		}
		c.checkMetricValue(field, metric)
	}
}

func (c *checker) checkMetricName(path, name string) {
	switch {
	case name == "":
		c.add(path, "is required")
	case !tmpl.HasTag(name) && (!isWord(name, "_") || '0' <= name[0] && name[0] <= '9'):
		c.add(path, "%q is not a valid name: use letters, digits and '_', and do not start with a digit", name)
	}
}

func (c *checker) checkMetricValue(path string, metric *workflow.Metric) {
	var value string
	switch {
	case count(metric.Gauge != nil, metric.Counter != nil, metric.Histogram != nil) != 1:
		c.add(path, "takes exactly one of gauge, counter and histogram")
		return
	case metric.Counter != nil:
		path, value = path+".counter", metric.Counter.Value
	case metric.Histogram != nil:
		path, value = path+".histogram", metric.Histogram.Value
	default:
		path, value = path+".gauge", metric.Gauge.Value
		c.checkChoice(path, "operation", metric.Gauge.Operation, "Set", "Add", "Sub")
		if realtime := metric.Gauge.Realtime; realtime != nil && *realtime && strings.Contains(value, "resourcesDuration.") {
			c.add(path+".value", "resourcesDuration is only known at the end, so it cannot be realtime")
		}
	}
	c.require(path+".value", value)
}
