package tmpl

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"
)

// decodeJSON keeps the digits of whole numbers: each is an int, or a json.Number if it is too big.
func decodeJSON(text string) (any, error) {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	var v any
	if err := decoder.Decode(&v); err != nil {
		return nil, fmt.Errorf("%s is not JSON: %w", excerpt(text), err)
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("%s is not JSON: text follows the first value", excerpt(text))
	}
	return withNativeNumbers(v), nil
}

func withNativeNumbers(v any) any {
	switch v := v.(type) {
	case []any:
		for i, member := range v {
			v[i] = withNativeNumbers(member)
		}
	case map[string]any:
		for key, member := range v {
			v[key] = withNativeNumbers(member)
		}
	case json.Number:
		if !strings.ContainsAny(string(v), ".eE") {
			if n, err := strconv.Atoi(string(v)); err == nil {
				return n
			}
		} else if f, err := v.Float64(); err == nil {
			return f
		}
	}
	return v
}

// approximate lets a number that is too big for an int take part in arithmetic.
func approximate(v any) any {
	if n, ok := v.(json.Number); ok {
		f, _ := n.Float64() // out of range is infinity
		return f
	}
	return v
}

// render gives the text that stands for the result of an expression.
func render(v any) (string, error) {
	switch v := v.(type) {
	case string:
		return v, nil
	case int:
		return strconv.Itoa(v), nil
	case bool:
		return strconv.FormatBool(v), nil
	}
	text, err := encodeJSON(v, false)
	if err == nil && strings.HasPrefix(text, `"`) { // a time, for one, is a string in JSON
		err = json.Unmarshal([]byte(text), &text)
	}
	return text, err
}

func encodeJSON(v any, escapeHTML bool) (string, error) {
	var out strings.Builder
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(escapeHTML)
	if err := encoder.Encode(encodable(v)); err != nil {
		return "", err
	}
	return strings.TrimSuffix(out.String(), "\n"), nil
}

// encodable copies v, spelling out the whole numbers that encoding/json would give an
// exponent and converting the maps of groupBy and fromPairs, which it would refuse.
func encodable(v any) any {
	switch v := v.(type) {
	case float64:
		if math.Abs(v) >= 1e21 && !math.IsInf(v, 0) {
			return json.Number(wholeNumber(v))
		}
	case []any:
		out := make([]any, len(v))
		for i, member := range v {
			out[i] = encodable(member)
		}
		return out
	case map[string]any:
		return encodableMap(v)
	case map[any]any:
		return encodableMap(v)
	case map[any][]any:
		return encodableMap(v)
	}
	return v
}

func encodableMap[K comparable, V any](m map[K]V) map[string]any {
	out := make(map[string]any, len(m))
	for key, member := range m {
		out[asString(key)] = encodable(member)
	}
	return out
}

func wholeNumber(f float64) string { return strconv.FormatFloat(f, 'f', -1, 64) }
