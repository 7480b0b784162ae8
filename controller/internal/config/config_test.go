package config

import (
	"reflect"
	"slices"
	"strings"
	"testing"
)

func TestBothLayoutsReadAlike(t *testing.T) {
	want := &Config{
		Images:     map[string]Image{"tool:1": {Entrypoint: []string{"/tool"}, Cmd: []string{"run"}}},
		NodeEvents: Events{Enabled: new(false)},
	}
	const images, events = `{"tool:1": {entrypoint: [/tool], cmd: [run]}}`, "{enabled: false, sendAsPod: true}"
	for _, data := range []map[string]string{
		{"images": images, "nodeEvents": events, "sso": "{}", "links": "[]"},
		{"config": "images: " + images + "\nnodeEvents: " + events + "\nsso: {}\nlinks: []"},
	} {
		got, ignored, err := Parse(data)
		if err != nil || !reflect.DeepEqual(got, want) || !slices.Equal(ignored, []string{"links", "sso"}) {
			t.Errorf("Parse(%v) = %+v, %v, %v", data, got, ignored, err)
		}
	}
}

func TestEmptyMapGivesTheDefaults(t *testing.T) {
	for _, data := range []map[string]string{nil, {"config": ""}, {"images": ""}} {
		if got, _, err := Parse(data); err != nil || !reflect.DeepEqual(got, &Config{}) {
			t.Errorf("Parse(%v) = %+v, %v", data, got, err)
		}
	}
}

func TestFaultsNameTheirKey(t *testing.T) {
	for want, data := range map[string]map[string]string{
		`key "images"`:     {"images": "[a]"},
		`key "nodeEvents"`: {"config": "nodeEvents: {enabled: perhaps}"},
		`key "config"`:     {"config": "a: ["},
		"no other key":     {"config": "", "images": ""},
	} {
		if _, _, err := Parse(data); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Parse(%v): got %v, want %s", data, err, want)
		}
	}
}
