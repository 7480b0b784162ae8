package tmpl

import (
	"encoding/json"
	"errors"
	"reflect"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/tiphys-io/tiphys/workflow"
)

func templateWith(text string) *workflow.Template {
	return &workflow.Template{
		Annotations: map[string]string{text: "key", "value": text},
		Inputs:      workflow.Arguments{Parameters: []workflow.Parameter{{Name: "p", Value: new(workflow.Text(text))}}},
		Container: &corev1.Container{
			Args:      []string{"plain", text},
			Resources: corev1.ResourceRequirements{Limits: corev1.ResourceList{"cpu": resource.MustParse("1")}},
		},
		Steps:                 [][]workflow.Step{{{Inline: &workflow.Template{Timeout: workflow.Text(text)}, WithItems: []json.RawMessage{[]byte(`"{{x}}"`)}}}},
		ActiveDeadlineSeconds: new(intstr.FromString(text)),
		PodSettings:           workflow.PodSettings{SchedulerName: text, Affinity: &corev1.Affinity{}},
	}
}

func TestExpandAllCopiesOnWrite(t *testing.T) {
	original := templateWith("{{x}}")
	got, err := ExpandAll(original, scope)
	if err != nil {
		t.Fatal(err)
	}
	if want := templateWith("1"); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v\nwant %+v", got, want)
	}
	if !reflect.DeepEqual(original, templateWith("{{x}}")) {
		t.Error("the original was changed")
	}
	if got.Affinity != original.Affinity {
		t.Error("a part without tags was copied")
	}
	for _, same := range []*workflow.Template{nil, templateWith("{{foo}}")} {
		if got, err := ExpandAll(same, scope); got != same || err != nil {
			t.Errorf("with nothing to expand: %v, %v", got, err)
		}
	}
}

func TestDollarsAreEscapedOnlyWhereTheKubeletHalvesThem(t *testing.T) {
	script := func(escaped, plain string) *workflow.Script {
		return &workflow.Script{Source: plain, Container: corev1.Container{
			Command: []string{escaped}, Args: []string{escaped}, WorkingDir: plain,
			Env: []corev1.EnvVar{{Name: plain, Value: escaped, ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: plain}}}},
		}}
	}
	for _, text := range []string{"$$ {{dollars}}", "$$ {{=dollars}}", "$$ {{='{{dollars}}'}}"} {
		got, err := ExpandAll(script(text, text), scope)
		if want := script("$$ $ $$$$ $$$$$$ $(V)", "$$ $ $$ $$$ $(V)"); !reflect.DeepEqual(got, want) || err != nil {
			t.Errorf("%s: got %+v, %v", text, got, err)
		}
	}
}

func TestExpandAllErrorsNameTheField(t *testing.T) {
	_, err := ExpandAll(&workflow.Template{Script: &workflow.Script{Container: corev1.Container{Args: []string{"", "{{" + skipped + "}}"}}}}, scope)
	wantError(t, "absent", err, "script.args[1]: "+skipped+" has no value")
	if absent := (*AbsentError)(nil); !errors.As(err, &absent) {
		t.Errorf("%v is not an AbsentError", err)
	}
	_, err = ExpandAll(&corev1.Container{Args: slices.Repeat([]string{"{{mib}}"}, 20)}, scope)
	wantError(t, "total size", err, "args[16]: substitution produces more than the limit of 16 MiB")
	_, err = ExpandAll(&workflow.Template{Annotations: map[string]string{"1": "", "{{x}}": ""}}, scope)
	wantError(t, "colliding keys", err, `annotations: two keys both become "1"`)
}

func TestStringsGivesPathsAsInJSON(t *testing.T) {
	var got []string
	Strings(templateWith("{{x}}"), func(path, _ string) { got = append(got, path) })
	want := []string{
		"annotations.value", "annotations.{{x}}", "inputs.parameters[0].value", "container.args[1]",
		"steps[0][0].inline.timeout", "activeDeadlineSeconds", "schedulerName",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q\nwant %q", got, want)
	}
}

func BenchmarkExpandAll(b *testing.B) {
	template := &workflow.Template{Container: &corev1.Container{
		Image: "busybox", Command: []string{"echo"}, Args: []string{"{{inputs.parameters.a}}"},
		Env: []corev1.EnvVar{{Name: "A", Value: "{{x}}"}, {Name: "B", Value: "b"}},
	}}
	b.ReportAllocs()
	for b.Loop() {
		if _, err := ExpandAll(template, scope); err != nil {
			b.Fatal(err)
		}
	}
}
