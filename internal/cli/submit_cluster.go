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

func (m *manifest) document(origin string) (manifestfile.Document, error) {
	m.APIVersion, m.Kind = workflow.GroupVersion.String(), workflow.Kind
	data, err := json.Marshal(m)
	return manifestfile.Document{File: origin, APIVersion: m.APIVersion, Kind: m.Kind, JSON: data}, err
}

// workflowFrom returns the one workflow that --from asks for.
func (o *submitOptions) workflowFrom(b *batch) (none manifestfile.Document, err error) {
	kind, name, _ := strings.Cut(o.from, "/")
	kind = strings.ToLower(kind)
	isCron, clusterScope := slices.Contains(cronNames, kind), slices.Contains(clusterTemplateNames, kind)
	if name == "" || !isCron && !clusterScope && !slices.Contains(templateNames, kind) {
		return none, fmt.Errorf("--from %q: want workflowtemplate/NAME, clusterworkflowtemplate/NAME or cronworkflow/NAME", o.from)
	}
	objects := b.workflows.Templates(clusterScope)
	if isCron {
		objects = b.workflows.Crons()
	}
	stored, err := objects.Read(b.ctx, name)
	if apierrors.IsNotFound(err) {
		err = b.explainNotFound(objects, name, err)
	}
	if err != nil {
		return none, err
	}
	if isCron {
		return documentOfCron(stored, o.workflowOfCron(b, stored))
	}
	m := manifest{Metadata: metav1.ObjectMeta{GenerateName: name + "-"}}
	if err := m.fromTemplate(stored.Summary, clusterScope); err != nil {
		return none, err
	}
	return m.document(o.from)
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

// workflowOfCron takes --scheduled-time, which it may read in the CronWorkflow's zone.
// A workflow for a past slot is named after it, and so counts as that slot's.
func (o *submitOptions) workflowOfCron(b *batch, stored *client.Stored) *workflow.Workflow {
	at, given := time.Now(), o.customization.scheduledTime
	cron := schedule.Summarize(stored.JSON, at)
	if given.isSet() {
		at, o.customization.scheduledTime = given.in(cron.Zone), timeFlag{}
	}
	if active, setting := cron.Cron.Status.Active, exclusion(cron.Cron); len(active) > 0 && setting != "" {
		b.note(fmt.Sprintf("note: this does not wait for %s, although %s; cron backfill would", active[0].Name, setting))
	}
	switch {
	case !given.isSet():
	case !cron.IsSlot(at):
		b.note(fmt.Sprintf("note: %s is no past slot of %s, so this makes up none", at.Format(time.RFC3339), cron.Cron.Name))
	case o.customization.name+o.customization.generateName != "":
		b.note("note: a slot is known by its workflow's name, so with another name this makes up none")
	case cron.FateOf(at) == schedule.Owed:
		return cron.Backfill(at)
	default:
		b.note(fmt.Sprintf("note: the slot at %s may have had a workflow already, and gets another", at.Format(time.RFC3339)))
	}
	wf := cron.WorkflowAt(at)
	wf.Name, wf.GenerateName = "", cron.Cron.Name+"-"
	return wf
}

// documentOfCron returns a workflow of a CronWorkflow, with the spec as that has stored it.
func documentOfCron(stored *client.Stored, wf *workflow.Workflow) (manifestfile.Document, error) {
	origin := "cronworkflow/" + stored.Summary.Name
	if _, wrong, _ := validate.DecodeCron(stored.JSON); wrong != nil {
		return manifestfile.Document{}, fmt.Errorf("%s: %w", origin, wrong)
	}
	var raw struct {
		Spec struct {
			WorkflowSpec json.RawMessage `json:"workflowSpec"`
		} `json:"spec"`
	}
	if err := json.Unmarshal(stored.JSON, &raw); err != nil {
		return manifestfile.Document{}, fmt.Errorf("%s: %w", origin, err)
	}
	m := manifest{Metadata: wf.ObjectMeta, Spec: raw.Spec.WorkflowSpec}
	return m.document(origin)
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
