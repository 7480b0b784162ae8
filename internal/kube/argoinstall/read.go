package argoinstall

import (
	"cmp"
	"path"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// Argo's flags, apart from those that it shares with kubectl.
var (
	booleanFlags = []string{"namespaced", "executor-plugins", "workflow-level-executor-plugins"}
	valueFlags   = []string{
		"namespace", "managed-namespace", "configmap", "executor-image", "executor-image-pull-policy", "loglevel", "gloglevel",
		"log-format",
		"workflow-workers", "workflow-ttl-workers", "pod-cleanup-workers", "cron-workflow-workers", "workflow-archive-workers",
		"qps", "burst",
	}
)

// ConfigMaps returns the data of a config map in the pods' namespace, which is nil if there is
// none, and whether it could be read.
type ConfigMaps func(name string) (data map[string]string, read bool)

// Read returns the install that a pod spec describes, or nil if it does not run Argo's controller.
func Read(namespace string, spec *corev1.PodSpec, configMaps ConfigMaps) *Install {
	container := Container(spec)
	if container == nil {
		return nil
	}
	i := &Install{
		Namespace: namespace, ServiceAccount: cmp.Or(spec.ServiceAccountName, "default"),
		Flags: map[string]Value{}, Variables: map[string]Value{},
	}
	for _, source := range container.EnvFrom {
		i.readSource(source, configMaps)
	}
	for _, variable := range container.Env {
		i.Variables[variable.Name] = i.valueOf(variable, configMaps)
	}
	i.readFlags(commandLine(container))
	for _, flag := range slices.Concat(booleanFlags, valueFlags) {
		variable := "ARGO_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
		value, set := i.Variables[variable]
		if _, passed := i.Flags[flag]; set && !passed && value != (Value{}) {
			i.Flags[flag] = value
		}
		delete(i.Variables, variable)
	}
	return i
}

// commandLine returns the program and its arguments, also if a shell starts it. The program is missing if the image supplies it.
func commandLine(container *corev1.Container) []string {
	words := slices.Concat(container.Command, container.Args)
	if len(words) < 3 || !slices.Contains([]string{"sh", "bash"}, path.Base(words[0])) {
		return words
	}
	script := strings.Fields(strings.NewReplacer(`"`, "", "'", "", "\\\n", " ").Replace(words[2]))
	if start := slices.IndexFunc(script, func(word string) bool { return path.Base(word) == Program }); start >= 0 {
		return script[start:]
	}
	return words
}

func (i *Install) readSource(source corev1.EnvFromSource, configMaps ConfigMaps) {
	if source.SecretRef != nil {
		i.Unread = append(i.Unread, "the Secret "+source.SecretRef.Name)
	}
	if source.ConfigMapRef == nil {
		return
	}
	data, read := configMaps(source.ConfigMapRef.Name)
	if !read {
		i.Unread = append(i.Unread, "the ConfigMap "+source.ConfigMapRef.Name)
	}
	for key, text := range data {
		i.Variables[source.Prefix+key] = Value{Text: text}
	}
}

func (i *Install) valueOf(variable corev1.EnvVar, configMaps ConfigMaps) Value {
	from := variable.ValueFrom
	switch {
	case from == nil:
		return i.expand(variable.Value)
	case from.FieldRef != nil && from.FieldRef.FieldPath == "metadata.namespace":
		return Value{Text: i.Namespace}
	case from.ConfigMapKeyRef != nil:
		if data, read := configMaps(from.ConfigMapKeyRef.Name); read {
			return Value{Text: data[from.ConfigMapKeyRef.Key]}
		}
	}
	return Value{Unknown: true, From: from}
}

var variableReference = regexp.MustCompile(`\$\$|\$\([^)]*\)`)

// expand replaces $(NAME) and $$, as the kubelet does.
func (i *Install) expand(text string) Value {
	var unknown bool
	text = variableReference.ReplaceAllStringFunc(text, func(match string) string {
		if match == "$$" {
			return "$"
		}
		value, set := i.Variables[match[2:len(match)-1]]
		if !set {
			unknown = unknown || len(i.Unread) > 0
			return match
		}
		unknown = unknown || value.Unknown
		return value.Text
	})
	if unknown {
		return Value{Unknown: true}
	}
	return Value{Text: text}
}

// readFlags keeps flags that it does not know, so that they can be named.
func (i *Install) readFlags(words []string) {
	for n := 0; n < len(words); n++ {
		word := words[n]
		if attached, ok := strings.CutPrefix(word, "-n"); ok {
			word = strings.TrimSuffix("--namespace="+strings.TrimPrefix(attached, "="), "=")
		}
		if !strings.HasPrefix(word, "-") {
			continue
		}
		name, text, hasValue := strings.Cut(strings.TrimLeft(word, "-"), "=")
		switch {
		case hasValue:
		case slices.Contains(booleanFlags, name) || n+1 == len(words) || strings.HasPrefix(words[n+1], "--"):
			text = "true"
		default:
			n++
			text = words[n]
		}
		i.Flags[name] = i.expand(text)
	}
}
