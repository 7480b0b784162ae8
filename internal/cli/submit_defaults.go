package cli

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/internal/cli/manifestfile"
	"github.com/tiphys-io/tiphys/internal/config"
	"github.com/tiphys-io/tiphys/workflow"
)

// controllerNamespaces are where the manifests put the controller: in Argo's place, or in its own.
var controllerNamespaces = []string{"tiphys", "argo"}

func addConfigMapFlag(cmd *cobra.Command, name *string) {
	cmd.Flags().StringVar(name, "configmap", manifestfile.ControllerConfigMap, "the controller's config map, for its workflowDefaults")
}

// controllerConfig says where a cluster's controller keeps its config map.
type controllerConfig struct {
	// namespace may be "", to try controllerNamespaces.
	namespace, name string
}

func (c *controllerConfig) addFlags(cmd *cobra.Command) {
	addConfigMapFlag(cmd, &c.name)
	cmd.Flags().StringVar(&c.namespace, "controller-namespace", "", "namespace of that config map (default tiphys, then argo)")
}

// workflowDefaults reads the controller's defaults, which may be nil. Many users may not read its config map.
func (c *controllerConfig) workflowDefaults(b *batch) (*workflow.Workflow, error) {
	namespaces := controllerNamespaces
	if c.namespace != "" {
		namespaces = []string{c.namespace}
	}
	var failure error
	for _, namespace := range namespaces {
		configMap, err := c.read(b, namespace)
		if err != nil {
			failure = err
		}
		if configMap == nil {
			continue
		}
		settings, _, err := config.Parse(configMap.Data)
		if err != nil {
			return nil, fmt.Errorf("ConfigMap %s/%s: %w", namespace, configMap.Name, err)
		}
		return settings.WorkflowDefaults, nil
	}
	return nil, failure
}

// read returns nil and no error if the namespace has no such config map.
func (c *controllerConfig) read(b *batch, namespace string) (*corev1.ConfigMap, error) {
	configMaps := b.core.ConfigMaps(namespace)
	configMap, err := configMaps.Get(b.ctx, c.name, metav1.GetOptions{})
	if err == nil {
		return configMap, nil
	}
	if !apierrors.IsNotFound(err) {
		return nil, err
	}
	// Argo's Helm chart gives it another name, and this label.
	list, err := configMaps.List(b.ctx, metav1.ListOptions{LabelSelector: "app.kubernetes.io/part-of=argo-workflows"})
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(list.Items, func(m corev1.ConfigMap) bool { return manifestfile.IsControllerConfig(m.Name, c.name) })
	if i < 0 {
		return nil, nil
	}
	return &list.Items[i], nil
}
