package cli

import (
	"fmt"
	"strings"
	"testing"
)

func TestLint(t *testing.T) {
	const valid = `apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {generateName: w-}
spec:
  entrypoint: main
  templates: [{name: main, container: {image: i}}]
`
	const needsValue = valid + "  arguments: {parameters: [{name: who}]}\n"
	const based = "apiVersion: argoproj.io/v1alpha1\nkind: Workflow\nmetadata: {name: w}\nspec: {workflowTemplateRef: {name: t}}\n"
	template := strings.NewReplacer("Workflow", "WorkflowTemplate", "generateName: w-", "name: t").Replace(valid)
	const service = "apiVersion: v1\nkind: Service\n"
	for name, c := range map[string]struct {
		args            []string
		stdin, out, err string
	}{
		"a namespace's defaults": {args: []string{"-"}, stdin: needsValue + namespaceDefaults("team", ""), out: "no problems"},
		"another namespace's defaults": {
			args:  []string{"-"},
			stdin: strings.Replace(needsValue, "w-}", "w-, namespace: a}", 1) + namespaceDefaults("team", "b"),
			out:   "pass -p who=VALUE", err: "1 problem",
		},
		"two of them": {
			args: []string{"-"}, stdin: valid + "---\n" + valid + namespaceDefaults("a", "") + namespaceDefaults("b", ""),
			out: "has 2: a, b", err: "1 problem",
		},
		"invalid defaults": {
			args: []string{"-"}, stdin: valid + strings.Replace(namespaceDefaults("team", ""), "arguments", "argument", 1),
			out: `<stdin>:9: data: the namespace's defaults in ConfigMap "team": spec.argument: unknown field`, err: "1 problem",
		},
		"no name":          {args: []string{"-"}, stdin: strings.Replace(valid, "generateName: w-", "", 1), out: "needs --name or --generate-name\nno problems"},
		"a valid workflow": {args: []string{"-"}, stdin: valid, out: "no problems, 1 valid workflow\n"},
		"every problem is printed": {
			args:  []string{"-"},
			stdin: strings.Replace(valid, "entrypoint: main", "entrypoint: mian\n  paralelism: 1", 1) + "---\n" + valid,
			out: `<stdin>:5: spec.entrypoint: there is no template "mian"; did you mean "main"?` + "\n" +
				`<stdin>:6: spec.paralelism: unknown field "paralelism"; did you mean "parallelism"?` + "\n",
			err: "2 problems, 1 valid workflow",
		},
		"an argument with no value":    {args: []string{"-"}, stdin: needsValue, out: "pass -p who=VALUE", err: "1 problem"},
		"-p gives it one":              {args: []string{"-p", "who=a,b", "-"}, stdin: needsValue, out: "no problems"},
		"-p with no value":             {args: []string{"-p", "who", "-"}, err: "want name=value"},
		"other kinds are skipped":      {args: []string{"-"}, stdin: service + "---\n" + valid, out: "<stdin>:1: note: skipped Service\nno problems"},
		"no workflow at all":           {args: []string{"-"}, stdin: service, err: "no workflow found"},
		"a template":                   {args: []string{"-"}, stdin: template, out: "no problems, 1 valid template\n"},
		"a template that is elsewhere": {args: []string{"-"}, stdin: based, out: `<stdin>:1: note: calls are not followed: there is no WorkflowTemplate "t"`},
		"a template's fault is told once": {
			args: []string{"-"}, stdin: based + "---\n" + strings.Replace(template, "image: i", "args: []", 1),
			out: "<stdin>:11: spec.templates[0].container.image: is required\n", err: "1 problem, 0 valid workflows",
		},
		"a fault behind a condition": {
			args: []string{"-"}, out: "suspend.duration", err: "1 problem",
			stdin: strings.Replace(valid, "container: {image: i}", "steps: [[{name: a, when: a == b, inline: {suspend: {duration: soon}}}]]", 1),
		},
		"a setting with no effect": {
			args: []string{"-"}, stdin: strings.Replace(valid, "name: main,", "name: main, parallelism: 2,", 1),
			out: "<stdin>:6: note: spec.templates[0].parallelism: has no effect on a template that calls no others\nno problems",
		},
		"workflowDefaults apply":      {args: []string{"-"}, stdin: needsValue + defaultsIn("argo-workflow-controller-configmap"), out: "no problems"},
		"but not another map's":       {args: []string{"-"}, stdin: needsValue + defaultsIn("settings"), err: "1 problem"},
		"unless --configmap names it": {args: []string{"--configmap=settings", "-"}, stdin: needsValue + defaultsIn("settings"), out: "no problems"},
		"a bad Secret":                {args: []string{"-"}, stdin: valid + "---\n{apiVersion: v1, kind: Secret, stringData: {a: 1}}", out: "<stdin>:8: stringData", err: "1 problem"},
		"a missing file":              {args: []string{"missing.yaml", "-"}, stdin: valid, out: "missing.yaml: ", err: "1 problem, 1 valid workflow"},
		"no path":                     {args: []string{}, err: "name a file"},
	} {
		t.Run(name, func(t *testing.T) {
			var out strings.Builder
			cmd := newLintCommand()
			cmd.SetArgs(c.args)
			cmd.SetIn(strings.NewReader(c.stdin))
			cmd.SetOut(&out)
			cmd.SetErr(&out)
			err := cmd.Execute()
			if (err == nil) != (c.err == "") || !strings.Contains(fmt.Sprint(err), c.err) || !strings.Contains(out.String(), c.out) {
				t.Errorf("got error %v and output:\n%s", err, &out)
			}
		})
	}
}

// defaultsIn is a further document: a controller's config map whose workflowDefaults give the parameter "who" a value.
func defaultsIn(name string) string {
	return "\n---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: " + name + "}, " +
		"data: {workflowDefaults: 'spec: {arguments: {parameters: [{name: who, value: Argonauts}]}}'}}\n"
}

// namespaceDefaults is defaultsIn for one namespace, which may be "".
func namespaceDefaults(name, namespace string) string {
	return defaultsIn(name + ", namespace: '" + namespace + "', labels: {workflows.argoproj.io/configmap-type: WorkflowDefaults}")
}
