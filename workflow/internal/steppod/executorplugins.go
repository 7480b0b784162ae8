package steppod

import (
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/internal/protocol/agentapi"
	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
)

const (
	// pluginUser is the user that Argo's agent pod gives a plugin which asks not to be root and names none.
	pluginUser = 8737
	// A service account's token is where Kubernetes would put it, in a volume named as it would be.
	tokenVolumePrefix = "kube-api-access-"
	tokenDir          = "/var/run/secrets/kubernetes.io/serviceaccount"
)

// Plugin is an executor plugin that passes workflow.CheckPluginContainer.
type Plugin struct {
	Name      string
	Container corev1.Container
	// TokenSecret has the token of its service account, or is "".
	TokenSecret string
}

// Port is where the plugin listens.
func (p *Plugin) Port() int32 { return p.Container.Ports[0].ContainerPort }

func (b *builder) addPlugins(plugins []Plugin) {
	spec := &b.pod.Spec
	for i, plugin := range plugins {
		container := plugin.Container
		addMount(&container, corev1.VolumeMount{Name: argoVolume, MountPath: agentapi.Dir, SubPath: container.Name, ReadOnly: true})
		if plugin.TokenSecret != "" {
			// Without the Secret this plugin fails its own steps, rather than keep the pod from starting for all.
			token := &corev1.SecretVolumeSource{SecretName: plugin.TokenSecret, Optional: new(true)}
			b.mountToken(&container, strconv.Itoa(i), corev1.VolumeSource{Secret: token})
		}
		spec.Containers = append(spec.Containers, container)
	}
}

func (b *builder) mountToken(container *corev1.Container, suffix string, source corev1.VolumeSource) {
	b.pod.Spec.Volumes = append(b.pod.Spec.Volumes, corev1.Volume{Name: tokenVolumePrefix + suffix, VolumeSource: source})
	addMount(container, corev1.VolumeMount{Name: tokenVolumePrefix + suffix, MountPath: tokenDir, ReadOnly: true})
}

// keepAccountFromPlugins gives the workflow's token to main alone. Injectors, such as Vault's, look for it there.
func (b *builder) keepAccountFromPlugins() {
	spec := &b.pod.Spec
	if ptr.Deref(spec.AutomountServiceAccountToken, true) {
		token := corev1.VolumeProjection{ServiceAccountToken: &corev1.ServiceAccountTokenProjection{Path: "token"}}
		b.mountToken(b.main(), "main", corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{Sources: []corev1.VolumeProjection{token}}})
	}
	spec.AutomountServiceAccountToken = new(false)
}

// runAsPluginsExpect gives a pod with no security context the one that plugins were written for.
func (b *builder) runAsPluginsExpect() {
	if b.pod.Spec.SecurityContext != nil {
		return
	}
	b.pod.Spec.SecurityContext = &corev1.PodSecurityContext{
		RunAsUser: new(int64(pluginUser)), RunAsNonRoot: new(true),
		SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
	}
	if own := securityOf(b.main()); own.RunAsUser == nil && own.Privileged == nil {
		own.RunAsUser, own.Privileged = new(int64(pluginUser)), new(false)
	}
}

// addTokenMaker adds the init container that writes the token by which each plugin knows the agent.
func (b *builder) addTokenMaker(setup *agentapi.Setup) {
	container := b.ownContainer(initContainer, b.Executor.AgentImage, b.forQuota(agentForQuota))
	container.Command = []string{"/" + execapi.AgentExecutable, agentapi.Tokens, agentapi.Dir}
	b.share(&container, argoVolume, agentapi.Dir)
	addVariables(&container, setup.Variables())
	b.pod.Spec.InitContainers = append(b.pod.Spec.InitContainers, container)
}
