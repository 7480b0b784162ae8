package preflight

import (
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
	// Release is set if the Deployment is that of Argo's chart. Tiphys then runs in it.
	Release *Release
	// Namespace is where Tiphys is installed.
	Namespace string
	// Args and Env are added to Tiphys's container.
	Args []string
	Env  []corev1.EnvVar
}

// Commands returns a shell script, to be run in the directory that holds manifests/. Each kubectl in it gets the flags.
func (p *Plan) Commands(kubectlFlags ...string) (string, error) {
	if p.Release != nil {
		return p.helmCommand(kubectlFlags), nil
	}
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

func (p *Plan) overlay() (string, error) {
	type operation struct {
		Op    string `json:"op"`
		Path  string `json:"path"`
		Value any    `json:"value"`
	}
	const container = "/spec/template/spec/containers/0/"
	var operations []operation
	for _, arg := range p.Args {
		operations = append(operations, operation{"add", container + "args/-", arg})
	}
	for _, variable := range p.Env {
		operations = append(operations, operation{"add", container + "env/-", variable})
	}
	overlay := fmt.Sprintf("namespace: %q\nresources: [../%s]\n", p.Namespace, inPlace)
	if len(operations) == 0 {
		return overlay, nil
	}
	patch, err := yaml.Marshal(operations)
	overlay += "patches:\n  - target: {kind: Deployment, name: tiphys-controller}\n    patch: |\n"
	for line := range strings.Lines(string(patch)) {
		overlay += "      " + line
	}
	return overlay, err
}
