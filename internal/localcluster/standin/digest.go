package standin

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/tiphys-io/tiphys/internal/protocol/agentapi"
	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
	"github.com/tiphys-io/tiphys/workflow"
)

// Digest returns a hash of the values' JSON, or "" if they have none.
func Digest(values ...any) string {
	hash := sha256.New()
	if json.NewEncoder(hash).Encode(values) != nil {
		return ""
	}
	return hex.EncodeToString(hash.Sum(nil))
}

// given collects what a step is given.
type given struct {
	ctx       context.Context
	core      corev1client.CoreV1Interface
	namespace string

	values []any
	failed bool
}

func (g *given) digest() string {
	if g.failed {
		return ""
	}
	return Digest(g.values...)
}

func (in *Interceptor) digestPod(ctx context.Context, pod *corev1.Pod) string {
	g := &given{ctx: ctx, core: in.Core, namespace: pod.Namespace}
	annotations := maps.Clone(pod.Annotations)
	maps.DeleteFunc(annotations, func(key, _ string) bool { return strings.HasPrefix(key, "tiphys.io/") })
	spec := pod.Spec.DeepCopy()
	spec.ActiveDeadlineSeconds = nil // It may be the time that the workflow has left.
	for _, containers := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
		for i := range containers {
			g.addContainer(&containers[i])
		}
	}
	for i := range spec.Volumes {
		g.addVolume(&spec.Volumes[i].VolumeSource)
	}
	g.values = append(g.values, pod.Labels, annotations, spec)
	return g.digest()
}

// digestAgentStep covers a plugin's containers, and of the agent pod's Secrets those that an HTTP step reads.
func (in *Interceptor) digestAgentStep(ctx context.Context, agent *corev1.Pod, step *agentapi.Step) string {
	g := &given{ctx: ctx, core: in.Core, namespace: agent.Namespace, values: []any{step}}
	if step.HTTP != nil {
		for _, header := range step.HTTP.Headers {
			if from := header.ValueFrom; from != nil && from.SecretKeyRef != nil {
				g.addSecret(from.SecretKeyRef.Name, from.SecretKeyRef.Key)
			}
		}
		return g.digest()
	}
	for _, container := range agent.DeepCopy().Spec.Containers {
		if container.Name != workflow.MainContainer {
			g.addContainer(&container)
			g.values = append(g.values, container)
		}
	}
	return g.digest()
}

// addContainer adds what a container's variables refer to, and removes from it those that differ between any two runs.
func (g *given) addContainer(container *corev1.Container) {
	if task := taskOf(container); task != nil {
		task.StoreURL, task.StoreCA = "", ""
		g.values = append(g.values, task)
		container.Env = slices.DeleteFunc(container.Env, func(v corev1.EnvVar) bool { return execapi.StagesFile(v.Name, 0) })
	}
	container.Env = slices.DeleteFunc(container.Env, func(v corev1.EnvVar) bool { return v.Name == "ARGO_DEADLINE" })
	for _, variable := range container.Env {
		switch from := variable.ValueFrom; {
		case from == nil:
		case from.ConfigMapKeyRef != nil:
			g.addConfigMap(from.ConfigMapKeyRef.Name, from.ConfigMapKeyRef.Key)
		case from.SecretKeyRef != nil:
			g.addSecret(from.SecretKeyRef.Name, from.SecretKeyRef.Key)
		}
	}
	for _, from := range container.EnvFrom {
		if from.ConfigMapRef != nil {
			g.addConfigMap(from.ConfigMapRef.Name)
		} else if from.SecretRef != nil {
			g.addSecret(from.SecretRef.Name)
		}
	}
}

func (g *given) addVolume(volume *corev1.VolumeSource) {
	switch {
	case volume.ConfigMap != nil:
		g.addConfigMap(volume.ConfigMap.Name, keysOf(volume.ConfigMap.Items)...)
	case volume.Secret != nil:
		g.addSecret(volume.Secret.SecretName, keysOf(volume.Secret.Items)...)
	case volume.Projected != nil:
		for _, source := range volume.Projected.Sources {
			if source.ConfigMap != nil {
				g.addConfigMap(source.ConfigMap.Name, keysOf(source.ConfigMap.Items)...)
			} else if source.Secret != nil {
				g.addSecret(source.Secret.Name, keysOf(source.Secret.Items)...)
			}
		}
	case volume.PersistentVolumeClaim != nil: // A new claim of the same name lacks the old one's files.
		claim, err := g.core.PersistentVolumeClaims(g.namespace).Get(g.ctx, volume.PersistentVolumeClaim.ClaimName, metav1.GetOptions{})
		if g.found(err) {
			g.values = append(g.values, claim.UID)
		}
	}
}

func keysOf(items []corev1.KeyToPath) (keys []string) {
	for _, item := range items {
		keys = append(keys, item.Key)
	}
	return keys
}

func (g *given) addConfigMap(name string, keys ...string) {
	if configMap, err := g.core.ConfigMaps(g.namespace).Get(g.ctx, name, metav1.GetOptions{}); g.found(err) {
		g.values = append(g.values, only(configMap.Data, keys), only(configMap.BinaryData, keys))
	}
}

func (g *given) addSecret(name string, keys ...string) {
	if secret, err := g.core.Secrets(g.namespace).Get(g.ctx, name, metav1.GetOptions{}); g.found(err) {
		g.values = append(g.values, only(secret.Data, keys))
	}
}

func (g *given) found(err error) bool {
	g.values = append(g.values, err == nil)
	g.failed = g.failed || err != nil && !apierrors.IsNotFound(err)
	return err == nil
}

// only keeps some keys of a map, in place, or with none all.
func only[V any](data map[string]V, keys []string) map[string]V {
	maps.DeleteFunc(data, func(key string, _ V) bool { return len(keys) > 0 && !slices.Contains(keys, key) })
	return data
}
