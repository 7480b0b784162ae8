package load

import (
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/tiphys-io/tiphys/benchmarks/internal/rig"
	"github.com/tiphys-io/tiphys/workflow"
)

const (
	stepName   = "step"
	exitName   = "exit"
	outputName = "out"
	outputPath = "/tmp/out"

	// oversizedItems is the length of both of an oversized workflow's nested loops.
	oversizedItems = 1000
	// costlyCondition holds for the first item alone, and takes about a millisecond to say so.
	costlyCondition = "{{=count(1..1000, # <= asInt(item)) == 0}}"
)

// shape describes a workflow. It has one step, a chain of steps, or one loop.
type shape struct {
	steps int
	chain bool
	// keepRunning keeps the pods Running until the workflow is deleted.
	keepRunning bool
	// probe marks a workflow whose latency is the point. It skips the harness's own queues.
	probe   bool
	outputs bool
	// outputSize is the length of the output that the simulated kubelet reports for each step.
	outputSize  int
	exitHandler bool
	// oversized makes it a loop of loops that must be refused, and so has no steps that count.
	oversized bool
	// costlyItems, if set, makes its one step the only item of so many that costlyCondition lets run.
	costlyItems int
	// artifacts is nil unless the steps have any.
	artifacts *artifacts
	// url, if set, makes its steps HTTP steps.
	url string
	// slots, if set, is the size of the semaphore that the workflow must hold, and podTime is how long its pod runs.
	slots   int
	podTime time.Duration
}

// pods is how many the workflow must have, besides any agent pod.
func (s shape) pods() int {
	switch {
	case s.url != "":
		return 0
	case s.exitHandler:
		return s.steps + 1
	}
	return s.steps
}

// job is one workflow of a trial.
type job struct {
	shape
	name  string
	batch *batch

	// The tracker's lock guards these.
	submitted, podSeen time.Time
	phase              workflow.Phase
	created, finished  int
	marked             bool

	// Only the stand-ins use these. stored is the Workflow's metadata after the last write, which precedes the pods that
	// cause the next. runningPod is the pod of a job that is to be deleted while it runs.
	stored, runningPod *metav1.ObjectMeta
	owners             []metav1.OwnerReference
}

// workload turns jobs into API objects.
type workload struct {
	image     string
	simulated bool
}

func (w workload) container(j *job) corev1.Container {
	c := corev1.Container{Name: workflow.MainContainer, Image: w.image, ImagePullPolicy: corev1.PullIfNotPresent}
	c.Command = []string{"true"}
	if j.outputs {
		c.Command = []string{"sh", "-c", "echo ok > " + outputPath}
	}
	if j.artifacts != nil {
		c.Command = []string{"sh", "-c", appendLine}
	}
	return c
}

func (w workload) scheduler() string {
	if w.simulated {
		return rig.NoScheduler
	}
	return ""
}

func (w workload) workflow(j *job) *workflow.Workflow {
	step := workflow.Template{Name: stepName, Container: new(w.container(j))}
	if j.url != "" {
		step.Container, step.HTTP = nil, &workflow.HTTPRequest{URL: j.url}
	}
	if j.outputs {
		step.Outputs.Parameters = []workflow.Parameter{{Name: outputName, ValueFrom: &workflow.ValueFrom{Path: outputPath}}}
	}
	wf := &workflow.Workflow{
		TypeMeta:   metav1.TypeMeta{APIVersion: workflow.GroupVersion.String(), Kind: workflow.Kind},
		ObjectMeta: metav1.ObjectMeta{Name: j.name},
		Spec:       workflow.Spec{Entrypoint: stepName, Templates: []workflow.Template{step}},
	}
	wf.Spec.SchedulerName = w.scheduler()
	if j.slots > 0 {
		wf.Spec.Synchronization = rig.Semaphore()
	}
	if j.exitHandler {
		wf.Spec.OnExit = exitName
		wf.Spec.Templates = append(wf.Spec.Templates, workflow.Template{Name: exitName, Container: step.Container})
	}
	if callers := j.callers(); len(callers) > 0 {
		wf.Spec.Entrypoint = callers[0].Name
		wf.Spec.Templates = append(wf.Spec.Templates, callers...)
	}
	if j.artifacts != nil {
		j.artifacts.addTo(&wf.Spec)
	}
	return wf
}

// callers returns the templates that lead to the step, the entrypoint first.
func (s shape) callers() []workflow.Template {
	switch {
	case s.oversized:
		return []workflow.Template{
			{Name: "main", Steps: loop("inner", oversizedItems, "")},
			{Name: "inner", Steps: loop(stepName, oversizedItems, "")},
		}
	case s.costlyItems > 0:
		return []workflow.Template{{Name: "main", Steps: loop(stepName, s.costlyItems, costlyCondition)}}
	case s.steps == 1:
		return nil
	case s.chain:
		return []workflow.Template{{Name: "main", Steps: chain(s.steps)}}
	}
	return []workflow.Template{{Name: "main", Steps: loop(stepName, s.steps, "")}}
}

func loop(template string, items int, when string) [][]workflow.Step {
	sequence := &workflow.Sequence{Count: new(intstr.FromString(strconv.Itoa(items)))}
	return [][]workflow.Step{{{Name: "item", Template: template, WithSequence: sequence, When: when}}}
}

func chain(steps int) [][]workflow.Step {
	groups := make([][]workflow.Step, steps)
	for i := range groups {
		groups[i] = []workflow.Step{{Name: "s" + strconv.Itoa(i), Template: stepName}}
	}
	return groups
}

// pod returns the pod of a job's nth step, shaped like a controller's plain step.
func (w workload) pod(j *job, n int, owners []metav1.OwnerReference) *corev1.Pod {
	node := j.name + "[" + strconv.Itoa(n) + "]." + stepName
	id := workflow.NodeID(j.name, node)
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Name:            j.name + "-" + stepName + "-" + strconv.Itoa(n),
			Labels:          map[string]string{workflow.LabelWorkflow: j.name, workflow.LabelCompleted: "false"},
			Annotations:     map[string]string{workflow.AnnotationNodeName: node, workflow.AnnotationNodeID: id},
			Finalizers:      []string{workflow.PodFinalizer},
			OwnerReferences: owners,
		},
		Spec: corev1.PodSpec{
			RestartPolicy: corev1.RestartPolicyNever,
			SchedulerName: w.scheduler(),
			Containers:    []corev1.Container{w.container(j)},
		},
	}
}
