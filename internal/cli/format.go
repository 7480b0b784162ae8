package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/client-go/util/jsonpath"
	kjson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"

	"github.com/tiphys-io/tiphys/internal/cli/client"
	"github.com/tiphys-io/tiphys/internal/cli/display"
)

// format is the value of --output. It is empty for the human-readable form.
type format string

const jsonPathPrefix = "jsonpath="

func (f *format) addFlag(cmd *cobra.Command) {
	cmd.Flags().VarP(f, "output", "o", "json or yaml, as stored, name, or jsonpath=TEMPLATE")
	completeValues(cmd, "output", "json", "yaml", "name")
}

// addWideFlag is addFlag for a command that also has -o wide.
func (f *format) addWideFlag(cmd *cobra.Command) {
	cmd.Flags().VarP(wideFormat{f}, "output", "o", "json or yaml, as stored, name, wide, or jsonpath=TEMPLATE")
	completeValues(cmd, "output", "json", "yaml", "name", "wide")
}

type wideFormat struct{ *format }

func (f wideFormat) Set(value string) error {
	if value == "wide" {
		*f.format = "wide"
		return nil
	}
	return f.set(value, "wide, ")
}

func (f *format) isHumanReadable() bool { return *f == "" || *f == "wide" }

func (f *format) String() string { return string(*f) }
func (f *format) Type() string   { return "format" }

func (f *format) Set(value string) error { return f.set(value, "") }

// set is given the other formats that the command takes, for its error.
func (f *format) set(value, others string) error {
	if template, ok := strings.CutPrefix(value, jsonPathPrefix); ok {
		if err := jsonpath.New("").Parse(template); err != nil {
			return err
		}
	} else if !slices.Contains([]string{"json", "yaml", "name"}, value) {
		return fmt.Errorf("want json, yaml, name, %sor %sTEMPLATE", others, jsonPathPrefix)
	}
	*f = format(value)
	return nil
}

// export prints workflows for programs. Like kubectl, it wraps all but a single name in a List.
func export(b *batch, names []string, f format) {
	if f == "name" {
		b.each(names, func(stored *client.Stored) { b.print(display.Clean(namePrefix + stored.Summary.Name)) })
		return
	}
	var items [][]byte
	b.each(names, func(stored *client.Stored) { items = append(items, stored.JSON) })
	if len(items) > 0 || !b.failed && len(names) != 1 {
		printObjects(b, items, len(names) != 1, f)
	}
}

func printObjects(b *batch, items [][]byte, list bool, f format) {
	document := bytes.Join(items, []byte(","))
	if list {
		document = fmt.Appendf(nil, `{"apiVersion": "v1", "kind": "List", "items": [%s]}`, document)
	}
	if text, err := f.render(document); b.check(err) {
		b.print(string(bytes.TrimSuffix(text, []byte("\n"))))
	}
}

// unescaped matches the controls that JSON need not escape, but that a terminal obeys.
var unescaped = regexp.MustCompile(`[\x{7f}-\x{9f}\x{61c}\x{200e}\x{200f}\x{202a}-\x{202e}\x{2066}-\x{2069}]`)

func (f *format) render(document []byte) ([]byte, error) {
	if template, ok := strings.CutPrefix(string(*f), jsonPathPrefix); ok {
		return extract(document, template)
	}
	document = unescaped.ReplaceAllFunc(document, func(control []byte) []byte {
		return fmt.Appendf(nil, `\u%04x`, bytes.Runes(control)[0])
	})
	if *f == "yaml" {
		return yaml.JSONToYAML(document)
	}
	var indented bytes.Buffer
	err := json.Indent(&indented, document, "", "  ")
	return indented.Bytes(), err
}

// extract fills a JSONPath template as kubectl does: a missing field is empty.
func extract(document []byte, template string) ([]byte, error) {
	var value any
	var text strings.Builder
	path := jsonpath.New("").AllowMissingKeys(true)
	if err := errors.Join(path.Parse(template), kjson.UnmarshalCaseSensitivePreserveInts(document, &value)); err != nil {
		return nil, err
	}
	if err := path.Execute(&text, value); err != nil {
		return nil, fmt.Errorf("--output %s%s: %w", jsonPathPrefix, template, err)
	}
	return []byte(display.CleanLines(text.String())), nil
}
