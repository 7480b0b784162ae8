package preflight

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/tiphys-io/tiphys/internal/cli/display"
)

const (
	inPlace = "manifests/overlays/in-place"
	// overlayDir is where the commands write an overlay for one installation.
	overlayDir = "takeover"
)

// Plan is how Tiphys replaces one Deployment of Argo's controller.
type Plan struct {
	Deployment *appsv1.Deployment
	// Namespace is where Tiphys is installed.
	Namespace string
	// Args and Env are added to Tiphys's container.
	Args []string
	Env  []corev1.EnvVar
}

// Commands returns a shell script, to be run in the directory that holds manifests/. Each kubectl in it gets the flags.
func (p *Plan) Commands(kubectlFlags ...string) (string, error) {
	var script strings.Builder
	kubectl := func(args ...string) {
		script.WriteString("kubectl")
		for _, arg := range slices.Concat(kubectlFlags, args) {
			script.WriteString(" " + display.ShellQuote(arg))
		}
		script.WriteString(" &&\n")
	}
	dir := inPlace
	if p.Namespace != defaultNamespace || len(p.Args)+len(p.Env) > 0 {
		overlay, err := p.overlay()
		if err != nil {
			return "", fmt.Errorf("write the overlay: %w", err)
		}
		dir = overlayDir
		fmt.Fprintf(&script, "mkdir -p %s\ncat > %[1]s/kustomization.yaml <<'EOF'\n%sEOF\n", dir, overlay)
	}
	kubectl("apply", "-k", dir)
	// Argo is stopped only once Tiphys has accepted the configuration.
	kubectl("-n", p.Namespace, "rollout", "status", "deployment", "tiphys-controller")
	kubectl("-n", p.Deployment.Namespace, "scale", "deployment", p.Deployment.Name, "--replicas=0")
	commands := strings.TrimSuffix(script.String(), " &&\n") + "\n"
	if p.Deployment.Labels["app.kubernetes.io/managed-by"] == "Helm" {
		commands += "# Also set controller.replicas=0 in the values of the Helm release, " +
			"or its next upgrade starts Argo again.\n"
	}
	return commands, nil
}

// An addition is an operation of a JSON patch.
type addition[T any] struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value T      `json:"value"`
}

// additions returns the YAML of the operations that append values to a list of the controller's container.
func additions[T any](list string, values []T) (string, error) {
	if len(values) == 0 {
		return "", nil
	}
	var operations []addition[T]
	for _, value := range values {
		path := "/spec/template/spec/containers/0/" + list + "/-"
		operations = append(operations, addition[T]{Op: "add", Path: path, Value: value})
	}
	text, err := yaml.Marshal(operations)
	return string(text), err
}

func (p *Plan) overlay() (string, error) {
	args, argsErr := additions("args", p.Args)
	env, envErr := additions("env", p.Env)
	overlay := fmt.Sprintf("namespace: %q\nresources: [../%s]\n", p.Namespace, inPlace)
	if patch := args + env; patch != "" {
		overlay += "patches:\n  - target: {kind: Deployment, name: tiphys-controller}\n    patch: |\n"
		for line := range strings.Lines(patch) {
			overlay += "      " + line
		}
	}
	return overlay, errors.Join(argsErr, envErr)
}
