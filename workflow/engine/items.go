package engine

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

// itemList is the list that a loop runs over. Items are built one at a time, on demand.
type itemList interface {
	Len() int
	At(index int) *item
}

type item struct {
	// value is {{item}}, and fields are {{item.<key>}}.
	value  string
	fields map[string]string
	// label is the item's part of its node's name.
	label string
}

// keys returns nil unless the item is an object.
func (i *item) keys() []string {
	if i.fields == nil {
		return nil
	}
	return append([]string{}, slices.Sorted(maps.Keys(i.fields))...)
}

var errTooManyItems = fmt.Errorf("a loop may have at most %d items", workflow.MaxLoopItems)

func (p *pass) listItems(step *workflow.Step, scope tmpl.Scope) (itemList, error) {
	var items itemList
	var field string
	var err error
	switch {
	case step.WithSequence != nil:
		field = "withSequence"
		items, err = newSequence(step.WithSequence, scope)
	case step.WithParam != "":
		field = "withParam"
		items, err = p.paramItems(step.WithParam, scope)
	default:
		field = "withItems"
		items, err = writtenItems(step.WithItems, scope)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", field, err)
	}
	return items, nil
}

type jsonItems []json.RawMessage

func writtenItems(written []json.RawMessage, scope tmpl.Scope) (jsonItems, error) {
	if len(written) > workflow.MaxLoopItems {
		return nil, errTooManyItems
	}
	items := make(jsonItems, len(written))
	size := 0
	for i, raw := range written {
		var err error
		if items[i], err = tmpl.ExpandJSON(raw, scope); err != nil {
			return nil, fmt.Errorf("item %d: %w", i, err)
		}
		if size += len(items[i]); size > maxGrowth {
			return nil, fmt.Errorf("the items take more than %d MiB", maxGrowth>>20)
		}
	}
	return items, nil
}

func (p *pass) paramItems(text string, scope tmpl.Scope) (jsonItems, error) {
	if isOptionalTag(text, scope) {
		return nil, nil
	}
	text, err := tmpl.Expand(text, scope)
	if err != nil || strings.TrimSpace(text) == "" {
		return nil, err
	}
	items, parsed := p.lists[text]
	if parsed {
		return items, nil
	}
	if err := json.Unmarshal([]byte(text), &items); err != nil {
		return nil, fmt.Errorf("%.200q is not a JSON list", text)
	}
	if len(items) > workflow.MaxLoopItems {
		return nil, errTooManyItems
	}
	if p.lists == nil || len(p.lists) >= maxKeptLists {
		p.lists = map[string]jsonItems{}
	}
	p.lists[text] = items
	return items, nil
}

// maxKeptLists bounds the memory of a pass in which many loops each have a list of their own.
const maxKeptLists = 8

func (items jsonItems) Len() int { return len(items) }

func (items jsonItems) At(index int) *item {
	decoded, _ := decodeJSON(string(items[index])) // it has been through a decoder before
	result := &item{value: valueText(decoded), label: labelText(decoded)}
	var parts []string
	switch decoded := decoded.(type) {
	case map[string]any:
		result.fields = make(map[string]string, len(decoded))
		for key, value := range decoded {
			result.fields[key] = valueText(value)
			parts = append(parts, key+":"+labelText(value))
		}
		slices.Sort(parts)
		result.label = strings.Join(parts, ",")
	case []any:
		for _, value := range decoded {
			parts = append(parts, labelText(value))
		}
		result.label = "[" + strings.Join(parts, " ") + "]"
	}
	result.label = withoutParentheses.Replace(result.label)
	return result
}

// withoutParentheses keeps an item's label from looking like an attempt's number.
var withoutParentheses = strings.NewReplacer("(", "", ")", "")

// valueText is a string itself, and the JSON of anything else.
func valueText(value any) string {
	if text, ok := value.(string); ok {
		return text
	}
	return marshal(value)
}

// labelText is like valueText, but a string stays escaped. Node IDs are hashes of this.
func labelText(value any) string {
	text := marshal(value)
	if text[0] == '"' {
		return text[1 : len(text)-1]
	}
	return text
}

type sequence struct {
	start, step, count int
	format             string
}

// maxSequenceItem bounds what a format such as "%0999999d" may make of a number.
const maxSequenceItem = 1024

func newSequence(written *workflow.Sequence, scope tmpl.Scope) (*sequence, error) {
	start, startErr := integer("start", written.Start, scope)
	end, endErr := integer("end", written.End, scope)
	count, countErr := integer("count", written.Count, scope)
	format, formatErr := tmpl.Expand(cmp.Or(written.Format, "%d"), scope)
	if err := cmp.Or(startErr, endErr, countErr, formatErr); err != nil {
		return nil, err
	}
	s := &sequence{start: start, step: 1, count: count, format: format}
	if written.End != nil {
		if end < start {
			s.step = -1
		}
		// Unsigned, the distance between any two integers is exact.
		s.count = int(min(uint(max(start, end))-uint(min(start, end)), workflow.MaxLoopItems)) + 1
	}
	switch {
	case s.count < 0:
		return nil, fmt.Errorf("count is %d, and may not be negative", s.count)
	case s.count > workflow.MaxLoopItems:
		return nil, errTooManyItems
	case strings.Count(format, "%") > 8 || len(s.At(0).value) > maxSequenceItem:
		return nil, fmt.Errorf("format %.50q makes items that are too long", format)
	}
	return s, nil
}

func (s *sequence) Len() int { return s.count }

func (s *sequence) At(index int) *item {
	value := fmt.Sprintf(s.format, s.start+index*s.step)
	if s.format == "%d" {
		return &item{value: value, label: value}
	}
	return &item{value: value, label: withoutParentheses.Replace(labelText(value))}
}

// integer resolves a number that may be written as a string with tags in it. Nil is 0.
func integer(field string, written *intstr.IntOrString, scope tmpl.Scope) (int, error) {
	if written == nil {
		return 0, nil
	}
	if written.Type == intstr.Int {
		return int(written.IntVal), nil
	}
	text, err := tmpl.Expand(written.StrVal, scope)
	if err != nil {
		return 0, fmt.Errorf("%s: %w", field, err)
	}
	n, err := strconv.Atoi(strings.TrimSpace(text))
	if err != nil {
		return 0, fmt.Errorf("%s: %.50q is not an integer", field, text)
	}
	return n, nil
}
