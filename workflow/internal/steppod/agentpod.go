package steppod

import (
	"cmp"
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/internal/protocol/agentapi"
	"github.com/tiphys-io/tiphys/internal/protocol/agenttask"
	"github.com/tiphys-io/tiphys/internal/protocol/artifactcreds"
	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/reason"
)

// annotationAgent holds the agent pod's Equipment.
const annotationAgent = "tiphys.io/agent"

// AgentRequest is all that a workflow's agent pod is made from.
type AgentRequest struct {
	// Request is that of the first step to need the pod. Its template and its node have no say.
	*Request
	// Secrets are for the headers of HTTP steps.
	Secrets []*corev1.SecretKeySelector
	Plugins []Plugin
	// Ignored is as in agentapi.Setup.
	Ignored []string
}

// Equipment is which steps an agent pod can run.
type Equipment struct {
	// Secrets has "name/key" for each that is mounted.
	Secrets []string `json:"secrets,omitempty"`
	Plugins bool     `json:"plugins,omitempty"`
}

// NewEquipment is that of a pod with those Secrets and no plugins.
func NewEquipment(secrets []*corev1.SecretKeySelector) (equipment Equipment) {
	for _, secret := range secrets {
		equipment.Secrets = append(equipment.Secrets, secret.Name+"/"+secret.Key)
	}
	slices.Sort(equipment.Secrets)
	equipment.Secrets = slices.Compact(equipment.Secrets)
	return equipment
}

// HasSecrets reports whether each of them is mounted.
func (e Equipment) HasSecrets(secrets []*corev1.SecretKeySelector) bool {
	lacks := func(secret string) bool { return !slices.Contains(e.Secrets, secret) }
	return !slices.ContainsFunc(NewEquipment(secrets).Secrets, lacks)
}

// podSettingsOf returns the part of a template, which may be nil, that the agent pod can have.
func podSettingsOf(t *workflow.Template) *workflow.Template {
	t = cmp.Or(t, &workflow.Template{})
	return &workflow.Template{PodSettings: t.PodSettings, Metadata: t.Metadata, PriorityClassName: t.PriorityClassName}
}

// FitsAgentPod reports whether a template asks nothing of its pod that the agent pod lacks. The boundary may be nil.
func FitsAgentPod(spec *workflow.Spec, template, boundary *workflow.Template) bool {
	if len(template.InitContainers)+len(template.Sidecars)+len(template.Inputs.Artifacts) > 0 || ptr.Deref(template.Daemon, false) {
		return false
	}
	own, around := podSettingsOf(template), podSettingsOf(boundary)
	own.NodeSelector = firstNonEmpty(own.NodeSelector, around.NodeSelector)
	own.Affinity = cmp.Or(own.Affinity, around.Affinity)
	own.Tolerations = firstNonEmpty(own.Tolerations, around.Tolerations)
	return equality.Semantic.DeepEqual(own, podSettingsOf(spec.TemplateDefaults))
}

// BuildAgent returns a workflow's agent pod, which has the pod settings of the workflow and of its templateDefaults.
func BuildAgent(r *AgentRequest) (*corev1.Pod, error) {
	b := &builder{Request: new(*r.Request), pod: &corev1.Pod{}}
	b.Name = workflow.AgentPodName(r.Workflow.Name)
	b.Template, b.Boundary = podSettingsOf(r.Workflow.Spec.TemplateDefaults), nil
	for _, stage := range []func(){
		b.setMetadata, b.setSettings, func() { b.addAgentContainers(r) }, b.applyPatches, b.fitAgentToPatch,
		b.detach, func() { b.instructAgentPod(r) }, b.attachVolumes,
	} {
		if stage(); b.err != nil {
			return nil, b.err
		}
	}
	return b.pod, nil
}

func (b *builder) addAgentContainers(r *AgentRequest) {
	spec := &b.pod.Spec
	main := b.ownContainer(workflow.MainContainer, b.Executor.AgentImage, b.forQuota(agentForQuota))
	b.addPlugins(r.Plugins) // they start first
	spec.Containers = append(spec.Containers, main)
	b.share(b.main(), argoVolume, agentapi.Dir)
	if len(r.Plugins) > 0 {
		b.keepAccountFromPlugins()
		b.runAsPluginsExpect()
	}
}

func (b *builder) fitAgentToPatch() {
	if b.main() == nil {
		b.failf("podSpecPatch: it removes the container %q", workflow.MainContainer)
	} else if b.Workflow.Spec.PodSpecPatch != "" || b.Template.PodSpecPatch != "" {
		b.yieldMainToPatch()
	}
}

// instructAgentPod sets what the controller relies on, whatever a patch has said.
func (b *builder) instructAgentPod(r *AgentRequest) {
	pod, wf, main := b.pod, b.Workflow, b.main()
	equipment := NewEquipment(r.Secrets)
	equipment.Plugins = len(r.Plugins) > 0
	pod.Labels[workflow.LabelComponent] = workflow.ComponentAgent
	pod.Annotations[annotationAgent] = string(encode(equipment))
	delete(pod.Annotations, workflow.AnnotationNodeID)
	delete(pod.Annotations, workflow.AnnotationNodeName)
	pod.Spec.RestartPolicy = corev1.RestartPolicyNever

	main.Image = b.Executor.AgentImage
	main.Command, main.Args = []string{"/" + execapi.AgentExecutable, agentapi.Serve, agentapi.Dir}, nil
	if credentials, needed := artifactcreds.SecretVolume(r.Secrets...); needed {
		pod.Spec.Volumes = append(pod.Spec.Volumes, credentials)
		addMount(main, artifactcreds.Mount())
		main.Command = append(main.Command, artifactcreds.Mount().MountPath)
	}
	agenttask.MountCA(&pod.Spec, main)
	uid := &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.uid"}}
	main.Env = append(main.Env, corev1.EnvVar{Name: agentapi.PodUIDVariable, ValueFrom: uid})

	setup := &agentapi.Setup{Workflow: agentapi.WorkflowMeta{Name: wf.Name, Namespace: wf.Namespace, UID: wf.UID}, Ignored: r.Ignored}
	for _, plugin := range r.Plugins {
		setup.Plugins = append(setup.Plugins, agentapi.Plugin{Container: plugin.Container.Name, Port: plugin.Port()})
	}
	addVariables(main, setup.Variables())
	if equipment.Plugins {
		pod.Spec.RestartPolicy = corev1.RestartPolicyOnFailure // for the plugins: an agent that was restarted counts as ended
		b.addTokenMaker(setup)
	}
}

// AgentState is what an agent pod says of itself.
type AgentState struct {
	Equipment
	// Running says that the agent is, and PluginsRunning that all the pod's containers are.
	Running, PluginsRunning bool
	// Starting says that the agent may be running although its kubelet has yet to say so, which takes that about a second.
	Starting bool
	// Ended says that the agent has. With Idle it held no step then, so none that it was offered has been started.
	Ended, Idle bool
	// Message says why the pod has ended, or what it waits for.
	Message string
}

// AssessAgent is Assess for an agent pod.
func AssessAgent(pod *corev1.Pod) AgentState {
	outcome := Assess(pod, nil)
	if outcome.Overdue != nil { // nothing that is waited for would bring the agent back
		outcome = *outcome.Overdue
	}
	state := AgentState{Message: outcome.Message, Ended: outcome.Phase.Finished(), Idle: ptr.Deref(outcome.ExitCode, "") == "0"}
	_ = json.Unmarshal([]byte(pod.Annotations[annotationAgent]), &state.Equipment) // if it was edited, the pod has none
	state.PluginsRunning = true
	for _, status := range pod.Status.ContainerStatuses {
		switch {
		case status.Name != workflow.MainContainer:
			if wait := status.State.Waiting; wait != nil {
				state.PluginsRunning = false
				state.Message = cmp.Or(state.Message, withDetail(wait.Reason, wait.Message))
			}
		case status.LastTerminationState.Terminated != nil:
			return AgentState{Ended: true, Message: "the agent has crashed, perhaps for lack of memory"}
		default:
			state.Running = status.State.Running != nil && !state.Ended
		}
	}
	waits := state.Message == "" || reason.IsStarting(state.Message)
	state.Starting = waits && !state.Running && !state.Ended && !state.Plugins && pod.Spec.NodeName != ""
	return state
}
