package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"

	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/internal/client"
)

// format is the value of --output. It is empty for the form that people read.
type format string

func (f *format) addFlag(cmd *cobra.Command) {
	cmd.Flags().VarP(f, "output", "o", "json or yaml, as stored, or name")
}

func (f *format) String() string { return string(*f) }
func (f *format) Type() string   { return "format" }

func (f *format) Set(value string) error {
	if !slices.Contains([]string{"json", "yaml", "name"}, value) {
		return fmt.Errorf("want json, yaml or name, not %q", value)
	}
	*f = format(value)
	return nil
}

// export prints workflows for programs. Like kubectl, it wraps all but a single name in a List.
func (b *batch) export(names []string, f format) {
	if f == "name" {
		b.each(names, func(stored *client.Stored) { b.print(display.Clean(namePrefix + stored.Summary.Name)) })
		return
	}
	var items [][]byte
	b.each(names, func(stored *client.Stored) { items = append(items, stored.JSON) })
	if len(items) == 0 && b.failed {
		return
	}
	document := bytes.Join(items, []byte(","))
	if len(names) != 1 {
		document = fmt.Appendf(nil, `{"apiVersion": "v1", "kind": "List", "items": [%s]}`, document)
	}
	if text, err := f.render(document); b.check(err) {
		b.print(string(bytes.TrimSuffix(text, []byte("\n"))))
	}
}

// unescaped matches the controls that JSON may hold as they are, but a terminal obeys.
var unescaped = regexp.MustCompile(`[\x{7f}-\x{9f}\x{61c}\x{200e}\x{200f}\x{202a}-\x{202e}\x{2066}-\x{2069}]`)

func (f *format) render(document []byte) ([]byte, error) {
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
