package chaos

import (
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/tiphys-io/tiphys/benchmarks/internal/rig"
	"github.com/tiphys-io/tiphys/workflow"
)

// The limits that the workload runs into.
const (
	semaphoreSlots             = 3
	loopItems, loopParallelism = 4, 2
	maxRunning                 = 25
	// Workflows that are close in number share a mutex, so a long run goes through many names.
	mutexSpan = 50
	// Under faults, a workflow has this room. Every third has inputs that take more, and a segment for each step.
	maxWorkflowSize, ballastBytes = 8 << 10, 4 << 10
)

// A step's name tells the kubelet what its pod does. Any other step succeeds.
const (
	stepFlaky   = "flaky"   // fails at the first attempt
	stepDoomed  = "doomed"  // always fails
	stepEndless = "endless" // runs until it is deleted
	stepGuarded = "guarded" // holds a mutex
)

// cleanupInfix is in the name of each node of a cleanup on deletion.
const cleanupInfix = ".onDelete:"

type kind string

const (
	kindChain     kind = "chain"
	kindLoop      kind = "loop"
	kindFlaky     kind = "flaky"
	kindDoomed    kind = "doomed"
	kindSemaphore kind = "semaphore"
	kindMutex     kind = "mutex"
	kindCleanup   kind = "cleanup"
	kindSuspended kind = "suspended"
	// The user deletes these two once their last step runs.
	kindDropped        kind = "dropped"
	kindDroppedCleanup kind = "dropped-cleanup"
)

// kinds is the mix. Those with locks come several times in a row, so that they contend.
var kinds = []kind{
	kindChain, kindCleanup, kindMutex, kindMutex, kindLoop, kindFlaky, kindDropped, kindDoomed, kindSuspended,
	kindDroppedCleanup, kindSemaphore, kindSemaphore, kindSemaphore, kindSemaphore,
}

// plan is one workflow, and what must become of it. The expectations are written out, not computed by the engine.
type plan struct {
	name   string
	kind   kind
	number int
	// large is set if its nodes are to be offloaded.
	large bool
	// instance, if set, is the one that runs it. Its locks are then in the database.
	instance string
	// expires gives it a TTL of 0.
	expires bool
}

// The locks that two instances share.
const sharedSemaphore, sharedMutex = "slots", "the-mutex"

var sharedKinds = []kind{kindSemaphore, kindMutex, kindSemaphore, kindFlaky}

// newSharedPlan gives each kind to each instance in turn.
func newSharedPlan(number int) plan {
	kind, instance := sharedKinds[number/len(instances)%len(sharedKinds)], instances[number%len(instances)]
	return plan{name: fmt.Sprintf("%s-%d-%s", kind, number, instance), kind: kind, number: number, instance: instance, expires: number%3 == 0}
}

func newPlan(number int) plan {
	kind := kinds[number%len(kinds)]
	return plan{name: fmt.Sprintf("%s-%d", kind, number), kind: kind, number: number}
}

func (p plan) hasCleanup() bool { return p.kind == kindCleanup || p.kind == kindDroppedCleanup }

func (p plan) mutex() string {
	if p.instance != "" {
		return sharedMutex
	}
	return "mutex-" + strconv.Itoa(p.number/mutexSpan)
}

func (p plan) semaphore() *workflow.Synchronization {
	if p.instance != "" {
		return &workflow.Synchronization{Semaphores: []workflow.Semaphore{{Database: &workflow.DatabaseKey{Key: sharedSemaphore}}}}
	}
	return rig.Semaphore()
}

// phase is how the workflow ends if nobody deletes it.
func (p plan) phase() workflow.Phase {
	if p.kind == kindDoomed {
		return workflow.Failed
	}
	return workflow.Succeeded
}

// attempts lists the names of the nodes that have pods, less the workflow's name.
func (p plan) attempts() []string {
	switch p.kind {
	case kindLoop:
		return []string{"[0].first", "[1].item(0:0)", "[1].item(1:1)", "[1].item(2:2)", "[1].item(3:3)"}
	case kindFlaky:
		return []string{".first", ".flaky(0)", ".flaky(1)", ".last"}
	case kindDoomed:
		return []string{"[0].first", "[1].doomed(0)", "[1].doomed(1)"}
	case kindSemaphore:
		return []string{"[0].first", "[1].last"}
	case kindMutex:
		return []string{"[0].first", "[1].guarded", "[2].last"}
	case kindDropped, kindDroppedCleanup:
		return []string{"[0].first", "[1].endless"}
	}
	return []string{"[0].first", "[1].second", "[2].last"}
}

// outcome is how the pod of a node ends if it is left alone. Running means never.
func outcome(nodeName string) corev1.PodPhase {
	switch step := nodeName[strings.LastIndex(nodeName, ".")+1:]; {
	case step == stepFlaky+"(0)" || strings.HasPrefix(step, stepDoomed):
		return corev1.PodFailed
	case step == stepEndless:
		return corev1.PodRunning
	}
	return corev1.PodSucceeded
}

// workflow returns the object to submit. ttl may be nil.
func (p plan) workflow(ttl *workflow.TTLStrategy) *workflow.Workflow {
	const plain, retried, guarded = "plain", "retried", "guarded"
	container := &corev1.Container{Image: "busybox", Command: []string{"true"}}
	step := func(name, template string) []workflow.Step { return []workflow.Step{{Name: name, Template: template}} }
	first, last := step("first", plain), step("last", plain)
	main := workflow.Template{Name: "main", Steps: [][]workflow.Step{first, step("second", plain), last}}
	templates := []workflow.Template{{Name: plain, Container: container}}
	once := &workflow.RetryStrategy{Limit: new(intstr.FromInt32(1))}
	retry := workflow.Template{Name: retried, Container: container, RetryStrategy: once}
	wf := &workflow.Workflow{
		TypeMeta:   metav1.TypeMeta{APIVersion: workflow.GroupVersion.String(), Kind: workflow.Kind},
		ObjectMeta: metav1.ObjectMeta{Name: p.name},
		Spec: workflow.Spec{
			Entrypoint: main.Name, TTLStrategy: ttl, PodSettings: workflow.PodSettings{SchedulerName: rig.NoScheduler},
			// With no delay a pod's name is free again at once, which is the worst case for a second create.
			PodGC: &workflow.PodGC{Strategy: workflow.PodGCOnPodCompletion, DeleteDelayDuration: "0s"},
		},
	}
	if p.instance != "" {
		wf.Labels = map[string]string{workflow.LabelInstanceID: p.instance}
	}
	if p.expires {
		wf.Spec.TTLStrategy = &workflow.TTLStrategy{SecondsAfterCompletion: new(int32(0))}
	}
	if p.hasCleanup() {
		wf.Annotations = map[string]string{workflow.AnnotationOnDelete: plain}
	}
	switch p.kind {
	case kindLoop:
		loop := step("item", plain)
		loop[0].WithSequence = &workflow.Sequence{Count: new(intstr.FromInt32(loopItems))}
		main.Steps = [][]workflow.Step{first, loop}
		wf.Spec.Parallelism = new(int64(loopParallelism))
	case kindFlaky:
		templates = append(templates, retry)
		main.Steps, main.DAG = nil, &workflow.DAG{Tasks: []workflow.Task{
			{Step: first[0]}, {Step: step(stepFlaky, retried)[0], Depends: "first"}, {Step: last[0], Depends: stepFlaky},
		}}
	case kindDoomed:
		templates = append(templates, retry)
		main.Steps[1] = step(stepDoomed, retried)
	case kindSemaphore:
		main.Steps = [][]workflow.Step{first, last}
		wf.Spec.Synchronization = p.semaphore()
	case kindMutex:
		lock := &workflow.Synchronization{Mutexes: []workflow.Mutex{{Name: p.mutex(), Database: p.instance != ""}}}
		templates = append(templates, workflow.Template{Name: guarded, Container: container, Synchronization: lock})
		main.Steps[1] = step(stepGuarded, guarded)
	case kindDropped, kindDroppedCleanup:
		main.Steps = [][]workflow.Step{first, step(stepEndless, plain)}
	}
	if p.large {
		for i := range templates {
			templates[i].Inputs = p.ballast()
		}
	}
	wf.Spec.Templates = append(templates, main)
	return wf
}

// ballast is an input that does not compress.
func (p plan) ballast() workflow.Arguments {
	noise := make([]byte, ballastBytes)
	_, _ = rand.NewChaCha8([32]byte{byte(p.number)}).Read(noise) // it never fails
	value := workflow.Text(base64.StdEncoding.EncodeToString(noise))
	return workflow.Arguments{Parameters: []workflow.Parameter{{Name: "ballast", Value: &value}}}
}
