package sim

import (
	"fmt"
	"hash/fnv"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/controller"
	"github.com/tiphys-io/tiphys/internal/testing/sim/kube"
	"github.com/tiphys-io/tiphys/internal/testing/workflowgen"
	"github.com/tiphys-io/tiphys/workflow"
)

const (
	namespace = "default"
	// limitsMap has the sizes of the semaphores, and cleanupMap is what each cleanup uses.
	limitsMap  = "limits"
	cleanupMap = "cleanup"
	// cleanupInfix is in the name of a cleanup's node, before the number of the try.
	cleanupInfix = ".onDelete:"
	// maxTemplates keeps a schedule short. Faults meet more states in many small workflows than in a few large ones.
	maxTemplates = 5
	// always is a number of failures that no cleanup gets past.
	always = 1 << 30
)

// scenario is the workflows of a schedule and their limits. It is never changed, so schedules share it.
type scenario struct {
	number uint64
	plans  []*plan
	// parallelism is the controller's, or 0, and slots has the size of each lock by its full name.
	parallelism int
	slots       map[string]int
	// maxSize is the controller's MaxWorkflowSize, or 0 for the default.
	maxSize int
	// awaitsController is set if users submit only to a controller that works, which then sees each workflow arrive.
	awaitsController bool
}

// plan is a workflow to submit.
type plan struct {
	object *kube.Object
	spec   *workflow.Spec
	// deterministic is set if the workflow's result does not depend on timing.
	deterministic   bool
	cleanupFailures int
	// group is "" unless the workflow has a concurrency group.
	group  string
	policy workflow.GroupPolicy
	// follows is set if it is submitted only once the workflow before it has a status, and so may well run.
	follows bool
}

func newScenario(number uint64) *scenario {
	random := rand.New(rand.NewPCG(number, 2))
	s := &scenario{number: number, parallelism: oneOf(random, 0, 0, 1, 2), slots: map[string]int{}}
	// Workflows and steps have locks of their own, so that no order of taking them can deadlock.
	for _, level := range []string{"workflows", "steps"} {
		s.slots[mutexName(level)] = 1
		s.slots[semaphoreName(level)] = 1 + random.IntN(2)
	}
	locked := oneIn(random, 2)
	for _, name := range []string{"a", "b", "c"}[:oneOf(random, 1, 2, 2, 3)] {
		s.plans = append(s.plans, newPlan(random, name, locked))
	}
	s.maxSize = oneOf(random, 0, 0, 0, 0, 1<<10, 4<<10)
	if len(s.plans) > 1 && oneIn(random, 2) {
		s.addGroups(random)
	}
	return s
}

// addGroups puts most of the workflows in one concurrency group. It has the name of a mutex that they may use too.
func (s *scenario) addGroups(random *rand.Rand) {
	if oneIn(random, 2) {
		slices.Reverse(s.plans) // so that their names do not tell their ages
	}
	s.awaitsController = !oneIn(random, 4)
	mayEndEarly := false
	for i, p := range s.plans {
		p.follows = i > 0 && oneIn(random, 2)
		p.group = oneOf(random, "workflows", "workflows", "workflows", "workflows", "other")
		p.policy = oneOf(random, workflow.GroupQueue, workflow.GroupReplace, workflow.GroupReplace, workflow.GroupSkip)
		mayEndEarly = mayEndEarly || p.policy != workflow.GroupQueue
		annotations := map[string]string{
			workflow.AnnotationConcurrencyGroup: p.group, workflow.AnnotationConcurrencyPolicy: string(p.policy),
		}
		if oneIn(random, 2) {
			p.spec.WorkflowMetadata = &workflow.WorkflowMetadata{Annotations: annotations}
		} else {
			maps.Copy(annotations, p.object.Annotations)
			p.object.Annotations = annotations
		}
		if oneIn(random, 2) {
			p.spec.Priority = new(random.Int32N(int32(i + 1)))
		}
		p.object.Spec = []byte(asJSON(p.spec))
	}
	for _, p := range s.plans {
		p.deterministic = p.deterministic && !mayEndEarly
	}
}

func (p *plan) priority() int32 { return ptr.Deref(p.spec.Priority, 0) }

func mutexName(name string) string    { return workflow.MutexName(namespace, name) }
func semaphoreName(key string) string { return workflow.SemaphoreName(namespace, limitsMap, key) }

func newPlan(random *rand.Rand, name string, locked bool) *plan {
	var spec *workflow.Spec
	for least := 1 + random.IntN(3); spec == nil || len(spec.Templates) < least || len(spec.Templates) > maxTemplates; {
		spec = &workflowgen.Workflow().Example(int(random.Int32())).Spec
	}
	p := &plan{spec: spec, deterministic: !oneIn(random, 4)}
	p.object = &kube.Object{Resource: kube.Workflows, ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}
	if p.deterministic {
		removeRaces(spec)
	}
	for i := range spec.Templates {
		switch template := &spec.Templates[i]; {
		case template.Suspend != nil:
			template.Suspend.Duration = "5"
		case template.Container != nil && !p.deterministic && oneIn(random, 4):
			template.Daemon = new(true)
		case template.Container != nil && locked && oneIn(random, 2):
			template.Synchronization = drawLocks(random, "steps")
		}
	}
	if locked && oneIn(random, 2) {
		spec.Synchronization = drawLocks(random, "workflows")
		spec.Priority = new(random.Int32N(2))
	}
	if oneIn(random, 2) {
		spec.PodGC = &workflow.PodGC{DeleteDelayDuration: oneOf(random, "0s", "0s", ""), Strategy: oneOf(random,
			workflow.PodGCOnPodCompletion, workflow.PodGCOnPodCompletion, workflow.PodGCOnPodSuccess,
			workflow.PodGCOnWorkflowCompletion, workflow.PodGCOnWorkflowSuccess)}
	}
	if oneIn(random, 4) {
		spec.PodMetadata = &workflow.Metadata{Annotations: map[string]string{workflow.AnnotationShutdown: workflow.ShutdownWait}}
	}
	if oneIn(random, 6) {
		spec.TTLStrategy = &workflow.TTLStrategy{SecondsAfterCompletion: new(oneOf[int32](random, 0, 10))}
	}
	if oneIn(random, 3) {
		p.addCleanup(random)
	}
	p.object.Spec = []byte(asJSON(spec))
	return p
}

// removeRaces takes out the features whose result depends on which of two things comes first.
func removeRaces(spec *workflow.Spec) {
	exitOnly := func(hooks map[string]workflow.Hook) {
		maps.DeleteFunc(hooks, func(name string, _ workflow.Hook) bool { return name != workflow.ExitHook })
	}
	spec.ActiveDeadlineSeconds = nil
	exitOnly(spec.Hooks)
	for i := range spec.Templates {
		template := &spec.Templates[i]
		template.Timeout, template.FailFast = "", nil
		for _, group := range template.Steps {
			for _, step := range group {
				exitOnly(step.Hooks)
			}
		}
		if dag := template.DAG; dag != nil {
			dag.FailFast = new(false)
			for _, task := range dag.Tasks {
				exitOnly(task.Hooks)
			}
		}
	}
}

func drawLocks(random *rand.Rand, level string) *workflow.Synchronization {
	locks, which := &workflow.Synchronization{}, random.IntN(3)
	if which != 0 {
		locks.Mutexes = []workflow.Mutex{{Name: level}}
	}
	if which != 1 {
		limits := corev1.LocalObjectReference{Name: limitsMap}
		key := &corev1.ConfigMapKeySelector{LocalObjectReference: limits, Key: level}
		locks.Semaphores = []workflow.Semaphore{{ConfigMapKeyRef: key}}
	}
	return locks
}

// lockNames gives the full names of locks, which may be nil.
func lockNames(locks *workflow.Synchronization) (names []string) {
	if locks == nil {
		return nil
	}
	for _, mutex := range locks.Mutexes {
		names = append(names, mutexName(mutex.Name))
	}
	for _, semaphore := range locks.Semaphores {
		names = append(names, semaphoreName(semaphore.ConfigMapKeyRef.Key))
	}
	return names
}

func (p *plan) addCleanup(random *rand.Rand) {
	const name = "cleanup"
	container := &corev1.Container{Image: "busybox", Command: []string{"true"}}
	if oneIn(random, 2) {
		container.EnvFrom = []corev1.EnvFromSource{{
			ConfigMapRef: &corev1.ConfigMapEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: cleanupMap}},
		}}
	}
	p.spec.Templates = append(p.spec.Templates, workflow.Template{Name: name, Container: container})
	p.object.Annotations = map[string]string{workflow.AnnotationOnDelete: name}
	p.cleanupFailures = oneOf(random, 0, 0, 0, 1, 2, always)
	if oneIn(random, 5) {
		p.object.Annotations[workflow.AnnotationOnDeleteTimeout] = "30s"
	}
}

func (p *plan) template(name string) *workflow.Template {
	for i := range p.spec.Templates {
		if p.spec.Templates[i].Name == name {
			return &p.spec.Templates[i]
		}
	}
	return &workflow.Template{}
}

// install stores what is there before any workflow.
func (s *simulation) install() {
	create := func(namespace, name string, data map[string]string) {
		meta := metav1.ObjectMeta{Namespace: namespace, Name: name}
		s.must(s.api.Create(&kube.Object{Resource: kube.ConfigMaps, ObjectMeta: meta, Data: data}))
	}
	options := controller.DefaultOptions()
	size := func(key string) string { return strconv.Itoa(s.scenario.slots[semaphoreName(key)]) }
	create(options.Namespace, options.ConfigMap, map[string]string{
		"parallelism": strconv.Itoa(s.scenario.parallelism), "nodeEvents": "enabled: false", "workflowEvents": "enabled: false",
	})
	create(namespace, limitsMap, map[string]string{"workflows": size("workflows"), "steps": size("steps")})
	create(namespace, cleanupMap, map[string]string{"key": "value"})
}

// work is what a pod does if it is left alone.
type work struct {
	takes, shutsDownIn time.Duration
	// serves is set for a daemon that runs until it is stopped.
	serves   bool
	exitCode int32
	output   string
}

// workOf depends on nothing that a fault can change.
// It differs after each retry by a client, so that a pod of an earlier run can be told apart.
func (s *scenario) workOf(owner *workflowRecord, nodeName string) work {
	hash := fnv.New64a()
	_, _ = fmt.Fprint(hash, nodeName, owner.retries) // writing to a hash cannot fail
	random := rand.New(rand.NewPCG(s.number, hash.Sum64()))
	w := work{takes: oneOf(random, 0, 0, 2*time.Second, 25*time.Second), output: oneOf(random, `[%d]`, `[%d,"x"]`)}
	w.output = fmt.Sprintf(w.output, owner.retries)
	w.shutsDownIn = oneOf(random, 0, 3*time.Second)
	fails := oneIn(random, 4)
	if _, number, found := strings.Cut(nodeName, cleanupInfix); found {
		try, _ := strconv.Atoi(number)
		fails = try <= owner.plan.cleanupFailures
	}
	if fails {
		w.exitCode = int32(1 + owner.retries)
	}
	return w
}

func isCleanup(nodeName string) bool { return strings.Contains(nodeName, cleanupInfix) }

func (s *scenario) String() string {
	text := fmt.Sprintf("parallelism %d, locks %v\n", s.parallelism, s.slots)
	for _, p := range s.plans {
		text += fmt.Sprintf("workflow %s %v: %s\n", p.object.Name, p.object.Annotations, p.object.Spec)
	}
	return text
}
