package cli

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/tiphys-io/tiphys/internal/base/lazymap"
	"github.com/tiphys-io/tiphys/internal/cli/client"
	"github.com/tiphys-io/tiphys/internal/cli/manifestfile"
	"github.com/tiphys-io/tiphys/internal/config"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/schedule"
	"github.com/tiphys-io/tiphys/workflow/validate"
)

// manifest is a workflow whose spec is kept as it is stored.
type manifest struct {
	metav1.TypeMeta `json:",inline"`
	Metadata        metav1.ObjectMeta `json:"metadata"`
	Spec            json.RawMessage   `json:"spec"`
}

// workflowFrom returns the one workflow that --from asks for.
func workflowFrom(f *finder, from string) ([]manifestfile.Document, error) {
	kind, name, _ := strings.Cut(from, "/")
	kind = strings.ToLower(kind)
	isCron, clusterScope := slices.Contains(cronNames, kind), slices.Contains(clusterTemplateNames, kind)
	if name == "" || !isCron && !clusterScope && !slices.Contains(templateNames, kind) {
		return nil, fmt.Errorf("--from %q: want workflowtemplate/NAME, clusterworkflowtemplate/NAME or cronworkflow/NAME", from)
	}
	objects := f.workflows.Templates(clusterScope)
	if isCron {
		objects = f.workflows.Crons()
	}
	stored, err := objects.Read(f.ctx, name)
	if apierrors.IsNotFound(err) {
		err = f.explainNotFound(objects, name, err)
	}
	if err != nil {
		return nil, err
	}
	m := manifest{TypeMeta: metav1.TypeMeta{APIVersion: workflow.GroupVersion.String(), Kind: workflow.Kind}}
	if isCron {
		err = m.fromCron(stored)
	} else {
		err = m.fromTemplate(stored.Summary, clusterScope)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", from, err)
	}
	m.Metadata.Name, m.Metadata.GenerateName = "", name+"-"
	data, err := json.Marshal(m)
	return []manifestfile.Document{{File: from, APIVersion: m.APIVersion, Kind: m.Kind, JSON: data}}, err
}

func (m *manifest) fromTemplate(template *workflow.Workflow, clusterScope bool) (err error) {
	label := workflow.LabelTemplate
	if clusterScope {
		label = workflow.LabelClusterTemplate
	}
	m.Metadata.Labels = map[string]string{}
	if len(validation.IsValidLabelValue(template.Name)) == 0 {
		m.Metadata.Labels[label] = template.Name
	}
	if instance, ok := template.Labels[workflow.LabelInstanceID]; ok {
		m.Metadata.Labels[workflow.LabelInstanceID] = instance
	}
	ref := &workflow.WorkflowTemplateRef{Name: template.Name, ClusterScope: clusterScope}
	m.Spec, err = json.Marshal(workflow.Spec{WorkflowTemplateRef: ref})
	return err
}

func (m *manifest) fromCron(stored *client.Stored) error {
	cron, wrong, _ := validate.DecodeCron(stored.JSON)
	if wrong != nil {
		return wrong
	}
	var raw struct {
		Spec struct {
			WorkflowSpec json.RawMessage `json:"workflowSpec"`
		} `json:"spec"`
	}
	err := json.Unmarshal(stored.JSON, &raw)
	m.Metadata = schedule.Workflow(cron, time.Now()).ObjectMeta
	m.Spec = raw.Spec.WorkflowSpec
	return err
}

// controllerNamespaces are where the manifests put the controller: in Argo's place, or in its own.
var controllerNamespaces = []string{"tiphys", "argo"}

func addConfigMapFlag(cmd *cobra.Command, name *string) {
	cmd.Flags().StringVar(name, "configmap", manifestfile.ControllerConfigMap,
		"the controller's config map, for its workflowDefaults")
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

// clusterDefaults are the defaults that a cluster's workflows get, as far as the user may read them.
type clusterDefaults struct {
	*batch
	// controller may be nil.
	controller *config.Config
	// configMaps has those of each namespace that has been read.
	configMaps map[string][]*corev1.ConfigMap
	// unread says why some may be missing.
	unread error
}

// of returns the defaults of a document that goes to a namespace.
func (c *clusterDefaults) of(d *manifestfile.Document, namespace string) (*workflow.Workflow, manifestfile.Problems) {
	configMaps, read := c.configMaps[namespace]
	if !read {
		list, err := c.core.ConfigMaps(namespace).List(c.ctx, metav1.ListOptions{LabelSelector: config.DefaultsSelector})
		c.unread = cmp.Or(c.unread, err)
		for i := 0; err == nil && i < len(list.Items); i++ {
			configMaps = append(configMaps, &list.Items[i])
		}
		lazymap.Set(&c.configMaps, namespace, configMaps)
	}
	controller := cmp.Or(c.controller, &config.Config{})
	defaults, err := controller.DefaultsWith(configMaps)
	if err != nil {
		return controller.WorkflowDefaults, manifestfile.Problems{d.Problem("", "%v", err)}
	}
	return defaults, nil
}

// read returns the controller's configuration, or nil. Many users may not read its config map.
func (c *controllerConfig) read(b *batch) (*config.Config, error) {
	namespaces := controllerNamespaces
	if c.namespace != "" {
		namespaces = []string{c.namespace}
	}
	var failure error
	for _, namespace := range namespaces {
		configMap, err := c.readIn(b, namespace)
		if err != nil {
			failure = err
		}
		if configMap == nil {
			continue
		}
		settings, _, err := config.Parse(configMap.Data, config.DatabaseKeys...)
		if err != nil {
			return nil, fmt.Errorf("ConfigMap %s/%s: %w", namespace, configMap.Name, err)
		}
		return settings, nil
	}
	return nil, failure
}

// readIn returns nil and no error if the namespace has no such config map.
func (c *controllerConfig) readIn(b *batch, namespace string) (*corev1.ConfigMap, error) {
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

// templateResources reads each template resource once. One that we may not read is left for the controller to judge.
func templateResources(f *finder, namespace string) validate.Resources {
	read := func(ref workflow.WorkflowTemplateRef) (*workflow.WorkflowTemplate, error) {
		objects := f.workflows.In(namespace).Templates(ref.ClusterScope)
		switch stored, err := objects.Read(f.ctx, ref.Name); {
		case apierrors.IsNotFound(err):
			return nil, f.explainNotFound(objects, ref.Name, err)
		case err == nil:
			if wf, wrong, _ := validate.Decode(stored.JSON); wrong == nil {
				return &workflow.WorkflowTemplate{TypeMeta: wf.TypeMeta, ObjectMeta: wf.ObjectMeta, Spec: wf.Spec}, nil
			}
		}
		return nil, nil
	}
	answers := map[workflow.WorkflowTemplateRef]func() (*workflow.WorkflowTemplate, error){}
	return func(ref workflow.WorkflowTemplateRef) (*workflow.WorkflowTemplate, error) {
		if answers[ref] == nil {
			answers[ref] = sync.OnceValues(func() (*workflow.WorkflowTemplate, error) { return read(ref) })
		}
		return answers[ref]()
	}
}
