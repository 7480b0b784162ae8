package apistep_test

import (
	"context"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/tiphys-io/tiphys/internal/localcluster/controlplane"
	"github.com/tiphys-io/tiphys/internal/runtime/apistep"
	"github.com/tiphys-io/tiphys/internal/testing/clustertest"
	"github.com/tiphys-io/tiphys/workflow"
)

const patience = time.Minute

var plane *controlplane.ControlPlane

func TestMain(m *testing.M) {
	os.Exit(clustertest.Main(m, controlplane.Options{DisableGC: true}, &plane))
}

var owner = metav1.OwnerReference{APIVersion: "argoproj.io/v1alpha1", Kind: "Workflow", Name: "wf", UID: "1234", Controller: new(true)}

// A fixture is a namespace, whose steps run as a service account.
type fixture struct {
	*testing.T
	namespace  string
	account    *rest.Config
	configMaps corev1client.ConfigMapInterface

	mu  sync.Mutex
	log strings.Builder
}

// newFixture grants the verbs over every kind in the namespace, or all verbs if none is named.
func newFixture(t *testing.T, verbs ...string) *fixture {
	t.Parallel()
	f := &fixture{T: t, namespace: clustertest.Namespace(t, plane.Config())}
	f.account = clustertest.Account(t, plane.Config(), f.namespace, "step")
	f.configMaps = kubernetes.NewForConfigOrDie(plane.Config()).CoreV1().ConfigMaps(f.namespace)
	all := []string{"*"}
	if len(verbs) == 0 {
		verbs = all
	}
	clustertest.Grant(t, plane.Config(), f.namespace, "step", rbacv1.PolicyRule{Verbs: verbs, APIGroups: all, Resources: all})
	return f
}

func (f *fixture) Write(p []byte) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.log.Write(p)
}

// try runs a step, whose outputs are given as the YAML of their valueFrom, and returns their values joined by "|".
func (f *fixture) try(step workflow.ResourceAction, outputs ...string) (string, error) {
	r := apistep.Resource{Step: &step, Owner: owner, Log: f}
	for _, from := range outputs {
		p := workflow.Parameter{Name: from}
		if err := yaml.UnmarshalStrict([]byte(from), &p.ValueFrom); err != nil {
			return "", err
		}
		r.Outputs = append(r.Outputs, p)
	}
	ctx, cancel := context.WithTimeout(f.Context(), patience)
	defer cancel()
	report, err := r.Run(ctx, apistep.Cluster{Config: f.account, Namespace: f.namespace})
	if err != nil {
		return "", err
	}
	var values []string
	for _, name := range outputs {
		values = append(values, report.Parameters[name])
	}
	return strings.Join(values, "|"), nil
}

func (f *fixture) run(step workflow.ResourceAction, outputs ...string) string {
	f.Helper()
	values, err := f.try(step, outputs...)
	must(f.T, err)
	return values
}

// startWaiting returns once the step has logged a line that has sign in it.
func (f *fixture) startWaiting(sign string, step workflow.ResourceAction, outputs ...string) (result func() (string, error)) {
	f.Helper()
	var values string
	var err error
	var running sync.WaitGroup
	running.Go(func() { values, err = f.try(step, outputs...) })
	must(f.T, wait.PollUntilContextTimeout(f.Context(), 5*time.Millisecond, patience, true, func(context.Context) (bool, error) {
		f.mu.Lock()
		defer f.mu.Unlock()
		return strings.Contains(f.log.String(), sign), nil
	}))
	return func() (string, error) {
		running.Wait()
		return values, err
	}
}

func (f *fixture) get(name string) *corev1.ConfigMap {
	f.Helper()
	found, err := f.configMaps.Get(f.Context(), name, metav1.GetOptions{})
	must(f.T, err)
	return found
}

func (f *fixture) patch(name, patch string) {
	f.Helper()
	_, err := f.configMaps.Patch(f.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	must(f.T, err)
}

func (f *fixture) names() string {
	f.Helper()
	list, err := f.configMaps.List(f.Context(), metav1.ListOptions{})
	must(f.T, err)
	var names []string
	for _, item := range list.Items {
		names = append(names, item.Name)
	}
	return strings.Join(names, " ")
}

// configMap is one document of a manifest. Its arguments are the insides of YAML flow maps.
func configMap(metadata, data string) string {
	return "---\napiVersion: v1\nkind: ConfigMap\nmetadata: {" + metadata + "}\ndata: {" + data + "}\n"
}

func step(verb, manifest string, flags ...string) workflow.ResourceAction {
	return workflow.ResourceAction{Action: verb, Manifest: manifest, Flags: flags}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s is %#v, want %#v", what, got, want)
	}
}

func failsWith(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("the error is %v, want one with %q", err, want)
	}
}
