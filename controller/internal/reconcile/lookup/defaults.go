package lookup

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/singleflight"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/lru"

	"github.com/tiphys-io/tiphys/controller/internal/settings"
	"github.com/tiphys-io/tiphys/indexes"
	"github.com/tiphys-io/tiphys/internal/config"
	"github.com/tiphys-io/tiphys/internal/kube/apicall"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
)

// maxNamespaces bounds what is remembered of namespaces, which may come and go. Forgetting one costs a read.
const maxNamespaces = 4096

// Defaults gives each namespace's workflow defaults.
//
// They come from a cache, and so cost a workflow no call. The cache is doubted only where it is likely to be behind: until a live read
// has once agreed with it, since a namespace is often set up and used in one go; and before a workflow is refused.
type Defaults struct {
	core       corev1client.ConfigMapsGetter
	configMaps cache.Indexer
	settings   *settings.Source
	// parsed holds a parsedDefaults for each namespace, and confirmed has those whose cache a live read has agreed with.
	parsed, confirmed *lru.Cache
	reads             singleflight.Group
}

type parsedDefaults struct {
	*facts.Defaults
	versions string
	config   *config.Config
}

// NewDefaults takes the cache of the ConfigMaps that config.DefaultsSelector selects, with an index by namespace.
func NewDefaults(core corev1client.ConfigMapsGetter, configMaps cache.Indexer, settings *settings.Source) *Defaults {
	return &Defaults{
		core: core, configMaps: configMaps, settings: settings, parsed: lru.New(maxNamespaces), confirmed: lru.New(maxNamespaces),
	}
}

// TrimDefaults drops, in place, what is not read of such a ConfigMap. Its annotations may hold a second copy of it.
func TrimDefaults(configMap *corev1.ConfigMap) {
	configMap.Annotations, configMap.ManagedFields, configMap.BinaryData = nil, nil, nil
}

func (d *Defaults) inCache(namespace string) []*corev1.ConfigMap {
	return indexes.Find[corev1.ConfigMap](d.configMaps, cache.NamespaceIndex, namespace)
}

// Cached returns a namespace's defaults as the cache has them. They are shared, and must not be changed.
func (d *Defaults) Cached(namespace string) *facts.Defaults {
	return d.parse(namespace, d.inCache(namespace))
}

// get returns the defaults with which a workflow is to start. An error says that asking again may help.
func (d *Defaults) get(ctx context.Context, namespace string) (*facts.Defaults, error) {
	if _, confirmed := d.confirmed.Get(namespace); !confirmed {
		live, err, _ := d.reads.Do(namespace, func() (any, error) { return d.read(ctx, namespace) }) // a burst shares one
		return live.(*facts.Defaults), err
	}
	if cached := d.Cached(namespace); cached.Err == nil {
		return cached, nil
	}
	return d.read(ctx, namespace)
}

func (d *Defaults) read(ctx context.Context, namespace string) (*facts.Defaults, error) {
	var live []*corev1.ConfigMap
	err := apicall.Pages(metav1.ListOptions{LabelSelector: config.DefaultsSelector}, func(options metav1.ListOptions) (string, error) {
		page, err := d.core.ConfigMaps(namespace).List(ctx, options)
		if err != nil {
			return "", err
		}
		for i := range page.Items {
			live = append(live, &page.Items[i])
		}
		return page.Continue, nil
	})
	if apierrors.IsForbidden(err) { // the right has been withdrawn since the cache was filled, and waiting would not bring it back
		return d.Cached(namespace), nil
	}
	if err != nil {
		return nil, fmt.Errorf("reading the namespace's defaults: %w", err)
	}
	if versionsOf(live) == versionsOf(d.inCache(namespace)) {
		d.confirmed.Add(namespace, nil)
	} else {
		d.confirmed.Remove(namespace)
	}
	return d.parse(namespace, live), nil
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

func versionsOf(configMaps []*corev1.ConfigMap) string {
	versions := make([]string, len(configMaps))
	for i, configMap := range configMaps {
		versions[i] = configMap.ResourceVersion
	}
	slices.Sort(versions)
	return strings.Join(versions, " ")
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
