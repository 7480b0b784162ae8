package validate

import "github.com/tiphys-io/tiphys/workflow"

func (c *checker) checkPluginCall(t *template) {
	if len(t.Plugin.Object) != 1 {
		c.add(t.path+".plugin", "needs exactly one key, by which a plugin knows that the step is for it")
	}
}

func (c *checker) checkExecutorPlugins() {
	ports, containers := map[int32]bool{}, map[string]bool{}
	for i := range c.spec.ExecutorPlugins {
		plugin, path := &c.spec.ExecutorPlugins[i], index("spec.executorPlugins", i)
		if plugin.Name == "" {
			c.add(path+".metadata.name", "is required")
		}
		container, path := &plugin.Spec.Sidecar.Container, path+".spec.sidecar.container"
		if err := workflow.CheckPluginContainer(container); err != nil {
			c.add(path, "%v", err)
			continue
		}
		port := container.Ports[0].ContainerPort
		if ports[port] || containers[container.Name] {
			c.add(path, "has the name or the first port of an earlier plugin's container, and they share a pod")
		}
		ports[port], containers[container.Name] = true, true
	}
}
