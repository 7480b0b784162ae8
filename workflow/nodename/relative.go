package nodename

import (
	"cmp"
	"regexp"
	"strconv"
	"strings"
)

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
