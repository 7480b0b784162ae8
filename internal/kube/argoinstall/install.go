// Package argoinstall recognises Argo's controller in a pod spec, and reads its flags and variables. It has no
// client, so the controller and `tiphys check` reach the same verdict on an installation.
package argoinstall

import (
	"cmp"
	"path"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/yaml"
)

const (
	// Program is the command of Argo's controller, which Tiphys's image answers to as well.
	Program = "workflow-controller"
	// DefaultConfigMap is the name that Argo's manifests use. Its Helm chart puts the release's name in front.
	DefaultConfigMap = "workflow-controller-configmap"
	// PodSelector matches the controller's pods, as both of those label them.
	PodSelector = "app=workflow-controller"
	// ElectionVariable is "true" in a controller that takes no Lease.
	ElectionVariable = "LEADER_ELECTION_DISABLE"
)

// Install is how one controller of Argo's is set up.
type Install struct {
	// Namespace is that of its pods, and ServiceAccount their account.
	Namespace, ServiceAccount string
	// Flags are those of the command line and those that ARGO_<FLAG> sets, by name without the dashes.
	Flags map[string]Value
	// Variables are the rest of its environment.
	Variables map[string]Value
	// Unread names the sources of variables that were not read, such as a Secret.
	Unread []string
}

// Value is that of a flag or a variable.
type Value struct {
	Text string
	// Unknown says that it comes from something that was not read. From may say what.
	Unknown bool
	From    *corev1.EnvVarSource
}

// Container returns the container that runs Argo's controller, or nil.
func Container(spec *corev1.PodSpec) *corev1.Container {
	for i := range spec.Containers {
		if container := &spec.Containers[i]; isController(container) {
			return container
		}
	}
	return nil
}

func isController(container *corev1.Container) bool {
	image, _, _ := strings.Cut(container.Image, "@")
	image, _, _ = strings.Cut(path.Base(image), ":")
	words := commandLine(container)
	// Tiphys may be installed under Argo's names.
	isOurs := func(word string) bool {
		return path.Base(word) == "tiphys-controller" || strings.HasPrefix(word, "--agent-image")
	}
	if strings.Contains(image, "tiphys") || slices.ContainsFunc(words, isOurs) {
		return false
	}
	return strings.Contains(image, Program) || len(words) > 0 && path.Base(words[0]) == Program
}

// IsConfigMapName reports whether a name is one that Argo's manifests or its chart give the controller's config map.
func IsConfigMapName(name string) bool { return strings.HasSuffix(name, DefaultConfigMap) }

// Home is the namespace of its config map and its Lease.
func (i *Install) Home() string { return cmp.Or(i.Flags["namespace"].Text, i.Namespace) }

func (i *Install) ConfigMap() string { return cmp.Or(i.Flags["configmap"].Text, DefaultConfigMap) }

// Enabled reports whether a boolean flag is set.
func (i *Install) Enabled(flag string) bool {
	on, _ := strconv.ParseBool(i.Flags[flag].Text)
	return on
}

// Elects reports whether it is sure to act only while it holds the Lease.
func (i *Install) Elects() bool {
	disabled := i.Variables[ElectionVariable]
	return disabled.Text != "true" && !disabled.Unknown && len(i.Unread) == 0
}

// Scope says which workflows a controller runs.
type Scope struct {
	InstanceID string `json:"instanceID"`
	// Namespace is empty for all.
	Namespace string `json:"namespace"`
}

// ScopeOf reads a config map's data. It looks at no other key, since Argo may accept what Tiphys would not.
func ScopeOf(data map[string]string) (scope Scope) {
	// Argo does not start on a value that cannot be read, so such a value decides nothing.
	_ = yaml.Unmarshal([]byte(data["config"]), &scope)
	for key, field := range map[string]*string{"instanceID": &scope.InstanceID, "namespace": &scope.Namespace} {
		if text := data[key]; text != "" {
			_ = yaml.Unmarshal([]byte(text), field)
		}
	}
	return scope
}

// Scope puts the flags and the data of its config map together. A namespace that is not known stands for all.
func (i *Install) Scope(data map[string]string) Scope {
	scope := ScopeOf(data)
	if i.Enabled("namespaced") {
		scope.Namespace = cmp.Or(i.Flags["managed-namespace"].Text, i.Home())
	}
	if i.Flags["managed-namespace"].Unknown || len(validation.IsDNS1123Label(scope.Namespace)) > 0 {
		scope.Namespace = ""
	}
	return scope
}

// SharedNamespace returns where both scopes reach, which is empty for everywhere, and whether there is such a place.
func (s Scope) SharedNamespace(other Scope) (string, bool) {
	return cmp.Or(s.Namespace, other.Namespace), s.Namespace == "" || other.Namespace == "" || s.Namespace == other.Namespace
}
