package controller

import (
	"bytes"
	"os"
	"testing"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/admission/plugin/cel"
	"k8s.io/apiserver/pkg/admission/plugin/policy/validating"
	celconfig "k8s.io/apiserver/pkg/apis/cel"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/cel/environment"
	"sigs.k8s.io/yaml"

	"github.com/tiphys-io/tiphys/workflow"
)

// The embedded API server has no admission policies, so this uses the evaluator that a real one does.
func TestGuardStatusPolicyLeavesPhaseAndLocksToTheController(t *testing.T) {
	w := &world{T: t}
	manifest, err := os.ReadFile("../manifests/components/guard-status/policy.yaml")
	w.must(err)
	var policy admissionregistrationv1.ValidatingAdmissionPolicy
	w.must(yaml.UnmarshalStrict(bytes.Split(manifest, []byte("\n---\n"))[0], &policy))
	expressions := []cel.ExpressionAccessor{&validating.ValidationCondition{Expression: policy.Spec.MatchConditions[0].Expression}}
	for _, validation := range policy.Spec.Validations {
		expressions = append(expressions, &validating.ValidationCondition{Expression: validation.Expression})
	}
	evaluator := cel.NewConditionCompiler(environment.MustBaseEnvSet(version.MajorMinor(1, 29))).
		CompileCondition(expressions, cel.OptionalVariableDeclarations{}, environment.NewExpressions)
	parse := func(text string) runtime.Object {
		if text == "" {
			return nil
		}
		object := &unstructured.Unstructured{}
		w.must(yaml.Unmarshal([]byte(text), &object.Object))
		return object
	}

	const (
		controller = "system:serviceaccount:tiphys:tiphys-controller"
		running    = "status: {phase: Running}"
		holding    = "status: {phase: Running, synchronization: {mutex: {holding: [{mutex: ns/Mutex/m, holder: ns/wf}]}}}"
	)
	for name, test := range map[string]struct {
		who, before, after string
		allowed            bool
	}{
		"submit":            {"author", "", "spec: {}", true},
		"memoized resubmit": {"author", "", "status: {nodes: {a: {phase: Pending}}}", true},
		"suspend":           {"author", holding, holding + "\nspec: {suspend: true}", true},
		"retry":             {"author", "status: {phase: Failed}", "status: {nodes: {}}", true},
		"start":             {controller, "spec: {}", holding, true},
		"submit as running": {"author", "", running, false},
		"submit as holder":  {"author", "", "status: {synchronization: {mutex: {}}}", false},
		"jump the queue":    {"author", "status: {phase: Pending}", running, false},
		"start oneself":     {"author", "spec: {}", running, false},
		"take a lock":       {"author", running, holding, false},
	} {
		kind, resource, operation := workflow.GroupVersion.WithKind(workflow.Kind), workflow.GroupVersion.WithResource(workflow.Resource), admission.Update
		if test.before == "" {
			operation = admission.Create
		}
		before, after := parse(test.before), parse(test.after)
		attributes := admission.NewAttributesRecord(after, before, kind, "ns", "wf", resource, "", operation, nil, false, &user.DefaultInfo{Name: test.who})
		results, _, err := evaluator.ForInput(t.Context(), &admission.VersionedAttributes{
			Attributes: attributes, VersionedKind: kind, VersionedObject: admission.NewLazyObject(after), VersionedOldObject: admission.NewLazyObject(before),
		}, cel.CreateAdmissionRequest(attributes, metav1.GroupVersionResource(resource), metav1.GroupVersionKind(kind)),
			cel.OptionalVariableBindings{}, nil, celconfig.RuntimeCELCostBudget)
		w.must(err)
		holds := make([]bool, len(results))
		for i, result := range results {
			w.must(result.Error)
			holds[i] = result.EvalResult.Value() == true
		}
		if allowed := !holds[0] || holds[1] && holds[2]; allowed != test.allowed {
			t.Errorf("%s: the expressions give %v", name, holds)
		}
	}
}
