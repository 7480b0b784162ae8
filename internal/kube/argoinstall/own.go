package argoinstall

import (
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// OwnContainer returns the index of the container that runs Program, or of the first. It is for the pod that Tiphys itself runs in.
func OwnContainer(pod *corev1.Pod) int {
	return max(0, slices.IndexFunc(pod.Spec.Containers, func(c corev1.Container) bool {
		words := commandLine(&c)
		return len(words) > 0 && path.Base(words[0]) == Program
	}))
}

// PeerSelector matches the pods of the Deployment that own is in, whichever controller they run. Argo's chart lets the label be changed.
func PeerSelector(own *corev1.Pod) string {
	if app := own.Labels["app"]; app != "" {
		return "app in (" + Program + "," + app + ")"
	}
	return PodSelector
}

// IsArgoBeside reports whether a pod runs Argo's controller. A mirror may have given Tiphys's image, which own has, any name.
func IsArgoBeside(own, pod *corev1.Pod) bool {
	container := Container(&pod.Spec)
	return container != nil && container.Image != own.Spec.Containers[OwnContainer(own)].Image
}

// SameRepository reports whether the controllers' images in two pods differ in no more than their tags or digests.
func SameRepository(a, b *corev1.Pod) bool { return repositoryOf(a) == repositoryOf(b) }

func repositoryOf(pod *corev1.Pod) string {
	image, _, _ := strings.Cut(pod.Spec.Containers[OwnContainer(pod)].Image, "@")
	directory, name := path.Split(image)
	name, _, _ = strings.Cut(name, ":")
	return directory + name
}
