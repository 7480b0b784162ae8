package steppod

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/internal/base/lazymap"
	"github.com/tiphys-io/tiphys/internal/protocol/artifactplugin"
	"github.com/tiphys-io/tiphys/workflow"
)

// addArtifactPlugins gives an agent the artifact plugins that its task names. It may move the pod's init containers.
func (b *builder) addArtifactPlugins(agent *agentContainer) {
	var served []string
	for _, location := range agent.locations() {
		plugin := location.Plugin
		if !plugin.External() || slices.Contains(served, plugin.Name) {
			continue
		}
		served = append(served, plugin.Name)
		name := b.pluginContainer(plugin.Name, b.pluginUser(agent))
		artifactplugin.Connect(b.anyContainer(agent.name), name)
	}
}

func (b *builder) anyContainer(name string) *corev1.Container {
	return cmp.Or(b.container(name), findContainer(b.pod.Spec.InitContainers, name))
}

// pluginUser returns the user whose socket and files an agent can use.
func (b *builder) pluginUser(agent *agentContainer) int64 {
	container := b.anyContainer(agent.name)
	user := userOf(b.pod.Spec.SecurityContext, container)
	if granted := securityOf(container).Capabilities; isRoot(user) && granted != nil && slices.Contains(granted.Add, "DAC_OVERRIDE") {
		user = agent.task.User // any will do, so the plugin need not be root
	}
	return ptr.Deref(user, artifactplugin.AgentUser)
}

// pluginContainer returns the name of a container that runs a plugin as that user, and adds one if there is none.
// A second is needed only if the loader and the saver are different users.
func (b *builder) pluginContainer(plugin string, user int64) string {
	name := artifactplugin.ContainerPrefix + plugin
	first := findContainer(b.pod.Spec.InitContainers, name)
	if first != nil && ptr.Equal(securityOf(first).RunAsUser, &user) {
		return name
	}
	container := corev1.Container{Name: name, ImagePullPolicy: b.Executor.PullPolicy}
	container.SecurityContext = ownSecurity(b.pod.Spec.SecurityContext)
	container.SecurityContext.ReadOnlyRootFilesystem = nil // an image that is not ours may need to write there
	if b.pod.Spec.Resources == nil {
		container.Resources = b.helperResources(agentForQuota, agentGuaranteed)
	}
	b.configureOwn(&container)
	security := *securityOf(&container)
	security.RunAsUser, security.RunAsNonRoot = &user, new(user != 0)
	container.SecurityContext = &security
	if first != nil {
		name = artifactplugin.SecondPrefix + plugin
	}
	container.Name = name
	artifactplugin.Add(&b.pod.Spec, container)
	return name
}

// setAsidePluginPatches removes the entries that podSpecPatch has added under Argo's names for the plugins' containers,
// and keeps them for when those are made.
func (b *builder) setAsidePluginPatches() {
	take := func(c corev1.Container) bool {
		plugin := artifactplugin.In(c.Name)
		if plugin == "" || c.Image != "" || c.RestartPolicy != nil {
			return false
		}
		name := artifactplugin.ContainerPrefix + plugin
		lazymap.Set(&b.patches, name, append(b.patches[name], encode(c)))
		return true
	}
	b.pod.Spec.InitContainers = slices.DeleteFunc(b.pod.Spec.InitContainers, take)
	b.pod.Spec.Containers = slices.DeleteFunc(b.pod.Spec.Containers, take)
}

// pluginCrashed covers a pod that cannot get past its artifact plugin.
func pluginCrashed(f *facts) (workflow.Phase, string) {
	if crash := artifactplugin.Crash(f.pod); crash != "" {
		return workflow.Error, crash
	}
	return "", ""
}
