package validate

import (
	"encoding/json"
	"maps"
	"regexp"
	"strings"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

func (c *checker) checkLoop(path string, step *workflow.Step) {
	if count(len(step.WithItems) > 0, step.WithParam != "", step.WithSequence != nil) > 1 {
		c.add(path, "takes only one of withItems, withParam and withSequence")
	}
	c.graded(atRunTime, func() {
		c.checkLoopSize(path, "withItems", float64(len(step.WithItems)))
		if step.WithParam != "" {
			c.checkList(path, step.WithParam)
		}
		if step.WithSequence != nil {
			c.checkSequence(path, step.WithSequence)
		}
	})
}

func (c *checker) checkList(path, text string) {
	if known := c.withParameters(text); known != text && !tmpl.HasTag(known) {
		c.graded(ifSure, func() { c.checkList(path, known) })
	}
	if tmpl.HasTag(text) || strings.TrimSpace(text) == "" {
		return
	}
	var items []json.RawMessage
	if err := json.Unmarshal([]byte(text), &items); err != nil {
		c.add(path+".withParam", "%q is not a JSON list", text)
	}
	c.checkLoopSize(path, "withParam", float64(len(items)))
}

// checkItemTags checks the tags in the strings of withItems.
func (s *scope) checkItemTags(path string, items []json.RawMessage) {
	for i, item := range items {
		tmpl.JSONStrings(item, func(text string) { s.checkText(index(path+".withItems", i), text) })
	}
}

// sequenceFormat is text around one integer verb. Two digits of width and of
// precision keep an item small.
var sequenceFormat = regexp.MustCompile(`^[^%]*%[-+# 0]*[0-9]{0,2}(\.[0-9]{0,2})?[bcdoOqvxXU][^%]*$`)

func (c *checker) checkSequence(path string, sequence *workflow.Sequence) {
	field := path + ".withSequence"
	if count(sequence.Count != nil, sequence.End != nil) != 1 {
		c.add(field, "takes exactly one of count and end")
	}
	size := float64(c.checkCount(field, "count", sequence.Count))
	start, hasStart := c.checkInteger(field, "start", sequence.Start)
	if end, hasEnd := c.checkInteger(field, "end", sequence.End); hasEnd && (hasStart || sequence.Start == nil) {
		size = float64(uint64(max(start, end)-min(start, end))) + 1
	}
	c.checkLoopSize(path, "withSequence", size)

	format := sequence.Format
	if format != "" && !tmpl.HasTag(format) && !sequenceFormat.MatchString(strings.ReplaceAll(format, "%%", "")) {
		c.addGraded(asRisk, field+".format",
			"%q must have exactly one integer verb, such as %%d or %%03x, with a width below 100", format)
	}
}

// keys returns the keys of the maps in withItems.
func (m *member) keys() map[string]json.RawMessage {
	if m.itemKeys == nil {
		m.itemKeys = map[string]json.RawMessage{}
		for _, item := range m.WithItems {
			var fields map[string]json.RawMessage
			_ = json.Unmarshal(item, &fields) // a scalar or a list has none
			maps.Copy(m.itemKeys, fields)
		}
	}
	return m.itemKeys
}

// checkLoopSize takes a float because the span of two integers can overflow one.
func (c *checker) checkLoopSize(path, field string, size float64) {
	if size > workflow.MaxLoopItems {
		c.add(path+"."+field, "has %.0f items; the limit is %d", size, workflow.MaxLoopItems)
	}
}
