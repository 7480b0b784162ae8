package nodename

import (
	"regexp"
	"slices"
	"strings"
)

// A Path is a name as people type it: the steps that lead to a node, without their groups.
type Path []Segment

// A Segment is one step on a path.
type Segment struct {
	Step string
	// Repetitions are what follows the step in parentheses: an item, an attempt, or both.
	Repetitions []string
}

// An item's label holds no parentheses, though it may hold dots and brackets.
var pathToken = regexp.MustCompile(`\([^)]*\)|\[\d+\]|[^.(\[]+`)

// ParsePath reads text such as "build.test" or "each(3)".
func ParsePath(text string) Path {
	var path Path
	for _, token := range pathToken.FindAllString(text, -1) {
		switch last := len(path) - 1; {
		case token[0] == '[':
		case token[0] == '(' && last >= 0:
			path[last].Repetitions = append(path[last].Repetitions, token[1:len(token)-1])
		default:
			path = append(path, Segment{Step: token})
		}
	}
	return path
}

// PathOf returns the path of a node. The first segment is the workflow, whose name may hold dots.
func PathOf(workflow, name string) Path {
	path := ParsePath(Rename(name, workflow, "root"))
	path[0].Step = workflow
	return path
}

// Contains reports whether part is a run of the path's segments. It may leave out attempts, items and items' labels.
func (p Path) Contains(part Path) bool {
	for i := 0; len(part) > 0 && i+len(part) <= len(p); i++ {
		if slices.EqualFunc(part, p[i:i+len(part)], abbreviates) {
			return true
		}
	}
	return false
}

func abbreviates(short, full Segment) bool {
	if short.Step != full.Step || len(short.Repetitions) > len(full.Repetitions) {
		return false
	}
	return slices.EqualFunc(short.Repetitions, full.Repetitions[:len(short.Repetitions)], func(short, full string) bool {
		return short == full || strings.HasPrefix(full, short+":")
	})
}

// NamesHook reports whether a path that is not empty starts at one of the workflow's hooks, or ends at an exit handler.
func (p Path) NamesHook() bool {
	return p[0].Step == strings.Trim(hookInfix, separators) || p[len(p)-1].Step == ExitLabel
}

// String keeps the number of each item and attempt, and drops the labels: "each(3).test(1)".
func (p Path) String() string {
	parts := make([]string, len(p))
	for i, segment := range p {
		parts[i] = segment.Step
		for _, repetition := range segment.Repetitions {
			number, _, _ := strings.Cut(repetition, ":")
			parts[i] += "(" + number + ")"
		}
	}
	return strings.Join(parts, ".")
}

// Steps returns the steps alone: "each.test".
func (p Path) Steps() string {
	parts := make([]string, len(p))
	for i, segment := range p {
		parts[i] = segment.Step
	}
	return strings.Join(parts, ".")
}

// maxItemWidth is how much of an item Readable shows.
const maxItemWidth = 24

var itemOrGroup = regexp.MustCompile(`\(\d+:[^)]*\)|\[\d+\]`)

// Readable shortens a node's name for people: "wf[0].build[1].test" becomes "build.test".
func Readable(workflow, name string) string {
	short := itemOrGroup.ReplaceAllStringFunc(strings.TrimPrefix(name, workflow), func(part string) string {
		if part[0] == '[' {
			return ""
		}
		if item := []rune(strings.TrimSuffix(part, ")")); len(item) > maxItemWidth {
			return string(item[:maxItemWidth-1]) + "…)"
		}
		return part
	})
	if member, ok := MemberOf("", short); ok {
		return member
	}
	return workflow + short
}
