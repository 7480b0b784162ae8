// Package standin lets the local cluster end a step without running it. It answers in place of the step's pod, or of the
// agent pod, in their own protocols, so the controller knows nothing of it. Which steps, and how, is for a Decider to say.
package standin

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/tiphys-io/tiphys/internal/base/lazymap"
	"github.com/tiphys-io/tiphys/internal/localcluster/node"
	"github.com/tiphys-io/tiphys/internal/protocol/agenttask"
	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine"
)

// A Decider is asked, concurrently, about each step that is about to run. It returns nil for one that is to.
type Decider func(context.Context, *Step) *Outcome

// A Step is the work of one node.
type Step struct {
	WorkflowUID types.UID
	NodeID      string
	// Digest covers all that the step is given, including the values of ConfigMaps and Secrets, and which volumes it has.
	// It leaves out what differs between any two runs. It is "" if some of that could not be read.
	Digest string
	// Outputs are the artifacts that it is to save, each with its whole location.
	Outputs []workflow.Artifact
	// Annotations are those of its pod that tell the controller how to read the pod.
	Annotations map[string]string
}

// An Outcome is how a step ends.
type Outcome struct {
	// Phase is Succeeded, Failed or Error. Message is the Error's, or else the step's termination message.
	Phase   workflow.Phase `json:"phase"`
	Message string         `json:"message,omitempty"`
	// ExitCode is that of a step that has Failed.
	ExitCode int32 `json:"exitCode,omitempty"`
	// Outputs names the artifacts that are where the step would have saved them.
	Outputs workflow.Outputs `json:"outputs,omitzero"`
	// Annotations are those of another Step, if the artifacts are where that one saved them.
	Annotations map[string]string `json:"annotations,omitempty"`
	// Daemon makes a step that succeeds ready instead, until it is stopped.
	Daemon bool `json:"-"`
}

// An Interceptor puts each step to its decider, and carries out the answer.
type Interceptor struct {
	Decider Decider
	// Core must be set before any pod is created.
	Core corev1client.CoreV1Interface
}

// Pod is a node.Options.StandIn.
func (in *Interceptor) Pod(ctx context.Context, pod *corev1.Pod) *node.Ending {
	id := pod.Annotations[workflow.AnnotationNodeID]
	if id == "" || pod.Name == workflow.AgentPodName(pod.Labels[workflow.LabelWorkflow]) {
		return nil
	}
	step := &Step{WorkflowUID: workflow.OwnerUID(pod), NodeID: id, Digest: in.digestPod(ctx, pod)}
	for key, value := range pod.Annotations {
		if strings.HasPrefix(key, "tiphys.io/") && key != workflow.AnnotationRun {
			lazymap.Set(&step.Annotations, key, value)
		}
	}
	saver, task := saverOf(pod)
	for _, output := range task.Outputs {
		step.Outputs = append(step.Outputs, output.Artifact)
	}
	if outcome := in.Decider(ctx, step); outcome != nil {
		return outcome.ending(pod, saver, task)
	}
	return nil
}

// taskOf returns nil unless the container is the agent.
func taskOf(container *corev1.Container) *agenttask.Task {
	if !slices.Contains(container.Command, "/"+execapi.AgentExecutable) { // The executor may come before it.
		return nil
	}
	data, err := execapi.StagedFile(0, engine.Getenv(container))
	task := &agenttask.Task{}
	if err != nil || json.Unmarshal(data, task) != nil {
		return nil
	}
	return task
}

// saverOf returns the container that stores the pod's artifacts and logs, or "" and an empty task.
func saverOf(pod *corev1.Pod) (string, *agenttask.Task) {
	for i := range pod.Spec.Containers {
		if task := taskOf(&pod.Spec.Containers[i]); task != nil && len(task.Outputs)+len(task.Logs) > 0 {
			return pod.Spec.Containers[i].Name, task
		}
	}
	return "", &agenttask.Task{}
}

// exitKilled is the exit code of a container that its node has killed.
const exitKilled = 128 + 9

func (o *Outcome) ending(pod *corev1.Pod, saver string, task *agenttask.Task) *node.Ending {
	has := func(name string) bool {
		return slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool { return c.Name == name })
	}
	main := workflow.MainContainer
	if !has(main) {
		main = pod.Spec.Containers[0].Name
	}
	ending := &node.Ending{Annotations: o.Annotations, Containers: map[string]node.ContainerEnding{}}
	if o.Phase == workflow.Error {
		ending.Reason, ending.Message = "Evicted", o.Message
		ending.Containers[main] = node.ContainerEnding{ExitCode: exitKilled}
		return ending
	}
	ending.Lingers = o.Daemon && o.Phase == workflow.Succeeded

	report, saved := &execapi.Report{}, o.saved(task)
	if saver == main {
		report.Saved = saved
	} else if saver != "" {
		message, _ := execapi.Encode(&execapi.Report{Saved: saved}, "", execapi.MaxMessage)
		ending.Containers[saver] = node.ContainerEnding{Message: message}
	}
	limit := execapi.MaxValue // With no courier, the report has no other way.
	if has(workflow.CourierContainer) {
		limit, report.Result = execapi.MaxMessage, o.Outputs.Result
	}
	for _, parameter := range o.Outputs.Parameters {
		if parameter.Value != nil {
			lazymap.Set(&report.Parameters, parameter.Name, string(*parameter.Value))
		}
	}
	message, lines := execapi.Encode(report, o.Message, limit)
	ending.Containers[workflow.CourierContainer] = node.ContainerEnding{Log: strings.Join(lines, "")}
	ending.Containers[main] = node.ContainerEnding{ExitCode: o.ExitCode, Message: message}
	return ending
}

// saved is an execapi.Report.Saved.
func (o *Outcome) saved(task *agenttask.Task) (saved []bool) {
	for _, output := range task.Outputs {
		saved = append(saved, workflow.FindArtifact(o.Outputs.Artifacts, output.Name) != nil)
	}
	for _, log := range task.Logs {
		saved = append(saved, workflow.FindArtifact(o.Outputs.Artifacts, log.Name) != nil)
	}
	return saved
}
