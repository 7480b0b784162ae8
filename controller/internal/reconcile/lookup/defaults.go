package lookup

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/lru"

	"github.com/tiphys-io/tiphys/controller/internal/settings"
	"github.com/tiphys-io/tiphys/internal/config"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
)

// Defaults gives each namespace's workflow defaults.
type Defaults struct {
	configMaps *WatchedConfigMaps
	settings   *settings.Source
	// parsed holds a parsedDefaults for each namespace.
	parsed *lru.Cache
}

type parsedDefaults struct {
	*facts.Defaults
	versions string
	config   *config.Config
}

// NewDefaults takes the cache of the ConfigMaps that config.DefaultsSelector selects, with an index by namespace.
func NewDefaults(core corev1client.ConfigMapsGetter, configMaps cache.Indexer, settings *settings.Source) *Defaults {
	watched := newWatchedConfigMaps(core, configMaps, metav1.ListOptions{LabelSelector: config.DefaultsSelector})
	return &Defaults{configMaps: watched, settings: settings, parsed: lru.New(maxNamespaces)}
}

// TrimDefaults drops, in place, what is not read of such a ConfigMap. Its annotations may hold a second copy of it.
func TrimDefaults(configMap *corev1.ConfigMap) {
	configMap.Annotations, configMap.ManagedFields, configMap.BinaryData = nil, nil, nil
}

// Cached returns a namespace's defaults as the cache has them. They are shared, and must not be changed.
func (d *Defaults) Cached(namespace string) *facts.Defaults {
	return d.parse(namespace, d.configMaps.cached(namespace))
}

// get returns the defaults with which a workflow is to start. An error says that asking again may help.
func (d *Defaults) get(ctx context.Context, namespace string) (*facts.Defaults, error) {
	usable := func(configMaps []*corev1.ConfigMap) bool { return d.parse(namespace, configMaps).Err == nil }
	configMaps, err := d.configMaps.get(ctx, namespace, usable)
	if err != nil {
		return nil, fmt.Errorf("reading the namespace's defaults: %w", err)
	}
	return d.parse(namespace, configMaps), nil
}

func (d *Defaults) parse(namespace string, configMaps []*corev1.ConfigMap) *facts.Defaults {
	current, versions := d.settings.Get(), versionsOf(configMaps)
	if len(configMaps) == 0 {
		return &facts.Defaults{Workflow: current.WorkflowDefaults}
	}
	item, _ := d.parsed.Get(namespace)
	if known, _ := item.(parsedDefaults); known.config == current && known.versions == versions {
		return known.Defaults
	}
	defaults := &facts.Defaults{}
	defaults.Workflow, defaults.Err = current.DefaultsWith(configMaps)
	d.parsed.Add(namespace, parsedDefaults{defaults, versions, current})
	return defaults
}

// FetchDefaults gives the engine the namespace's defaults, if the workflow has yet to take them. It takes them with its first
// status, so that no later edit changes or ends one that waits for its turn.
func (f *Fetcher) FetchDefaults(ctx context.Context) (err error) {
	wf := f.Version.Workflow
	isNew := wf.Status.Phase == "" && len(wf.Status.Nodes) == 0
	if wf.Spec.WorkflowTemplateRef != nil {
		isNew = isNew || wf.Status.StoredSpec == nil && !wf.Status.Phase.Finished()
	} else if wf.Annotations[workflow.AnnotationRun] != "" && !f.Version.Object.AsSubmitted() { // a retry may leave no node
		isNew = false
	}
	f.Facts.Defaults = nil
	if isNew {
		f.Facts.Defaults, err = f.Defaults.get(ctx, wf.Namespace)
	}
	return err
}
