// Package steppod owns a step's pod: Build makes the pod that runs a template, and Assess reads the
// step's outcome from it. Both are pure; image entrypoints and logs are asked for and passed in.
package steppod

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

const (
	annotationDefaultContainer = "kubectl.kubernetes.io/default-container"
	// annotationReport marks a pod whose main container must end with a report.
	annotationReport = "tiphys.io/report"

	// The containers that Tiphys adds: the executor's, and the agent's before and after the step.
	initContainer = workflow.InitContainer
	loadContainer = workflow.LoadContainer
	waitContainer = workflow.WaitContainer
)

// Request is all that a step's pod is made from.
type Request struct {
	// Workflow gives the metadata and the spec-level pod settings, not expanded.
	Workflow *workflow.Workflow
	Node     *workflow.Node
	// Name is the pod's.
	Name string
	// Template has templateDefaults applied and is not expanded.
	Template *workflow.Template
	// Boundary is the enclosing steps or DAG template, if any. Its nodeSelector,
	// affinity and tolerations rank between the template's and the workflow's.
	Boundary *workflow.Template
	Scope    tmpl.Scope
	// SharedScope expands what all steps share: spec.podMetadata, spec.podSpecPatch and the controller's settings.
	// VolumeScope expands spec.volumes, which may name the outputs of earlier steps. Where they are nil, Scope is used.
	SharedScope, VolumeScope tmpl.Scope
	// CaptureResult says that something reads outputs.result.
	CaptureResult bool
	OnExit        bool
	// Remaining is the time until the workflow's deadline, or 0 if none applies.
	Remaining time.Duration
	// Deadline is when that time is up, for the step to see.
	Deadline time.Time
	// AvoidHosts are values of kubernetes.io/hostname to keep the pod from.
	AvoidHosts []string
	Executor   Executor
	// MainContainer holds defaults for the step's main containers, or is nil.
	MainContainer *corev1.Container
	// Volumes stand for the workflow's volumeClaimTemplates. Like its other volumes, they are attached if mounted.
	Volumes []corev1.Volume
	// Inputs are loaded before the step starts and Outputs saved after it. All are expanded and
	// located in full. An optional input that has no source is left out.
	Inputs, Outputs []workflow.Artifact
	// Logs says where to archive the log of each main container, by the container's name.
	Logs map[string]workflow.Artifact
	// Detached is the value of workflow.LabelDetached, if the pod is to have no owner reference.
	Detached string
	StandIn  *StandIn
	// Entrypoints holds the images that have been looked up so far.
	Entrypoints map[string]Entrypoint
	Admission   Admission
}

// Admission is what the cluster is known to do to the pod, or to ask of it.
type Admission struct {
	// Injects says that a long-lived container will be added.
	Injects bool
	// RefusesRoot says that a policy forbids a container that asks to be root.
	RefusesRoot bool
	// DemandsAmounts says that a ResourceQuota requires CPU and memory requests and limits on every container.
	DemandsAmounts bool
	// BoundsAmounts says that a LimitRange forbids the requests and limits that we would choose.
	BoundsAmounts bool
	// RefusesHooks says that a policy forbids a postStart hook.
	RefusesHooks bool
}

// Executor describes the containers that Tiphys adds to a pod.
type Executor struct {
	// Image has tiphys-exec, and AgentImage has that and tiphys-agent.
	Image, AgentImage string
	PullPolicy        corev1.PullPolicy
	// Defaults holds their resources, security context, environment and mounts, or is nil.
	Defaults *corev1.Container
	// StoreURL is where the built-in store is, or "". StoreCA is the PEM that vouches for it, if needed.
	StoreURL, StoreCA string
}

// Entrypoint is what an image runs by default, or why that is not known.
type Entrypoint struct {
	Entrypoint, Cmd []string
	Err             error
}

// NeedEntrypoint is the error that asks the caller to look an image up, with
// the pod's credentials, and call Build again.
type NeedEntrypoint struct {
	Image              string
	ServiceAccountName string
	PullSecrets        []string
}

func (e *NeedEntrypoint) Error() string {
	return fmt.Sprintf("the entrypoint of image %q is not known yet", e.Image)
}

// Build returns the pod for a step. It changes nothing that r points to, but the
// pod shares memory with it: copy the pod before editing its spec.
func Build(r *Request) (*corev1.Pod, error) {
	b := builder{Request: r, pod: &corev1.Pod{}}
	for _, stage := range stages {
		stage(&b)
		if b.err != nil {
			return nil, b.err
		}
	}
	return b.pod, nil
}

// stages first make the pod that the user described, then patch it, and only
// then add what a patch must not undo and what depends on the final command.
var stages = []func(*builder){
	(*builder).setMetadata,
	(*builder).setSettings,
	(*builder).setDeadline,
	(*builder).addMain,
	(*builder).liftDeadlineForPause,
	(*builder).addUserContainers,
	(*builder).applyPatches,
	(*builder).standIn,
	(*builder).attachVolumes,
	(*builder).allowSafeShutdown,
	(*builder).detach,
	(*builder).enforce,
	(*builder).checkEnv,
	(*builder).addArgoEnvironment,
	(*builder).stageLongArguments,
	(*builder).addLoader,
	(*builder).addSaver,
	(*builder).addCourier,
	(*builder).wrap,
	(*builder).shareProcesses,
	(*builder).instructAgents,
	(*builder).deliver,
	(*builder).attachVolumes, // those that our own containers were told to mount
	(*builder).attachTemplateVolumes,
	(*builder).recordLayout,
}

// A builder holds a pod under construction. The pod, its maps of metadata and
// its lists of containers and volumes are the builder's own; everything below
// them may be the request's, and is replaced rather than edited.
type builder struct {
	*Request
	pod *corev1.Pod
	// err is the first failure. Its stage runs to the end, and no later one runs.
	err error

	layout layout
	// mirrors names the init containers and sidecars that have main's mounts.
	mirrors []string
	// grace is how long a sidecar or a member has to end when the executor stops it.
	grace time.Duration

	files   []stagedFile
	wrapped []string    // the containers that run under the executor
	primary execapi.Run // what is asked so far of the executor in the container that has the inputs and outputs
	agents  []*agentContainer
	// patches holds what podSpecPatch says about Argo's containers, by their names.
	patches map[string][][]byte

	shutsDownSafely bool
}

// check records a failure, if err is one.
func (b *builder) check(err error) { b.err = cmp.Or(b.err, err) }

// checkField is check with the name of the field at fault in the message.
func (b *builder) checkField(field string, err error) {
	if err != nil {
		b.failf("%s: %w", field, err)
	}
}

func (b *builder) failf(format string, args ...any) { b.check(fmt.Errorf(format, args...)) }

// container returns the container of that name, init containers aside, or nil.
func (b *builder) container(name string) *corev1.Container {
	return findContainer(b.pod.Spec.Containers, name)
}

// main returns the container called main or, in a container set that has none, the first.
func (b *builder) main() *corev1.Container {
	return cmp.Or(b.container(workflow.MainContainer), b.container(b.layout.mains()[0]))
}

func findContainer(containers []corev1.Container, name string) *corev1.Container {
	for i := range containers {
		if containers[i].Name == name {
			return &containers[i]
		}
	}
	return nil
}

// containers yields the pod's init containers, then the others.
func (b *builder) containers(yield func(*corev1.Container) bool) {
	for _, list := range [][]corev1.Container{b.pod.Spec.InitContainers, b.pod.Spec.Containers} {
		for i := range list {
			if !yield(&list[i]) {
				return
			}
		}
	}
}

func (b *builder) sharedScope() tmpl.Scope { return cmp.Or(b.SharedScope, b.Scope) }

// expand replaces the tags in a field. Once the build has failed, it returns the field as written.
func expand[T any](b *builder, field string, v *T, scope tmpl.Scope) *T {
	if b.err != nil {
		return v
	}
	expanded, err := tmpl.ExpandAll(v, scope)
	b.checkField(field, err)
	return cmp.Or(expanded, v)
}

func (b *builder) expandText(field, text string) string { return *expand(b, field, &text, b.Scope) }

func (b *builder) setMetadata() {
	wf := b.Workflow
	labels, annotations := map[string]string{}, map[string]string{}
	shared := expand(b, "podMetadata", cmp.Or(wf.Spec.PodMetadata, &workflow.Metadata{}), b.sharedScope())
	own := expand(b, "metadata", &b.Template.Metadata, b.Scope)
	for _, metadata := range []*workflow.Metadata{shared, own} {
		maps.Copy(labels, metadata.Labels)
		maps.Copy(annotations, metadata.Annotations)
	}

	labels[workflow.LabelWorkflow] = wf.Name
	labels[workflow.LabelCompleted] = "false"
	setOrDelete(labels, workflow.LabelWorkflowUID, string(wf.UID))
	setOrDelete(labels, workflow.LabelInstanceID, wf.Labels[workflow.LabelInstanceID])
	delete(labels, workflow.LabelPodGC) // it says that the outcome is stored
	delete(labels, workflow.LabelOnExit)
	if b.OnExit {
		labels[workflow.LabelOnExit] = "true"
	}
	annotations[workflow.AnnotationNodeID] = b.Node.ID
	annotations[workflow.AnnotationNodeName] = b.Node.Name
	annotations[annotationDefaultContainer] = workflow.MainContainer
	setOrDelete(annotations, workflow.AnnotationRun, wf.Annotations[workflow.AnnotationRun])
	delete(annotations, annotationReport)
	delete(annotations, annotationDeadline)
	delete(annotations, annotationLayout)
	delete(annotations, workflow.AnnotationStopAt)

	b.pod.ObjectMeta = metav1.ObjectMeta{
		Name:            b.Name,
		Namespace:       wf.Namespace,
		Labels:          labels,
		Annotations:     annotations,
		Finalizers:      []string{workflow.PodFinalizer},
		OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(wf, workflow.GroupVersion.WithKind(workflow.Kind))},
	}
}

func setOrDelete(m map[string]string, key, value string) {
	if value == "" {
		delete(m, key)
		return
	}
	m[key] = value
}

// enforce sets what the controller relies on, whatever a patch has said.
func (b *builder) enforce() {
	for _, name := range b.layout.mains() {
		if b.container(name) == nil {
			b.failf("podSpecPatch: it removes the container %q", name)
		}
	}
	b.layout.Sidecars = slices.DeleteFunc(b.layout.Sidecars, func(name string) bool { return b.container(name) == nil })
	spec := &b.pod.Spec
	spec.RestartPolicy = corev1.RestartPolicyNever
	if b.Remaining != 0 && !b.shutsDownSafely {
		seconds := min(max(1, int64((b.Remaining-1)/time.Second)+1), math.MaxInt32) // the API server takes no more
		if spec.ActiveDeadlineSeconds == nil || seconds < *spec.ActiveDeadlineSeconds {
			spec.ActiveDeadlineSeconds = &seconds
		}
	}
	if len(b.AvoidHosts) > 0 {
		spec.Affinity = avoiding(spec.Affinity, b.AvoidHosts)
	}
}
