package apistep

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/itchyny/gojq"
	"k8s.io/client-go/util/jsonpath"
	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
	"github.com/tiphys-io/tiphys/workflow"
)

var errTooLong = fmt.Errorf("it is larger than the limit of %d MiB", execapi.MaxValue>>20)

// An extractor takes one output parameter from an object.
type extractor struct {
	name string
	// fallback is the value when there is no object.
	fallback string
	query    query
}

type query func(context.Context, *object) (string, error)

func compileOutputs(parameters []workflow.Parameter) ([]extractor, error) {
	var extractors []extractor
	for _, p := range parameters {
		from := p.ValueFrom
		if from == nil || from.JSONPath == "" && from.JQFilter == "" {
			continue
		}
		field, text, compile := "jsonPath", from.JSONPath, compileJSONPath
		if text == "" {
			field, text, compile = "jqFilter", from.JQFilter, compileJQ
		}
		query, err := compile(text)
		if err != nil {
			return nil, fmt.Errorf("output parameter %s: %s %q: %w", p.Name, field, text, err)
		}
		extractors = append(extractors, extractor{p.Name, string(ptr.Deref(from.Default, "")), query})
	}
	return extractors, nil
}

func compileJSONPath(text string) (query, error) {
	path := jsonpath.New("").AllowMissingKeys(true)
	return func(_ context.Context, obj *object) (string, error) {
		var out strings.Builder
		err := path.Execute(&out, obj.Object)
		return out.String(), err
	}, path.Parse(text)
}

// compileJQ returns a query that prints as "jq --raw-output --compact-output" does.
func compileJQ(text string) (query, error) {
	parsed, err := gojq.Parse(text)
	if err != nil {
		return nil, err
	}
	code, err := gojq.Compile(parsed)
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context, obj *object) (string, error) { return runJQ(ctx, code, obj) }, nil
}

func runJQ(ctx context.Context, code *gojq.Code, obj *object) (string, error) {
	// An object's integers are int64, which gojq does not take.
	data, err := obj.MarshalJSON()
	if err != nil {
		return "", err
	}
	var input any
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	if err := decoder.Decode(&input); err != nil {
		return "", err
	}
	var out bytes.Buffer
	for values := code.RunWithContext(ctx, input); out.Len() <= execapi.MaxValue+len("\n"); out.WriteByte('\n') {
		value, more := values.Next()
		if !more {
			return strings.TrimSpace(out.String()), nil
		}
		switch value := value.(type) {
		case error:
			return "", value
		case string:
			out.WriteString(value)
		default:
			encoded, err := gojq.Marshal(value)
			if err != nil {
				return "", err
			}
			out.Write(encoded)
		}
	}
	return "", errTooLong
}

func (s *session) extract(ctx context.Context, targets []*target) (*execapi.Report, error) {
	outputs := &execapi.Report{Parameters: map[string]string{}}
	subject := s.subject(targets)
	room := execapi.MaxTotal
	for _, e := range s.extractors {
		value := e.fallback
		var err error
		if subject != nil {
			value, err = e.query(ctx, subject)
		}
		if err != nil && !errors.Is(err, errTooLong) && slices.ContainsFunc(targets, isSecret) {
			err = errors.New("its query failed; the reason is withheld, since it may quote a Secret")
		}
		if err == nil && len(value) > execapi.MaxValue {
			err = errTooLong
		}
		room -= len(value)
		if err == nil && room < 0 {
			err = fmt.Errorf("it takes the step's outputs past the limit of %d MiB in all", execapi.MaxTotal>>20)
		}
		if err != nil {
			return nil, fmt.Errorf("output parameter %s: %w", e.name, err)
		}
		outputs.Parameters[e.name] = value
	}
	return outputs, nil
}

func isSecret(t *target) bool { return t.kind.Group == "" && t.kind.Kind == "Secret" }

// subject is what kubectl would print: one object, or a List of several or of those that were searched for.
func (s *session) subject(targets []*target) *object {
	searched := len(s.flags.Objects) > 0 && s.flags.Objects[0].Name == ""
	items := make([]any, len(targets))
	for i, t := range targets {
		t.live.SetManagedFields(nil)
		items[i] = t.live.Object
	}
	switch {
	case len(targets) == 0 && (!searched || s.flags.IgnoreNotFound):
		return nil
	case len(targets) == 1 && !searched:
		return targets[0].live
	}
	return &object{Object: map[string]any{"apiVersion": "v1", "kind": "List", "items": items}}
}
