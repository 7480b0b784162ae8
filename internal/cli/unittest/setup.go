package unittest

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/internal/base/lazymap"
	"github.com/tiphys-io/tiphys/internal/cli/manifestfile"
	"github.com/tiphys-io/tiphys/internal/cli/unittest/world"
	"github.com/tiphys-io/tiphys/workflow"
)

// epoch is when a case starts unless it says otherwise.
var epoch = time.Date(2030, time.January, 1, 0, 0, 0, 0, time.UTC)

// setUp lays a case's givens over its suite's.
func (s *subject) setUp(shared *givens, c *testCase) *world.Setup {
	start := cmp.Or(c.at, shared.at, epoch)
	wf := s.document.NewWorkflow(start)
	wf.Name = cmp.Or(wf.Name, wf.GenerateName+"test")
	wf.Namespace = cmp.Or(wf.Namespace, metav1.NamespaceDefault)
	wf.Spec.Entrypoint = cmp.Or(c.entrypoint.text, shared.entrypoint.text, wf.Spec.Entrypoint)
	shared.addArguments(&wf.Spec.Arguments)
	c.addArguments(&wf.Spec.Arguments)
	packages := map[string]string{}
	maps.Copy(packages, shared.packages)
	maps.Copy(packages, c.packages)
	return &world.Setup{
		Place: c.Place, Workflow: wf, Start: start, Config: s.config, Defaults: s.set.Defaults, Template: s.template,
		Packages: packages, Own: c.Set, Shared: shared.Set, Actions: c.actions,
		ConfigMap: func(namespace, name string) *corev1.ConfigMap {
			if namespace == wf.Namespace {
				namespace = s.document.Namespace // which goes with any, if it is ""
			}
			return withKeys(s.set.ConfigMap(s.document, namespace, name).ConfigMap(), name, shared.configMaps[name], c.configMaps[name])
		},
	}
}

// addArguments replaces whole entries, as -p does.
func (g *givens) addArguments(to *workflow.Arguments) {
	for _, p := range g.parameters {
		given := workflow.Parameter{Name: p.name, Value: new(workflow.Text(p.text))}
		if old := workflow.FindParameter(to.Parameters, p.name); old != nil {
			*old = given
		} else {
			to.Parameters = append(to.Parameters, given)
		}
	}
	for _, a := range g.artifacts {
		given := workflow.Artifact{Name: a.name, ArtifactLocation: workflow.ArtifactLocation{Raw: &workflow.RawArtifact{Data: a.text}}}
		to.Artifacts = append(slices.DeleteFunc(to.Artifacts, func(old workflow.Artifact) bool { return old.Name == a.name }), given)
	}
}

// withKeys adds keys to a ConfigMap, and makes one if that is nil.
func withKeys(configMap *corev1.ConfigMap, name string, layers ...map[string]string) *corev1.ConfigMap {
	for _, keys := range layers {
		if keys != nil && configMap == nil {
			labels := map[string]string{workflow.LabelConfigMapType: workflow.ConfigMapOfParameters}
			configMap = &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}}
		}
		for key, value := range keys {
			lazymap.Set(&configMap.Data, key, value)
		}
	}
	return configMap
}

// flagAdvice is the validator's, for a flag that a test does not have.
var flagAdvice = regexp.MustCompile(`pass -p (\S+)=VALUE`)

// explainInvalid places the faults for which the engine has refused a workflow.
func (s *subject) explainInvalid(setup *world.Setup, message string) manifestfile.Problems {
	problems := s.set.CheckRun(s.document, setup.Workflow)
	if problems == nil {
		return manifestfile.Problems{setup.Problem("%s", message)}
	}
	for i := range problems {
		problems[i].User = ""
		problems[i].Message = flagAdvice.ReplaceAllString(problems[i].Message, "give the case parameters: {$1: VALUE}")
	}
	return problems
}
