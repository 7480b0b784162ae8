package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/tiphys-io/tiphys/internal/lazymap"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine"
)

const (
	// maxReads bounds the reading between two steps of the engine.
	maxReads = 64
	// cachePatience is how long a pod that we created may be missing from a lagging cache before it is read live.
	cachePatience = 30 * time.Second
	// pollInterval is how often a pod that exists, but that the cache does not show, is read.
	pollInterval = 5 * time.Second
	// storePatience is how long the store may fail to name a package's latest version before the step is told.
	storePatience = time.Minute
)

// fetch gets what it can of the facts that the engine needs, and reports whether that was anything.
func (p *pass) fetch(ctx context.Context, result *engine.Result) (learned bool, err error) {
	needs, facts, reads := &result.Needs, &p.memory.facts, 0
	note := func(got bool, readErr error) (more bool) {
		learned, err = learned || got, errors.Join(err, readErr)
		if got || readErr != nil {
			reads++
		}
		return reads < maxReads && readErr == nil
	}
	if needs.Namespace && !p.probed {
		note(p.fetchNamespace(ctx))
	}
	if needs.AllPods && facts.AllPods == nil {
		note(p.fetchAllPods(ctx))
	}
	if needs.Repository != nil && facts.Repository == nil {
		note(p.fetchRepository(ctx, *needs.Repository))
	}
	if needs.Baseline && facts.Baseline == nil {
		note(p.fetchBaseline(ctx, result.Workflow), nil)
	}
	if len(needs.Claims) > 0 {
		note(p.fetchGrants(ctx, result))
	}
	if keys := unanswered(needs.Memos, facts.Memos); len(keys) > 0 {
		note(p.fetchMemos(ctx, keys))
	}
	if nodeIDs := unanswered(needs.TaskResults, facts.TaskResults); len(nodeIDs) > 0 {
		note(p.fetchTaskResults(ctx, nodeIDs))
	}
	for _, ref := range unanswered(needs.Templates, facts.Templates) {
		if !note(p.fetchTemplate(ctx, ref)) {
			break
		}
	}
	for _, name := range unanswered(needs.Packages, facts.Packages) {
		if !note(p.fetchPackage(ctx, name)) {
			break
		}
	}
	for _, need := range needs.Entrypoints {
		note(p.fetchEntrypoint(need), nil)
	}
	for _, name := range needs.ConfigMaps {
		if !note(p.fetchConfigMap(ctx, name)) {
			break
		}
	}
	for _, name := range needs.Pods {
		if !note(p.fetchPod(ctx, name)) {
			break
		}
	}
	for _, need := range p.failedLast(needs.Logs) {
		if !note(p.fetchLog(ctx, need)) {
			break
		}
	}
	return learned, err
}

// unanswered leaves out what the engine goes on waiting for although it has this pass's answer.
func unanswered[K comparable, V any](needs []K, answers map[K]V) []K {
	return slices.DeleteFunc(slices.Clone(needs), func(need K) bool { _, ok := answers[need]; return ok })
}

func (p *pass) fetchGrants(ctx context.Context, result *engine.Result) (learned bool, err error) {
	grants, err := p.locks.answer(ctx, p.version, result)
	for node, grant := range grants {
		_, known := p.memory.facts.Grants[node]
		learned = learned || !known
		lazymap.Set(&p.memory.facts.Grants, node, grant)
	}
	return learned, err
}

func (p *pass) fetchTemplate(ctx context.Context, ref workflow.WorkflowTemplateRef) (bool, error) {
	resource, err := p.library.Get(ctx, p.name.Namespace, ref)
	if err == nil {
		lazymap.Set(&p.memory.facts.Templates, ref, resource)
	}
	return err == nil, err
}

func (p *pass) fetchPackage(ctx context.Context, name string) (bool, error) {
	m := p.memory
	if p.options.Store == nil {
		lazymap.Set(&m.facts.Packages, name, engine.Package{Err: errors.New("there is no built-in store: install manifests/overlays/store")})
		return true, nil
	}
	version, err := p.options.Store.Latest(ctx, p.name.Namespace, name)
	if err == nil {
		m.storeFailingSince = time.Time{}
	} else if m.storeFailingSince = cmp.Or(m.storeFailingSince, p.input.Now); p.input.Now.Sub(m.storeFailingSince) < storePatience {
		return false, fmt.Errorf("finding the latest version of package %q: %w", name, err)
	}
	lazymap.Set(&m.facts.Packages, name, engine.Package{Version: version, Err: err})
	return true, nil
}

func (p *pass) fetchEntrypoint(need engine.EntrypointNeed) bool {
	if image, ok := p.settings.get().Images[need.Image]; ok {
		lazymap.Set(&p.memory.facts.Entrypoints, need.Image, engine.Entrypoint{Entrypoint: image.Entrypoint, Cmd: image.Cmd})
		return true
	}
	queue, name := p.queue, p.name
	answer, ok := p.entrypoints.Get(name.Namespace, need, name.Name, func() { queue.Add(name) })
	if !ok {
		p.incomplete = true
		return false
	}
	lazymap.Set(&p.memory.facts.Entrypoints, need.Image, answer)
	return true
}

func (p *pass) fetchConfigMap(ctx context.Context, name string) (bool, error) {
	var fact engine.ConfigMap
	if faults := validation.IsDNS1123Subdomain(name); len(faults) > 0 {
		fact.Err = errors.New(faults[0])
		lazymap.Set(&p.memory.facts.ConfigMaps, name, fact)
		return true, nil
	}
	source := name
	if _, cleansUp := p.version.Object.Annotations[workflow.AnnotationOnDelete]; cleansUp && p.version.Object.DeletionTimestamp != nil {
		var err error
		if source, err = p.keeper.Resolve(ctx, p.owner(), engine.Reference{Kind: engine.KindConfigMap, Name: name}); err != nil {
			return false, err
		}
	}
	configMap, err := p.core.ConfigMaps(p.name.Namespace).Get(ctx, source, metav1.GetOptions{})
	switch {
	case err == nil:
		fact.Object = &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Labels: configMap.Labels}, Data: configMap.Data}
	case apierrors.IsForbidden(err):
		fact.Err = err
	case !apierrors.IsNotFound(err):
		return false, fmt.Errorf("reading ConfigMap %q: %w", name, err)
	}
	lazymap.Set(&p.memory.facts.ConfigMaps, name, fact)
	return true, nil
}

// fetchPod reads a pod that should exist and that the cache lacks, unless the cache is merely behind.
func (p *pass) fetchPod(ctx context.Context, name string) (bool, error) {
	m := p.memory
	if created, ok := m.unseen[name]; ok && !atLeast(p.podsAsOf, created.resourceVersion) {
		if deadline := created.at.Add(cachePatience); p.input.Now.Before(deadline) {
			p.retryAt(deadline)
			return false, nil
		}
	}
	pod, err := p.core.Pods(p.name.Namespace).Get(ctx, name, metav1.GetOptions{})
	switch {
	case err == nil && p.owns(pod):
		engine.TrimPod(pod)
		p.input.Pods[name] = pod
		p.retryAt(p.input.Now.Add(pollInterval))
	case err == nil || apierrors.IsNotFound(err):
		lazymap.Set(&m.facts.Gone, name, true)
	default:
		return false, fmt.Errorf("reading pod %q: %w", name, err)
	}
	delete(m.unseen, name)
	return true, nil
}

// owns reports whether a pod belongs to this run of this workflow.
func (p *pass) owns(pod *corev1.Pod) bool {
	return workflow.OwnerUID(pod) == p.memory.uid && workflow.SameRun(p.version.Object.Meta(), pod)
}
