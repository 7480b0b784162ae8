package node

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/utils/ptr"
)

// references resolves what a pod's variables and volumes refer to. It reads objects live, because
// one may have been created just before the pod, and each only once.
type references struct {
	api  typedcorev1.CoreV1Interface
	pod  *corev1.Pod
	read map[objectRef]map[string][]byte
}

type objectRef struct{ kind, name string }

func configMapRef(name string) objectRef { return objectRef{"ConfigMap", name} }
func secretRef(name string) objectRef    { return objectRef{"Secret", name} }

// data returns the keys of a config map or secret, and none for an optional one that is missing.
func (r *references) data(ctx context.Context, ref objectRef, optional *bool) (map[string][]byte, error) {
	if data, ok := r.read[ref]; ok {
		return data, nil
	}
	data, err := r.fetch(ctx, ref)
	if apierrors.IsNotFound(err) && ptr.Deref(optional, false) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	r.read[ref] = data
	return data, nil
}

func (r *references) fetch(ctx context.Context, ref objectRef) (map[string][]byte, error) {
	if ref == secretRef(ref.name) {
		secret, err := r.api.Secrets(r.pod.Namespace).Get(ctx, ref.name, metav1.GetOptions{})
		return secret.Data, err
	}
	configMap, err := r.api.ConfigMaps(r.pod.Namespace).Get(ctx, ref.name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	data := map[string][]byte{}
	maps.Copy(data, configMap.BinaryData)
	for key, value := range configMap.Data {
		data[key] = []byte(value)
	}
	return data, nil
}

// key returns one key's value, and whether it exists. Only an optional one may not.
func (r *references) key(ctx context.Context, ref objectRef, key string, optional *bool) (string, bool, error) {
	data, err := r.data(ctx, ref, optional)
	if err != nil {
		return "", false, err
	}
	value, ok := data[key]
	if !ok && !ptr.Deref(optional, false) {
		return "", false, fmt.Errorf("couldn't find key %s in %s %s/%s", key, ref.kind, r.pod.Namespace, ref.name)
	}
	return string(value), ok, nil
}

// field returns a field of the downward API.
func (r *references) field(path string) (string, error) {
	pod := r.pod
	metadata := map[string]map[string]string{"metadata.labels": pod.Labels, "metadata.annotations": pod.Annotations}
	for name, values := range metadata {
		if path == name {
			return strings.Join(assignments("%s=%q", values), "\n"), nil
		}
		if rest, ok := strings.CutPrefix(path, name+"['"); ok && strings.HasSuffix(rest, "']") {
			return values[strings.TrimSuffix(rest, "']")], nil
		}
	}
	switch path {
	case "metadata.name":
		return pod.Name, nil
	case "metadata.namespace":
		return pod.Namespace, nil
	case "metadata.uid":
		return string(pod.UID), nil
	case "spec.nodeName":
		return nodeName, nil
	case "spec.serviceAccountName":
		return pod.Spec.ServiceAccountName, nil
	case "status.hostIP", "status.hostIPs", "status.podIP", "status.podIPs":
		return address, nil
	}
	return "", fmt.Errorf("unsupported fieldPath %q", path)
}

// assignments formats each key and its value, in the order of the keys.
func assignments(format string, values map[string]string) (lines []string) {
	for _, key := range slices.Sorted(maps.Keys(values)) {
		lines = append(lines, fmt.Sprintf(format, key, values[key]))
	}
	return lines
}

// resourceField returns a container's request or limit, rounded up to the selector's divisor.
func (r *references) resourceField(selector *corev1.ResourceFieldSelector, defaultContainer string) (string, error) {
	name := cmp.Or(selector.ContainerName, defaultContainer)
	containers := slices.Concat(r.pod.Spec.InitContainers, r.pod.Spec.Containers)
	i := slices.IndexFunc(containers, func(c corev1.Container) bool { return c.Name == name })
	if i < 0 {
		return "", fmt.Errorf("resourceFieldRef names the unknown container %q", name)
	}
	var amount resource.Quantity
	switch list, kind, _ := strings.Cut(selector.Resource, "."); list {
	case "requests":
		amount = containers[i].Resources.Requests[corev1.ResourceName(kind)]
	case "limits":
		amount = containers[i].Resources.Limits[corev1.ResourceName(kind)]
		if amount.IsZero() {
			amount = hostCapacity(corev1.ResourceName(kind))
		}
	default:
		return "", fmt.Errorf("unsupported container resource %q", selector.Resource)
	}
	divisor := selector.Divisor
	if divisor.IsZero() {
		divisor.Set(1)
	}
	return strconv.FormatFloat(math.Ceil(float64(amount.MilliValue())/float64(divisor.MilliValue())), 'f', 0, 64), nil
}

// hostCapacity is the limit of a container that sets none, or zero where that is unknown.
func hostCapacity(kind corev1.ResourceName) resource.Quantity {
	var amount int64
	switch kind {
	case corev1.ResourceCPU:
		amount = int64(runtime.NumCPU())
	case corev1.ResourceMemory:
		info, _ := os.ReadFile("/proc/meminfo")
		_, _ = fmt.Fscanf(bytes.NewReader(info), "MemTotal: %d kB", &amount)
		amount <<= 10
	}
	return *resource.NewQuantity(amount, resource.DecimalSI)
}

// environment holds the variables that a container declares.
type environment map[string]string

func (r *references) environment(ctx context.Context, c *corev1.Container) (environment, error) {
	env := environment{}
	for _, from := range c.EnvFrom {
		var data map[string][]byte
		var err error
		if ref := from.ConfigMapRef; ref != nil {
			data, err = r.data(ctx, configMapRef(ref.Name), ref.Optional)
		} else if ref := from.SecretRef; ref != nil {
			data, err = r.data(ctx, secretRef(ref.Name), ref.Optional)
		}
		if err != nil {
			return nil, err
		}
		for key, value := range data {
			env[from.Prefix+key] = string(value)
		}
	}
	for _, v := range c.Env {
		if v.ValueFrom == nil {
			env[v.Name] = env.expand(v.Value)
			continue
		}
		value, ok, err := r.valueFrom(ctx, v, c.Name)
		if err != nil {
			return nil, err
		}
		if ok {
			env[v.Name] = value
		}
	}
	return env, nil
}

func (r *references) valueFrom(ctx context.Context, v corev1.EnvVar, container string) (value string, ok bool, err error) {
	switch from := v.ValueFrom; {
	case from.ConfigMapKeyRef != nil:
		return r.key(ctx, configMapRef(from.ConfigMapKeyRef.Name), from.ConfigMapKeyRef.Key, from.ConfigMapKeyRef.Optional)
	case from.SecretKeyRef != nil:
		return r.key(ctx, secretRef(from.SecretKeyRef.Name), from.SecretKeyRef.Key, from.SecretKeyRef.Optional)
	case from.FieldRef != nil:
		value, err = r.field(from.FieldRef.FieldPath)
	case from.ResourceFieldRef != nil:
		value, err = r.resourceField(from.ResourceFieldRef, container)
	default:
		err = fmt.Errorf("variable %s has a valueFrom that the local node does not support", v.Name)
	}
	return value, err == nil, err
}

var reference = regexp.MustCompile(`\$\$|\$\([^)]*\)`)

// expand replaces $(NAME) by a variable's value and $$ by $. Anything else, a reference to an
// unknown variable included, stays as it is.
func (e environment) expand(text string) string {
	return reference.ReplaceAllStringFunc(text, func(match string) string {
		if match == "$$" {
			return "$"
		}
		if value, known := e[match[len("$("):len(match)-1]]; known {
			return value
		}
		return match
	})
}

// list returns the variables, over the given defaults, in the form that exec takes.
func (e environment) list(defaults environment) []string {
	all := maps.Clone(defaults)
	maps.Copy(all, e)
	return assignments("%s=%s", all)
}
