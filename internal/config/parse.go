package config

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/tiphys-io/tiphys/internal/base/nearmiss"
)

// Parse reads a config map's data: one YAML value a key, or all of them under
// the key "config". It passes over the waived keys. An error names the key at fault.
func Parse(data map[string]string, waived ...string) (*Config, []Finding, error) {
	values, err := split(data)
	if err != nil {
		return nil, nil, err
	}
	r := &reading{config: &Config{}}
	for _, key := range slices.Sorted(maps.Keys(values)) {
		r.key = key
		r.value = []byte(values[key])
		read, known := keys[key]
		switch {
		case !known:
			r.note("", "not a key of Argo's or of Tiphys's"+nearmiss.Hint(key, maps.Keys(keys)))
		case slices.Contains(waived, key):
			r.note("", "--waive-config-keys names it")
		case !r.empty():
			if err := read(r); err != nil {
				return nil, nil, fmt.Errorf("key %q: %w", key, err)
			}
		}
	}
	return r.config, r.findings, nil
}

func split(data map[string]string) (map[string]string, error) {
	whole, ok := data["config"]
	if !ok {
		return data, nil
	}
	if len(data) > 1 {
		return nil, errors.New(`key "config" holds all the settings, so the map may have no other key`)
	}
	var fields map[string]json.RawMessage
	if err := yaml.UnmarshalStrict([]byte(whole), &fields); err != nil {
		return nil, fmt.Errorf(`key "config": %w`, cause(err))
	}
	values := make(map[string]string, len(fields))
	for key, value := range fields {
		values[key] = string(value)
	}
	return values, nil
}

// reading is a Parse under way, at one of its keys.
type reading struct {
	config   *Config
	findings []Finding
	key      string
	value    []byte
}

func (r *reading) empty() bool {
	converted, err := yaml.YAMLToJSON(r.value)
	return err == nil && (string(converted) == "null" || string(converted) == "{}")
}

// note records a finding about the key, or about one of its fields.
func (r *reading) note(field, reason string) {
	key := r.key
	if field != "" {
		key += "." + field
	}
	r.findings = append(r.findings, Finding{Key: key, Reason: reason})
}

// exactly refuses unknown fields. It is for limits, which a misspelling must not lift.
func exactly[T any](r *reading, into *T) error { return cause(yaml.UnmarshalStrict(r.value, into)) }

// tolerantly makes a finding of an unknown field, which may be one of a later Argo or Kubernetes.
func tolerantly[T any](r *reading, into *T) error {
	if err := yaml.Unmarshal(r.value, into); err != nil {
		return cause(err)
	}
	if err := exactly(r, new(T)); err != nil {
		r.note("", err.Error())
	}
	return nil
}

// cause drops the YAML library's account of its own stages.
func cause(err error) error {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return err
}

// Duration is a Go duration, or whole days, such as "7d".
type Duration time.Duration

func (d *Duration) UnmarshalJSON(data []byte) error {
	var text string
	if err := json.Unmarshal(data, &text); err != nil || text == "" {
		return err
	}
	return d.Set(text)
}

// Set, String and Type make a Duration the value of a flag.
func (d *Duration) Set(text string) error {
	if days, err := strconv.ParseUint(strings.TrimSuffix(text, "d"), 10, 16); err == nil && strings.HasSuffix(text, "d") {
		*d = Duration(time.Duration(days) * day)
		return nil
	}
	parsed, err := time.ParseDuration(text)
	if err != nil || parsed < 0 {
		return fmt.Errorf("%q is not a duration such as 10m or 7d", text)
	}
	*d = Duration(parsed)
	return nil
}

func (d *Duration) String() string {
	length := time.Duration(*d)
	if length > 0 && length%day == 0 {
		return fmt.Sprintf("%dd", length/day)
	}
	return length.String()
}

func (*Duration) Type() string { return "duration" }

const day = 24 * time.Hour
