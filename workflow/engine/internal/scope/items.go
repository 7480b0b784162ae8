package scope

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/jsontext"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
	"github.com/tiphys-io/tiphys/workflow/nodename"
)

// Items is the list that a loop runs over. Each item is built only when it is used.
type Items interface {
	Len() int
	// Size is the bytes that the list takes in memory, roughly.
	Size() int
	at(index int) *item
}

type item struct {
	// value is {{item}}, and fields are {{item.<key>}}. They are nil unless the item is an object.
	value  string
	fields map[string]string
	// label is the item's part of its node's name.
	label string
}

// Item adds the variables of one of a loop's items to a scope. They have no value if Items is nil or too short.
type Item struct {
	tmpl.Scope
	Items Items
	Index int

	built *item
}

func (s *Item) item() *item {
	if s.built == nil && s.Items != nil && s.Index < s.Items.Len() {
		s.built = s.Items.at(s.Index)
	}
	return s.built
}

// Label returns the item's part of its node's name.
func (s *Item) Label() string { return s.item().label }

func (s *Item) Lookup(name string) (string, tmpl.State) {
	key, isField := strings.CutPrefix(name, "item.")
	switch {
	case name != "item" && !isField:
		return s.Scope.Lookup(name)
	case s.item() == nil:
		return "", tmpl.Absent
	case !isField:
		return s.item().value, tmpl.Present
	}
	if value, ok := s.item().fields[key]; ok {
		return value, tmpl.Present
	}
	return "", tmpl.Absent
}

func (s *Item) Children(prefix string) []string {
	switch {
	case prefix != "item" || s.item() == nil:
		return s.Scope.Children(prefix)
	case s.item().fields == nil:
		return nil
	}
	return append([]string{}, slices.Sorted(maps.Keys(s.item().fields))...)
}

var errTooManyItems = fmt.Errorf("a loop may have at most %d items", workflow.MaxLoopItems)

// Lists computes the items of loops, and keeps the last few that it has parsed.
type Lists struct{ parsed map[string]jsonItems }

// maxKeptLists bounds the memory of a workflow in which many loops each have a list of their own.
const maxKeptLists = 8

// Of returns the items of a step that loops.
func (l *Lists) Of(step *workflow.Step, scope tmpl.Scope) (items Items, err error) {
	var field string
	switch {
	case step.WithSequence != nil:
		field = "withSequence"
		items, err = newSequence(step.WithSequence, scope)
	case step.WithParam != "":
		field = "withParam"
		items, err = l.parse(step.WithParam, scope)
	default:
		field = "withItems"
		items, err = writtenItems(step.WithItems, scope)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", field, err)
	}
	return items, nil
}

func (l *Lists) parse(text string, scope tmpl.Scope) (jsonItems, error) {
	if isOptionalTag(text, scope) {
		return nil, nil
	}
	text, err := tmpl.Expand(text, scope)
	if err != nil || strings.TrimSpace(text) == "" {
		return nil, err
	}
	items, parsed := l.parsed[text]
	if parsed {
		return items, nil
	}
	if err := json.Unmarshal([]byte(text), &items); err != nil {
		return nil, fmt.Errorf("%.200q is not a JSON list", text)
	}
	if len(items) > workflow.MaxLoopItems {
		return nil, errTooManyItems
	}
	if l.parsed == nil || len(l.parsed) >= maxKeptLists {
		l.parsed = map[string]jsonItems{}
	}
	l.parsed[text] = items
	return items, nil
}

type jsonItems []json.RawMessage

// maxWrittenItems bounds the bytes that the tags in withItems may expand to.
const maxWrittenItems = 64 << 20

func writtenItems(written []json.RawMessage, scope tmpl.Scope) (jsonItems, error) {
	if len(written) > workflow.MaxLoopItems {
		return nil, errTooManyItems
	}
	items := make(jsonItems, len(written))
	size := 0
	for i, raw := range written {
		expanded, err := tmpl.ExpandJSON(raw, scope)
		if err != nil {
			return nil, fmt.Errorf("item %d: %w", i, err)
		}
		items[i] = expanded
		size += len(expanded)
		if size > maxWrittenItems {
			return nil, fmt.Errorf("the items take more than %d MiB", maxWrittenItems>>20)
		}
	}
	return items, nil
}

func (items jsonItems) Len() int { return len(items) }

func (items jsonItems) Size() (size int) {
	for _, item := range items {
		size += 32 + len(item)
	}
	return size
}

func (items jsonItems) at(index int) *item {
	decoded, _ := jsontext.Decode(string(items[index])) // it has been through a decoder before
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
	result.label = nodename.ItemLabel(result.label)
	return result
}

// valueText is a string itself, and the JSON of anything else.
func valueText(value any) string {
	if text, ok := value.(string); ok {
		return text
	}
	return jsontext.Encode(value)
}

// labelText is like valueText, but a string stays escaped. Node IDs are hashes of this.
func labelText(value any) string {
	text := jsontext.Encode(value)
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
	start, startErr := Integer("start", written.Start, scope)
	end, endErr := Integer("end", written.End, scope)
	count, countErr := Integer("count", written.Count, scope)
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
	case strings.Count(format, "%") > 8 || len(s.at(0).value) > maxSequenceItem:
		return nil, fmt.Errorf("format %.50q makes items that are too long", format)
	}
	return s, nil
}

func (s *sequence) Len() int { return s.count }

func (s *sequence) Size() int { return len(s.format) }

func (s *sequence) at(index int) *item {
	value := fmt.Sprintf(s.format, s.start+index*s.step)
	if s.format == "%d" {
		return &item{value: value, label: value}
	}
	return &item{value: value, label: nodename.ItemLabel(labelText(value))}
}
