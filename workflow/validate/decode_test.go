package validate

import (
	"slices"
	"testing"
)

func TestDecodeSpecKeepsBareValuesAsText(t *testing.T) {
	spec, problems, unknown := DecodeSpec([]byte(`{"arguments":{"parameters":[{"name":"a","value":9007199254740993},{"name":"b","value":true}]}}`))
	if problems != nil || unknown != nil {
		t.Fatal(problems, unknown)
	}
	if p := spec.Arguments.Parameters; *p[0].Value != "9007199254740993" || *p[1].Value != "true" {
		t.Errorf("got %q and %q", *p[0].Value, *p[1].Value)
	}
}

func TestDecodeSpecListsUnknownFieldsAndDecodesTheRest(t *testing.T) {
	spec, problems, unknown := DecodeSpec([]byte(`{"entryPoint":"x","templates":[{"name":"a"},{"dag":{"tasks":[{"tempalte":"a"}]}}]}`))
	want := Problems{
		{Field: "spec.entryPoint", Message: `unknown field "entryPoint"; did you mean "entrypoint"?`},
		{Field: "spec.templates[1].dag.tasks[0].tempalte", Message: `unknown field "tempalte"; did you mean "template"?`},
	}
	if problems != nil || !slices.Equal(unknown, want) || spec.Entrypoint != "" || len(spec.Templates) != 2 {
		t.Errorf("got %+v, %v, %v", spec, problems, unknown)
	}
}

func TestDecodeSpecPlacesEveryWrongType(t *testing.T) {
	_, problems, _ := DecodeSpec([]byte(`{"parallelism":"2","templates":[{"steps":[{"name":"a"}]},
		{"container":{"args":["x",1],"resources":{"limits":{"cpu":"lots"}}}}]}`))
	want := Problems{
		{Field: "spec.parallelism", Message: `want an integer, not the string "2"`},
		{Field: "spec.templates[0].steps[0]", Message: `want a list, not a map; steps is a list of groups, so start each group with "- -"`},
		{Field: "spec.templates[1].container.args[1]", Message: "want a string, not 1; put it in quotes"},
		{Field: "spec.templates[1].container.resources.limits.cpu", Message: `want a quantity such as 500m or 2Gi, not the string "lots"`},
	}
	if !slices.Equal(problems, want) {
		t.Errorf("got %q", []Problem(problems))
	}
}

func TestDecodeSpecRefusesWhatIsNotAnObject(t *testing.T) {
	for _, raw := range []string{`[]`, `"x"`, `{`, `{} x`} {
		if _, problems, _ := DecodeSpec([]byte(raw)); len(problems) != 1 || problems[0].Field != "spec" {
			t.Errorf("%s: got %v", raw, problems)
		}
	}
}
