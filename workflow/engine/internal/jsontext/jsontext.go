// Package jsontext turns values into the JSON text that variables hold, and back.
package jsontext

import (
	"encoding/json"
	"errors"
	"strings"
)

// Encode renders a value as compact JSON and leaves <, > and & alone. It takes only types that cannot fail to encode.
func Encode[T any](value T) string {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		panic(err)
	}
	return strings.TrimSuffix(text.String(), "\n")
}

// Decode decodes a value of any shape. Numbers keep their digits.
func Decode(text string) (any, error) {
	if !json.Valid([]byte(text)) {
		return nil, errors.New("not valid JSON")
	}
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	var value any
	err := decoder.Decode(&value)
	return value, err
}
