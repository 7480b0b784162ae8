package lookup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/tiphys-io/tiphys/internal/base/lazymap"
	"github.com/tiphys-io/tiphys/internal/kube/apicall"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
	"github.com/tiphys-io/tiphys/workflow/engine/reference"
)

func (f *Fetcher) fetchGrants(ctx context.Context, result *engine.Result) (learned bool, err error) {
	grants, err := f.Locks.Answer(ctx, f.Version, result)
	for node, grant := range grants {
		_, known := f.Facts.Grants[node]
		learned = learned || !known
		lazymap.Set(&f.Facts.Grants, node, grant)
	}
	return learned, err
}

func (f *Fetcher) fetchTemplate(ctx context.Context, ref workflow.WorkflowTemplateRef) (bool, error) {
	resource, err := f.Templates.Get(ctx, f.Name.Namespace, ref)
	if err == nil {
		lazymap.Set(&f.Facts.Templates, ref, resource)
	}
	return err == nil, err
}

func (f *Fetcher) fetchPackage(ctx context.Context, name string) (bool, error) {
	m := f.memory
	if f.Packages == nil {
		err := errors.New("there is no built-in store: install manifests/overlays/store")
		lazymap.Set(&f.Facts.Packages, name, facts.Package{Err: err})
		return true, nil
	}
	version, err := f.Packages.Latest(ctx, f.Name.Namespace, name)
	if err == nil {
		m.storeFailingSince = time.Time{}
	} else {
		m.storeFailingSince = cmp.Or(m.storeFailingSince, f.Input.Now)
		if f.Input.Now.Sub(m.storeFailingSince) < StorePatience {
			return false, fmt.Errorf("finding the latest version of package %q: %w", name, err)
		}
	}
	lazymap.Set(&f.Facts.Packages, name, facts.Package{Version: version, Err: err})
	return true, nil
}

func (f *Fetcher) fetchEntrypoint(need facts.EntrypointNeed) bool {
	if image, ok := f.Settings.Get().Images[need.Image]; ok {
		lazymap.Set(&f.Facts.Entrypoints, need.Image, facts.Entrypoint{Entrypoint: image.Entrypoint, Cmd: image.Cmd})
		return true
	}
	// The callback outlives this reconcile, and must not keep it in memory.
	enqueue := f.Enqueue
	name := f.Name
	answer, ok := f.Entrypoints.Get(name.Namespace, need, name.Name, func() { enqueue(name) })
	if !ok {
		f.Incomplete = true
		return false
	}
	lazymap.Set(&f.Facts.Entrypoints, need.Image, answer)
	return true
}

func (f *Fetcher) fetchConfigMap(ctx context.Context, name string) (bool, error) {
	if faults := validation.IsDNS1123Subdomain(name); len(faults) > 0 {
		lazymap.Set(&f.Facts.ConfigMaps, name, facts.ConfigMap{Err: errors.New(faults[0])})
		return true, nil
	}
	source := name
	if f.Version.Object.WantsCleanup() && f.Version.Object.DeletionTimestamp != nil {
		var err error
		source, err = f.Keeper.Resolve(ctx, f.Owner(), reference.Object{Kind: reference.ConfigMap, Name: name})
		if err != nil {
			return false, err
		}
	}
	var fact facts.ConfigMap
	configMap, err := f.Core.ConfigMaps(f.Name.Namespace).Get(ctx, source, metav1.GetOptions{})
	switch {
	case err == nil:
		fact.Object = &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Labels: configMap.Labels}, Data: configMap.Data}
	case apierrors.IsForbidden(err):
		fact.Err = err
	case !apierrors.IsNotFound(err):
		return false, fmt.Errorf("reading ConfigMap %q: %w", name, err)
	}
	lazymap.Set(&f.Facts.ConfigMaps, name, fact)
	return true, nil
}

// fetchMemos reads each cache once.
func (f *Fetcher) fetchMemos(ctx context.Context, keys []facts.MemoKey) (learned bool, err error) {
	wanted := map[string][]string{}
	for _, key := range keys {
		wanted[key.Cache] = append(wanted[key.Cache], key.Key)
	}
	for cache, keys := range wanted {
		memos, err := f.Memos.Load(ctx, f.Name.Namespace, cache, keys, f.Input.Now)
		if err != nil {
			return learned, err
		}
		for key, found := range memos {
			lazymap.Set(&f.Facts.Memos, facts.MemoKey{Cache: cache, Key: key}, found)
		}
		learned = true
	}
	return learned, nil
}

// These facts are about what the controller does not watch. Only a workflow's shutdown and deletion need them.

// ownObjects selects what is labelled with the workflow's name.
func (f *Fetcher) ownObjects() metav1.ListOptions {
	return metav1.ListOptions{LabelSelector: workflow.LabelWorkflow + "=" + f.Name.Name}
}

func (f *Fetcher) fetchAllPods(ctx context.Context) (bool, error) {
	pods := []*corev1.Pod{} // nil would mean that they were not listed
	err := apicall.Pages(f.ownObjects(), func(options metav1.ListOptions) (string, error) {
		page, err := f.Core.Pods(f.Name.Namespace).List(ctx, options)
		if err != nil {
			return "", err
		}
		for i := range page.Items {
			if pod := &page.Items[i]; workflow.OwnerUID(pod) == f.UID { // Argo's pods have no label with the UID
				pods = append(pods, pod)
			}
		}
		return page.Continue, nil
	})
	if err != nil {
		return false, fmt.Errorf("listing the workflow's pods: %w", err)
	}
	f.Facts.AllPods = pods
	return true, nil
}

// FetchNamespace learns whether the namespace takes pods. Any refusal for another reason says that it does.
func (f *Fetcher) FetchNamespace(ctx context.Context) (bool, error) {
	f.probed = true
	switch err := apicall.Probe(ctx, f.Core.Pods(f.Name.Namespace), f.Settings.ForEngine().ExecutorImage); {
	case apicall.Terminating(err):
		f.Facts.Namespace = facts.NamespaceTerminating
	case err == nil || apicall.Permanent(err) || apierrors.IsForbidden(err):
		f.Facts.Namespace = facts.NamespaceActive
	default:
		return false, fmt.Errorf("probing the namespace: %w", err)
	}
	return true, nil
}
