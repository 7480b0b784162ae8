package cli

import (
	"bytes"
	"cmp"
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
	"github.com/tiphys-io/tiphys/workflow"
)

// format is the value of --output. It is empty for the human-readable form.
type format string

const jsonPathPrefix = "jsonpath="

// addFlag is given the formats that only this command has, such as wide.
func (f *format) addFlag(cmd *cobra.Command, more ...string) {
	names := append([]string{"name"}, more...)
	cmd.Flags().VarP(formatFlag{f, names}, "output", "o",
		"json or yaml, as stored, "+strings.Join(names, ", ")+", or jsonpath=TEMPLATE")
	completeValues(cmd, "output", append([]string{"json", "yaml"}, names...)...)
}

func (f *format) isHumanReadable() bool { return *f == "" || *f == "wide" }

type formatFlag struct {
	value *format
	// names are the formats besides json, yaml and jsonpath.
	names []string
}

func (f formatFlag) String() string { return string(*f.value) }
func (f formatFlag) Type() string   { return "format" }

func (f formatFlag) Set(value string) error {
	*f.value = format(value)
	if template, ok := strings.CutPrefix(value, jsonPathPrefix); ok {
		return jsonpath.New("").Parse(template)
	}
	if value != "json" && value != "yaml" && !slices.Contains(f.names, value) {
		return fmt.Errorf("want json, yaml, %s, or %sTEMPLATE", strings.Join(f.names, ", "), jsonPathPrefix)
	}
	return nil
}

// export prints workflows for programs. Like kubectl, it wraps all but a single name in a List.
func export(b *batch, names []string, f format) {
	if f == "name" {
		b.each(names, func(stored *client.Stored) { b.print(display.Clean(b.kind.prefix + stored.Summary.Name)) })
		return
	}
	var items [][]byte
	b.each(names, func(stored *client.Stored) { items = append(items, b.whole(stored)) })
	if len(items) > 0 || !b.failed && len(names) != 1 {
		printObjects(b, items, len(names) != 1, f)
	}
}

// whole returns a workflow's JSON with its offloaded nodes. If it cannot, it fails the command, and returns what is stored.
func (b *batch) whole(stored *client.Stored) []byte {
	data, err := stored.Whole(b.ctx)
	if !b.check(err) {
		return stored.JSON
	}
	return data
}

// decode makes do with the summary of a workflow that does not fit our types. Offloaded nodes that
// cannot be read fail the command, since what it shows would seem to be whole.
func (b *batch) decode(stored *client.Stored) *workflow.Workflow {
	wf, err := stored.Decode(b.ctx)
	if stored.Offloaded() {
		b.check(err)
	}
	return cmp.Or(wf, stored.Summary)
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
