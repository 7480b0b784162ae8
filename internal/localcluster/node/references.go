package node

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"math"
	"os"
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

func newReferences(api typedcorev1.CoreV1Interface, pod *corev1.Pod) *references {
	return &references{api: api, pod: pod, read: map[objectRef]map[string][]byte{}}
}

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
		if err != nil {
			return nil, err
		}
		return secret.Data, nil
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
			return formatMap(values), nil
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

func formatMap(values map[string]string) string {
	var lines []string
	for _, key := range slices.Sorted(maps.Keys(values)) {
		lines = append(lines, fmt.Sprintf("%s=%q", key, values[key]))
	}
	return strings.Join(lines, "\n")
}

// resourceField returns a container's request or limit, rounded up to the selector's divisor.
func (r *references) resourceField(selector *corev1.ResourceFieldSelector, defaultContainer string) (string, error) {
	name := selector.ContainerName
	if name == "" {
		name = defaultContainer
	}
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
