package manifestfile

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/internal/base/nearmiss"
	"github.com/tiphys-io/tiphys/internal/config"
	"github.com/tiphys-io/tiphys/workflow"
)

// checkConfigMaps checks a spec's parameters and semaphores against the ConfigMaps in the set, and assumes that a
// missing one exists elsewhere. It reports only risks, since a step may still change the ConfigMap.
func (c *check) checkConfigMaps(path string, spec *workflow.Spec) {
	c.checkParameterSources(path+".arguments", spec.Arguments.Parameters)
	c.checkSemaphores(path, spec.Synchronization)
	for i := range spec.Templates {
		field := fmt.Sprintf("%s.templates[%d]", path, i)
		c.checkParameterSources(field+".inputs", spec.Templates[i].Inputs.Parameters)
		c.checkSemaphores(field, spec.Templates[i].Synchronization)
	}
}

func (c *check) checkParameterSources(path string, parameters []workflow.Parameter) {
	for i := range parameters {
		from := parameters[i].ValueFrom
		if from == nil || from.Default != nil || parameters[i].Default != nil || parameters[i].Value != nil {
			continue
		}
		field := fmt.Sprintf("%s.parameters[%d].valueFrom.configMapKeyRef", path, i)
		found := c.configMapWithKey(field, "", from.ConfigMapKeyRef)
		if found != nil && found.Labels[workflow.LabelConfigMapType] != workflow.ConfigMapOfParameters {
			c.addRisk(field+".name", "ConfigMap %q needs the label %s: Parameter", found.Name, workflow.LabelConfigMapType)
		}
	}
}

func (c *check) checkSemaphores(path string, locks *workflow.Synchronization) {
	if locks == nil {
		return
	}
	for i, semaphore := range locks.AllSemaphores() {
		field := fmt.Sprintf("%s.synchronization.semaphores[%d].configMapKeyRef", path, i)
		ref := semaphore.ConfigMapKeyRef
		if i == len(locks.Semaphores) {
			field = path + ".synchronization.semaphore.configMapKeyRef"
		}
		if found := c.configMapWithKey(field, semaphore.Namespace, ref); found != nil {
			if _, err := strconv.Atoi(strings.TrimSpace(found.Data[ref.Key])); err != nil {
				c.addRisk(field+".key", "%q in ConfigMap %q is %.40q, which is not a number of slots",
					ref.Key, ref.Name, found.Data[ref.Key])
			}
		}
	}
}

// configMapWithKey returns the ConfigMap if it is in the set and has the key, and reports one that lacks it.
func (c *check) configMapWithKey(field, namespace string, ref *corev1.ConfigMapKeySelector) *corev1.ConfigMap {
	if ref == nil || ref.Key == "" || strings.Contains(ref.Key, "{{") || ref.Optional != nil && *ref.Optional {
		return nil
	}
	d := c.set.find(c.document, cmp.Or(namespace, c.set.namespaceOf(c.document)), objectName{"ConfigMap", ref.Name})
	found := d.ConfigMap()
	if found == nil {
		return nil
	}
	if _, ok := found.Data[ref.Key]; !ok {
		c.addRisk(field+".key", "ConfigMap %q has no key %q%s", ref.Name, ref.Key, nearmiss.Hint(ref.Key, maps.Keys(found.Data)))
		return nil
	}
	return found
}

func (c *check) addRisk(field, format string, args ...any) {
	c.Risks = append(c.Risks, c.document.Problem(field, format, args...))
}

// ControllerConfigMap is the usual name of the controller's config map.
const ControllerConfigMap = "workflow-controller-configmap"

// IsControllerConfig reports whether name matches the wanted name of the controller's config map. Argo's Helm chart
// prefixes the usual name with its release's.
func IsControllerConfig(name, wanted string) bool {
	return name == wanted || wanted == ControllerConfigMap && strings.HasSuffix(name, "-"+wanted)
}

// FindControllerConfig returns the controller's config map that is nearest to a document, or nil.
func FindControllerConfig(documents []Document, from *Document, wanted string) *Document {
	var found *Document
	var best []int
	for i := range documents {
		d := &documents[i]
		if d.Kind != "ConfigMap" || !IsControllerConfig(d.Name, wanted) {
			continue
		}
		if rank := []int{sharedSegments(from.File, d.File), -len(d.Name)}; slices.Compare(rank, best) > 0 {
			found, best = d, rank
		}
	}
	return found
}

// WorkflowDefaults returns the workflowDefaults in a controller's config map, or nil. The document may be nil.
func (d *Document) WorkflowDefaults() (*workflow.Workflow, Problems) {
	settings, problems := d.ControllerConfig()
	return settings.WorkflowDefaults, problems
}

// ControllerConfig returns the settings in a controller's config map, or else the default ones. The document may be nil.
func (d *Document) ControllerConfig() (*config.Config, Problems) {
	configMap := d.ConfigMap()
	if configMap == nil {
		return &config.Config{}, nil // If there is a document, Companion says what is wrong with it.
	}
	settings, _, err := config.Parse(configMap.Data, config.DatabaseKeys...)
	if err != nil {
		return &config.Config{}, Problems{d.Problem("data", "the controller would not start: %v", err)}
	}
	return settings, nil
}
