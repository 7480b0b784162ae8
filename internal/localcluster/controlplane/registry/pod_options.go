package registry

import (
	"fmt"
	"net/url"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/conversion"
)

// chooseContainer checks name, which may be empty for a pod with one container.
func chooseContainer(pod *corev1.Pod, name string) (string, error) {
	if name == "" && len(pod.Spec.Containers) == 1 {
		return pod.Spec.Containers[0].Name, nil
	}
	var names []string
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		names = append(names, c.Name)
	}
	switch {
	case name == "":
		return "", fmt.Errorf("a container name must be specified for pod %s, choose one of: %v", pod.Name, names)
	case !slices.Contains(names, name):
		return "", fmt.Errorf("container %s is not valid for pod %s", name, pod.Name)
	}
	return name, nil
}

func parseQuery[T any](query url.Values, name string, out *T, convert func(*[]string, *T, conversion.Scope) error) error {
	values, ok := query[name]
	if !ok {
		return nil
	}
	if err := convert(&values, out, nil); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}
