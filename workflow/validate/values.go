package validate

import (
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

// Each check in this file is of one value, and knows nothing of the field that holds it.

func (c *checker) require(field, value string) {
	if value == "" {
		c.add(field, "is required")
	}
}

func checkNotNegative[N int32 | int64](c *checker, field string, n *N) {
	if n != nil && *n < 0 {
		c.add(field, "must not be negative")
	}
}

func (c *checker) checkConfigMapKey(path string, ref *corev1.ConfigMapKeySelector) {
	if ref != nil && (ref.Name == "" || ref.Key == "") {
		c.addGraded(atRunTime, path+".configMapKeyRef", "needs both name and key")
	}
}

// checkValueName checks the name of a parameter or an artifact.
func (c *checker) checkValueName(field, name string, repeated, mayHaveTags bool) {
	switch {
	case name == "":
		c.add(field, "is required")
	case repeated:
		c.add(field, "%q is listed twice", name)
	case mayHaveTags && tmpl.HasTag(name):
	case !isWord(name, "-_"):
		c.add(field, "%q is not a valid name: use letters, digits, '-' and '_'", name)
	}
}

const notDNSLabel = "%q is not a valid name: use at most 63 lower-case letters and digits, with '-' between them"

func (c *checker) checkObjectName(path, name string, isPrefix bool) {
	if len(apivalidation.NameIsDNSSubdomain(name, isPrefix)) > 0 {
		c.add(path, "%q is not a valid name: use lower-case letters and digits, with '-' or '.' between them", name)
	}
}

func (c *checker) checkLabels(field string, labels map[string]string) {
	for _, key := range sortedKeys(labels) {
		c.checkLabel(field+"."+key, key, labels[key])
	}
}

func (c *checker) checkLabel(path, key, value string) {
	if !tmpl.HasTag(key) && len(validation.IsQualifiedName(key)) > 0 {
		c.add(path, "%q is not a valid label key: use an optional DNS prefix and '/', "+
			"then at most 63 letters, digits, '-', '_' or '.'", key)
	}
	if !tmpl.HasTag(value) && len(validation.IsValidLabelValue(value)) > 0 {
		c.add(path, "%q is not a valid label value: use at most 63 letters and digits, with '-', '_' or '.' between them", value)
	}
}

// checkChoice checks a field that is empty or has one of a few values.
func (c *checker) checkChoice(path, field, value string, choices ...string) {
	if value == "" || tmpl.HasTag(value) || slices.Contains(choices, value) {
		return
	}
	last := len(choices) - 1
	hint := c.hint(value, slices.Values(choices))
	c.add(path+"."+field, "%q is not %s or %s%s", value, strings.Join(choices[:last], ", "), choices[last], hint)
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
		return 0, false
	}
	return n, true
}

// checkCount returns the value if it is a literal integer, else 0.
func (c *checker) checkCount(path, field string, value *intstr.IntOrString) int64 {
	n, _ := c.checkInteger(path, field, value)
	checkNotNegative(c, path+"."+field, &n)
	return n
}
