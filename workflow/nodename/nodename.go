// Package nodename builds and reads the names of a workflow's nodes. Argo's clients compute
// the same names, and a node's ID is a hash of its name, so the grammar cannot change:
//
//	wf                    the entrypoint, named after the workflow
//	NODE[2]               a group of a Steps node
//	NODE.build            a step of a group, a task of a DAG, or a container of a set
//	NODE(3:label)         an item of a loop
//	NODE(1)               an attempt of a Retry node
//	NODE.hooks.notify     a hook
//	NODE.onExit           an exit handler
//	wf.onDelete:1         a try at the cleanup; no step's name can hold the colon
package nodename

import (
	"cmp"
	"iter"
	"regexp"
	"strconv"
	"strings"
)

const (
	// separators are the bytes that can follow a node's name in the name of one inside it.
	separators   = ".[("
	hookInfix    = ".hooks."
	exitSuffix   = ".onExit"
	cleanupInfix = ".onDelete:"
)

// Group names the group at an index of a Steps node.
func Group(steps string, index int) string { return steps + "[" + strconv.Itoa(index) + "]" }

// Member names a step, a task or a container inside its group, DAG or pod.
func Member(parent, name string) string { return parent + "." + name }

// Item names an item of a loop. The label must have been through ItemLabel.
func Item(loop string, index int, label string) string {
	return loop + "(" + strconv.Itoa(index) + ":" + label + ")"
}

var withoutParentheses = strings.NewReplacer("(", "", ")", "")

// ItemLabel removes the parentheses from an item's text, which would read as an attempt's number.
func ItemLabel(text string) string { return withoutParentheses.Replace(text) }

// ItemIndex returns the index of the loop's item that a name belongs to.
func ItemIndex(loop, name string) (index int, ok bool) {
	if len(name) <= len(loop) || name[len(loop)] != '(' || !strings.HasPrefix(name, loop) {
		return 0, false
	}
	digits, _, _ := strings.Cut(name[len(loop)+1:], ":")
	index, err := strconv.Atoi(digits)
	return index, err == nil && index >= 0
}

// Attempt names an attempt of a Retry node. The first is 0.
func Attempt(retry string, number int) string { return retry + "(" + strconv.Itoa(number) + ")" }

// AttemptNumber returns the number that Attempt has put in a name.
func AttemptNumber(retry, name string) (number int, ok bool) {
	number, err := strconv.Atoi(strings.Trim(strings.TrimPrefix(name, retry), "()"))
	return number, err == nil && number >= 0 && Attempt(retry, number) == name
}

// RetryOf is the inverse of Attempt.
func RetryOf(attempt string) string { return attempt[:max(strings.LastIndexByte(attempt, '('), 0)] }

// Hook names a node's hook, other than its exit handler.
func Hook(node, hook string) string { return node + hookInfix + hook }

// InHookOf reports whether a name is that of one of a node's lifecycle hooks, or of a node inside one.
func InHookOf(node, name string) bool { return strings.HasPrefix(name, node+hookInfix) }

// Exit names a node's exit handler.
func Exit(node string) string { return node + exitSuffix }

// InExitHandler reports whether a name is that of any exit handler, or of a node inside one.
func InExitHandler(name string) bool { return strings.Contains(name, exitSuffix) }

// Cleanup names a try at a workflow's cleanup. The first is 1.
func Cleanup(workflow string, try int) string { return workflow + cleanupInfix + strconv.Itoa(try) }

// CleanupTry returns the number of the try at the cleanup that a name belongs to.
func CleanupTry(workflow, name string) (try int, ok bool) {
	digits, ok := strings.CutPrefix(strings.TrimPrefix(name, workflow), cleanupInfix)
	if !ok {
		return 0, false
	}
	if end := strings.IndexAny(digits, separators); end >= 0 {
		digits = digits[:end]
	}
	try, _ = strconv.Atoi(digits)
	return try, true
}

// InCleanup reports whether a name belongs to the workflow's cleanup.
func InCleanup(workflow, name string) bool {
	_, ok := CleanupTry(workflow, name)
	return ok
}

// Inside reports whether a node is inside another. A node's own hooks watch it from outside.
func Inside(name, outer string) bool {
	rest, ok := strings.CutPrefix(name, outer)
	return ok && rest != "" && strings.IndexByte(separators, rest[0]) >= 0 && !strings.HasPrefix(rest, hookInfix)
}

// maxEnclosing bounds the search in a name that holds a huge loop item.
const maxEnclosing = 16 << 10

// Enclosing yields the names that the nodes around a node may have, outermost first.
// Not each is a node's, since a workflow's name and an item's label may hold dots.
func Enclosing(name string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for i := range min(len(name), maxEnclosing) {
			if strings.IndexByte(separators, name[i]) >= 0 && !yield(name[:i]) {
				return
			}
		}
	}
}

// Part is what the last segment of a name makes of its node.
type Part int

// A name has one of these. Each but the first is named after the function that adds it, and an exit handler is a hook.
const (
	EntrypointPart Part = iota
	GroupPart
	MemberPart
	ItemPart
	AttemptPart
	HookPart
)

// Split takes the last segment off the name of one of a workflow's nodes.
func Split(workflow, name string) (rest string, last Part) {
	if len(name) <= len(workflow) {
		return "", EntrypointPart
	}
	before := func(separator byte) string { return name[:max(strings.LastIndexByte(name, separator), len(workflow))] }
	switch name[len(name)-1] {
	case ']':
		return before('['), GroupPart
	case ')':
		if rest = before('('); strings.Contains(name[len(rest):], ":") {
			return rest, ItemPart
		}
		return rest, AttemptPart
	}
	rest = before('.')
	if watched, ok := strings.CutSuffix(rest+".", hookInfix); ok && len(watched) >= len(workflow) {
		return watched, HookPart
	}
	if name[len(rest):] == exitSuffix {
		return rest, HookPart
	}
	return rest, MemberPart
}

// Short returns a name without that of the Steps or DAG node around it, and without its group.
func Short(name, outer string) string {
	name = strings.TrimPrefix(name, outer)
	if _, member, found := strings.Cut(name, "."); found {
		return member
	}
	return name
}

// What pictures and people call an exit handler and the cleanup.
var (
	ExitLabel    = strings.Trim(exitSuffix, separators)
	CleanupLabel = strings.Trim(cleanupInfix, separators+":")
)

// MemberOf is the inverse of Member. It also returns what follows a node's name in that of its hook.
// A name that does not belong to the parent is returned whole.
func MemberOf(parent, name string) (member string, ok bool) {
	return strings.CutPrefix(name, parent+".")
}

// Under reports whether a name is that of a node inside another, or of one of its hooks.
func Under(name, outer string) bool { return len(name) > len(outer) && strings.HasPrefix(name, outer) }

// InExitOf reports whether a name is that of a node's exit handler, or of a node inside it.
func InExitOf(node, name string) bool { return strings.HasPrefix(name, Exit(node)) }

// Repeats reports whether a name belongs to an item or an attempt of a node.
func Repeats(node, name string) bool { return strings.HasPrefix(name, node+"(") }

// Repeated returns the outermost loop or Retry node below outer that a name belongs to, or else the name itself.
func Repeated(outer, name string) (repeated string, ok bool) {
	_, rest, ok := strings.Cut(strings.TrimPrefix(name, outer), "(")
	if !ok {
		return name, false
	}
	return name[:len(name)-len(rest)-1], true
}

var itemIndex = regexp.MustCompile(`\((\d+):`)

// HighestItem returns the highest index among the items that a name is inside, or -1 if it is in no loop.
func HighestItem(name string) int {
	highest := -1
	for _, match := range itemIndex.FindAllStringSubmatch(name, -1) {
		index, _ := strconv.Atoi(match[1])
		highest = max(highest, index)
	}
	return highest
}

// Rename returns the name that a node of one workflow has in a copy of it.
func Rename(name, from, to string) string { return to + strings.TrimPrefix(name, from) }

// Compare orders names so that "a(9)" comes before "a(10)".
func Compare(a, b string) int {
	common := 0
	for common < min(len(a), len(b)) && a[common] == b[common] {
		common++
	}
	digits := func(s string) int { return len(s) - len(strings.TrimLeft(s, "0123456789")) }
	return cmp.Or(cmp.Compare(digits(a[common:]), digits(b[common:])), cmp.Compare(a, b))
}
