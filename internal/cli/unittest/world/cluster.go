package world

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/internal/base/lazymap"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
	"github.com/tiphys-io/tiphys/workflow/engine/platform"
	"github.com/tiphys-io/tiphys/workflow/engine/reference"
)

// imageEntrypoint stands for what an image runs, which only its registry knows.
const imageEntrypoint = "<entrypoint>"

// cluster is what a run adds to the cluster. No other workflow is there.
type cluster struct {
	memos    map[facts.MemoKey]memo
	packages map[string]string
	// granted counts the slots of each lock that this reconcile has given out.
	granted map[string]int
}

type memo struct {
	facts.Memo
	nodeID string
}

// configure sets up a controller that has the built-in store, and a plugin that takes any step.
func (w *world) configure() {
	w.in.Settings = platform.Settings{
		ExecutorImage: "tiphys-exec", AgentImage: "tiphys-agent", StoreURL: "https://store.invalid",
		Defaults: w.Defaults, MainContainer: w.Config.MainContainer, ArtifactDrivers: w.Config.ArtifactDrivers,
	}
	repository := w.Config.ArtifactRepository
	if !repository.Located() {
		repository = &workflow.Repository{Plugin: &workflow.PluginRepository{Name: workflow.StoreName}}
	}
	plugin := corev1.Container{Name: "stub", Image: "stub", Ports: []corev1.ContainerPort{{ContainerPort: 1}}}
	known := &w.in.Facts
	known.Repository = &facts.Repository{Status: &workflow.RepositoryStatus{Default: true, Repository: repository}}
	known.Plugins = &facts.Plugins{List: []facts.Plugin{{Name: plugin.Name, Container: plugin}}}
	known.Baseline, known.Namespace = &facts.Baseline{}, facts.NamespaceActive
	w.packages = maps.Clone(w.Packages)
}

// forgetLookups drops the answers that a run itself can change.
func (w *world) forgetLookups() {
	known := &w.in.Facts
	known.Grants, known.Memos, known.Packages, known.AllPods, w.granted = nil, nil, nil, nil, nil
}

// answer looks up each key that has no answer yet, and reports whether there was one.
func answer[K comparable, V any](answers *map[K]V, keys []K, lookUp func(K) V) (learned bool) {
	for _, key := range keys {
		if _, known := (*answers)[key]; !known {
			lazymap.Set(answers, key, lookUp(key))
			learned = true
		}
	}
	return learned
}

// lookUp answers the engine's needs, and reports whether it had any.
func (w *world) lookUp() bool {
	needs, known := &w.last.Needs, &w.in.Facts
	var images []string
	for _, need := range needs.Entrypoints {
		images = append(images, need.Image)
	}
	return slices.Contains([]bool{
		answer(&known.Templates, needs.Templates, w.template),
		answer(&known.ConfigMaps, needs.ConfigMaps, func(name string) facts.ConfigMap {
			return facts.ConfigMap{Object: w.configMap(w.in.Workflow.Namespace, name)}
		}),
		answer(&known.Packages, needs.Packages, w.latest),
		answer(&known.Memos, needs.Memos, w.recall),
		answer(&known.Gone, needs.Pods, func(string) bool { return true }),
		answer(&known.Entrypoints, images, func(string) facts.Entrypoint { return facts.Entrypoint{Entrypoint: []string{imageEntrypoint}} }),
		answer(&known.Provided, w.objectsToProvide(), func(reference.Object) *facts.CreateError { return nil }),
		w.listPods(),
		w.grant(needs.Locks),
	}, true)
}

func (w *world) template(ref workflow.WorkflowTemplateRef) facts.TemplateResource {
	found := w.Template(ref)
	if found == nil {
		w.fail(w.Problem("there is no %s %q beside the workflow; name its file or directory under uses", ref.Kind(), ref.Name))
	}
	return facts.TemplateResource{Object: found}
}

func (w *world) configMap(namespace, name string) *corev1.ConfigMap {
	found := w.ConfigMap(namespace, name)
	if found == nil {
		w.note(fmt.Sprintf("there is no ConfigMap %q; give its keys under configMaps, or name its file under uses", name))
	}
	return found
}

func (w *world) latest(name string) facts.Package {
	if w.packages[name] == "" {
		w.note(fmt.Sprintf("there is no package %q; give its latest version under packages", name))
	}
	return facts.Package{Version: w.packages[name]}
}

// publish makes the version of a package that a step has saved the latest.
func (w *world) publish(saved *workflow.Artifact) {
	if saved.Plugin == nil {
		return
	}
	if isPackage, _ := saved.Plugin.IsPackage(); isPackage { // the validator has read the configuration
		name, version, _ := strings.Cut(saved.Key(), "@")
		lazymap.Set(&w.packages, name, version)
	}
}

func (w *world) memoize() {
	for _, entry := range w.last.Before.Memoize {
		lazymap.Set(&w.memos, entry.MemoKey, memo{facts.Memo{Outputs: entry.Outputs, CreatedAt: w.in.Now}, entry.NodeID})
	}
}

func (w *world) recall(key facts.MemoKey) facts.Memo {
	entry := w.memos[key]
	for _, guess := range w.guessed[entry.nodeID] {
		w.demand(guess, "another step takes it from the cache")
	}
	return entry.Memo
}

func (w *world) objectsToProvide() (objects []reference.Object) {
	for _, claim := range w.last.Before.Claims {
		objects = append(objects, reference.Object{Kind: reference.PersistentVolumeClaim, Name: claim.Name})
	}
	if budget := w.last.Before.DisruptionBudget; budget != nil {
		objects = append(objects, reference.Object{Kind: reference.PodDisruptionBudget, Name: budget.Name})
	}
	return objects
}

func (w *world) listPods() bool {
	known := &w.in.Facts
	if !w.last.Needs.AllPods || known.AllPods != nil {
		return false
	}
	known.AllPods = []*corev1.Pod{}
	for _, name := range slices.Sorted(maps.Keys(w.pods)) {
		known.AllPods = append(known.AllPods, w.pods[name].object)
	}
	return true
}

// grant answers requests in their order. A slot is taken until the status that gives it back is stored.
func (w *world) grant(requests []facts.LockRequest) bool {
	if len(requests) > 0 && w.granted == nil {
		w.granted = map[string]int{}
		for _, holding := range w.in.Workflow.Status.Synchronization.Holdings() {
			w.granted[holding.Lock]++
		}
	}
	sizes := map[string]int{}
	isFull := func(lock string) bool {
		if _, known := sizes[lock]; !known {
			sizes[lock] = w.slots(workflow.ParseLockName(lock))
		}
		return w.granted[lock] >= sizes[lock]
	}
	for _, request := range requests {
		grant := facts.Grant{Granted: true}
		if i := slices.IndexFunc(request.Locks, isFull); i >= 0 {
			grant = facts.Grant{Lock: request.Locks[i], Message: "Waiting for " + workflow.StatusLockName(request.Locks[i])}
		} else {
			for _, lock := range request.Locks {
				w.granted[lock]++
			}
		}
		lazymap.Set(&w.in.Facts.Grants, request.NodeID, grant)
	}
	return len(requests) > 0
}

// slots gives one to a semaphore whose size is in a database.
func (w *world) slots(lock workflow.LockName) int {
	if lock.Kind != workflow.LockKindConfigMap {
		return 1
	}
	name, key := lock.ConfigMapKey()
	found := cmp.Or(w.ConfigMap(lock.Namespace, name), &corev1.ConfigMap{})
	size, err := strconv.Atoi(strings.TrimSpace(found.Data[key]))
	if err != nil {
		w.fail(w.Problem("a semaphore needs a number of slots; add configMaps: {%s: {%s: 1}}, or name that ConfigMap's file under uses",
			name, key))
		return 1
	}
	return size
}
