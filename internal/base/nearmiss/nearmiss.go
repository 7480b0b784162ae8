// Package nearmiss finds the name that a misspelt one was meant to be.
package nearmiss

import (
	"fmt"
	"iter"
	"strings"
)

// maxLength bounds the quadratic comparison. No real name is longer.
const maxLength = 128

// Hint returns `; did you mean "x"?` for the closest candidate, or "" if none is close.
func Hint(name string, candidates iter.Seq[string]) string {
	if closest := Closest(name, candidates); closest != "" {
		return fmt.Sprintf("; did you mean %q?", closest)
	}
	return ""
}

// Closest returns the candidate that is fewest edits from name, ignoring case,
// or "" if none is close. The order of candidates does not matter.
func Closest(name string, candidates iter.Seq[string]) string {
	if len(name) > maxLength {
		return ""
	}
	lower := strings.ToLower(name)
	best, fewest := "", min((len(name)+1)/3, 3)
	for candidate := range candidates {
		if gap := len(candidate) - len(name); candidate == name || max(gap, -gap) > fewest {
			continue
		}
		edits := distance(lower, strings.ToLower(candidate))
		if edits < fewest || edits == fewest && (best == "" || candidate < best) {
			best, fewest = candidate, edits
		}
	}
	return best
}

// distance counts insertions, deletions, substitutions and swaps of neighbours.
func distance(a, b string) int {
	older, previous, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := 1; i <= len(a); i++ {
		older, previous, row = previous, row, older
		row[0] = i
		for j := 1; j <= len(b); j++ {
			substitute := previous[j-1]
			if a[i-1] != b[j-1] {
				substitute++
			}
			row[j] = min(substitute, previous[j]+1, row[j-1]+1)
			if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
				row[j] = min(row[j], older[j-2]+1)
			}
		}
	}
	return row[len(b)]
}
