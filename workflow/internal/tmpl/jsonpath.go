package tmpl

import (
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/theory/jsonpath"
	"github.com/theory/jsonpath/spec"
)

const quotedPattern = `'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"`

var (
	quoted = regexp.MustCompile(quotedPattern)
	// shorthand finds ".a-b" and ".[", which RFC 9535 lacks. It matches literals to skip them.
	shorthand = regexp.MustCompile(quotedPattern + `|\.\.?[\pL\pN_]+-[-\pL\pN_]*|\.\.?\[`)
	// fromEnd finds "(@.length-1)", which is -1 in RFC 9535. It too matches literals to skip them.
	fromEnd = regexp.MustCompile(quotedPattern + `|([\[,:]\s*)\(\s*@\.length\s*-\s*(\d+)\s*\)`)
	// rootSearch finds a query from the root that goes on past its single names and indexes.
	rootSearch = regexp.MustCompile(`\$(?:\s*\.[\pL\pN_]+|\s*\[[^\[\]*:?,]*\])*\s*([.\[]?)`)
	regexpCall = regexp.MustCompile(`\b(?:match|search)\s*\(`)
)

// jsonPath is jsonpath(json, path). A path of single names and indexes gives that value,
// and any other path a list.
func jsonPath(m *meter, args []any) (any, error) {
	text, isText := arguments(args).at(0).(string)
	source, isPath := arguments(args).at(1).(string)
	if len(args) != 2 || !isText || !isPath {
		return nil, errors.New("want two strings: JSON and a path")
	}
	if len(source) > maxPatternLength {
		return nil, fmt.Errorf("the path is longer than the limit of %d KiB", maxPatternLength>>10)
	}
	if err := m.charge(float64(64 * len(source))); err != nil {
		return nil, err
	}
	source = standardPath(source)
	path, err := jsonpath.Parse(source)
	if err != nil {
		return nil, fmt.Errorf("path %s: %w", excerpt(source), err)
	}
	document, err := decodeJSON(text)
	if err != nil {
		return nil, err
	}
	if path.Query().Singular() != nil {
		return selectOne(path, document)
	}
	if err := paySearch(m, source, document); err != nil {
		return nil, err
	}
	return selectAll(path, document), nil
}

func standardPath(source string) string {
	source = fromEnd.ReplaceAllStringFunc(source, func(match string) string {
		if parts := fromEnd.FindStringSubmatch(match); parts[2] != "" {
			return parts[1] + "-" + parts[2]
		}
		return match
	})
	return shorthand.ReplaceAllStringFunc(source, func(match string) string {
		if match[0] != '.' {
			return match
		}
		name := strings.TrimLeft(match, ".")
		if name != "[" {
			name = "['" + name + "']"
		}
		if strings.HasPrefix(match, "..") {
			return ".." + name
		}
		return name
	})
}

func selectOne(path *jsonpath.Path, document any) (any, error) {
	value := document
	for _, segment := range path.Query().Segments() {
		if found := segment.Select(value, document); len(found) == 1 {
			value = found[0]
		} else if segment.Selectors()[0] == spec.Name("length") && hasLength(value) {
			value = reflect.ValueOf(value).Len()
		} else {
			return nil, fmt.Errorf("the JSON has nothing at %s", excerpt(path.String()))
		}
	}
	return value, nil
}

func hasLength(value any) bool {
	switch value.(type) {
	case []any, map[string]any, string:
		return true
	}
	return false
}

// selectAll visits the members of an object in the order of their names, where the library
// would follow Go's random map order.
func selectAll(path *jsonpath.Path, document any) []any {
	values := []any{document}
	for _, segment := range path.Query().Segments() {
		byName := !slices.ContainsFunc(segment.Selectors(), func(s spec.Selector) bool {
			_, ok := s.(spec.Name)
			return !ok
		})
		next := []any{}
		for _, value := range values {
			if _, isObject := value.(map[string]any); !segment.IsDescendant() && (byName || !isObject) {
				next = append(next, segment.Select(value, document)...)
				continue
			}
			found := jsonpath.LocatedNodeList(segment.SelectLocated(value, document, nil))
			found.Sort()
			next = slices.AppendSeq(next, found.Nodes())
		}
		values = next
	}
	return values
}

// paySearch bounds a search from the text of its path, since the library cannot be stopped.
// Each list of selectors, each ".." and each search from the root multiplies the visits.
func paySearch(m *meter, source string, document any) error {
	source = quoted.ReplaceAllString(source, "''")
	if regexpCall.MatchString(source) {
		return errors.New("match() and search() are not available in a path; use filter() with the matches operator")
	}
	nodes, depth := shape(document)
	work := nodes * float64(2*elementWeight+len(source))
	for _, root := range rootSearch.FindAllStringSubmatch(source[1:], -1) {
		if root[1] != "" {
			work *= nodes
		}
	}
	for range strings.Count(source, "..") {
		work *= depth
	}
	var selectors []float64 // of each open bracket
	for _, c := range source {
		switch last := len(selectors) - 1; {
		case c == '[':
			selectors = append(selectors, 1)
		case c == ',' && last >= 0:
			selectors[last]++
		case c == ']' && last >= 0:
			work *= selectors[last]
			selectors = selectors[:last]
		}
	}
	if depth > maxValueDepth {
		return errDepth
	}
	return m.charge(work)
}

func shape(v any) (nodes, depth float64) {
	add := func(member any) {
		n, d := shape(member)
		nodes, depth = nodes+n, max(depth, d)
	}
	switch v := v.(type) {
	case []any:
		for _, member := range v {
			add(member)
		}
	case map[string]any:
		for _, member := range v {
			add(member)
		}
	}
	return nodes + 1, depth + 1
}
