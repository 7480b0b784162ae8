package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/yaml"

	"github.com/tiphys-io/tiphys/workflow"
)

// This test plays Argo's controller and executor. What it writes has an instance ID, which
// hides it from the controller under test until the label is removed.

const (
	argosLabel   = workflow.LabelInstanceID + ": argo"
	handOver     = `{"metadata": {"labels": {"` + workflow.LabelInstanceID + `": null}}}`
	labelReports = "workflows.argoproj.io/report-outputs-completed"
)

// takenOverSpec has a step for each state in which one can be found. Were the
// controller to run any of the first three itself, that would fail the workflow.
const takenOverSpec = `
  templates:
  - name: main
    steps:
    - - {name: recorded, template: argos}
    - - {name: ended, template: argos}
      - {name: running, template: locked}
    - - name: join
        template: echo
        arguments:
          parameters:
          - name: text
            value: "{{steps.recorded.outputs.parameters.said}} {{steps.ended.outputs.parameters.said}} {{steps.running.outputs.result}}"
  - name: argos
    container: {image: busybox, command: ["false"]}
    outputs: {parameters: [{name: said, valueFrom: {path: /tmp/said}}]}
  - name: locked
    synchronization: {mutexes: [{name: oar}]}
    container: {image: busybox, command: ["false"]}
  - name: echo
    inputs: {parameters: [{name: text}]}
    container: {image: busybox, command: [echo, "{{inputs.parameters.text}}"]}`

const waiterSpec = `
  templates:
  - {name: main, steps: [[{name: next, template: locked}]]}
  - name: locked
    synchronization: {mutexes: [{name: oar}]}
    container: {image: busybox, command: ["true"]}`

func TestTakeOverFromArgo(t *testing.T) {
	h := start(t)
	results := h.taskResults()
	mutex := h.namespace + "/Mutex/oar"
	holder := h.namespace + "/" + name + "/" + workflow.NodeID(name, name+"[1].running")

	wf := h.leftByArgo(name, takenOverSpec, `{mutex: {holding: [{mutex: `+mutex+`, holder: `+holder+`}]}}`,
		argoNode{"", "Steps", "Running", []string{"[0]"}, "templateName: main"},
		argoNode{"[0]", "StepGroup", "Succeeded", []string{"[0].recorded"}, "nodeFlag: {}"},
		argoNode{"[0].recorded", "Pod", "Succeeded", []string{"[1]"}, `templateName: argos, taskResultSynced: true, outputs: {exitCode: "0", parameters: [{name: said, value: one, valueFrom: {path: /tmp/said}}]}`},
		argoNode{"[1]", "StepGroup", "Running", []string{"[1].ended", "[1].running"}, "nodeFlag: {}"},
		argoNode{"[1].ended", "Pod", "Pending", nil, "templateName: argos, message: PodInitializing"},
		argoNode{"[1].running", "Pod", "Running", nil, "templateName: locked, taskResultSynced: false"},
	)
	waiter := h.leftByArgo("waiter", waiterSpec, `{mutex: {waiting: [{mutex: `+mutex+`, holder: `+holder+`}]}}`,
		argoNode{"", "Steps", "Running", []string{"[0]"}, "templateName: main"},
		argoNode{"[0]", "StepGroup", "Running", []string{"[0].next"}, "nodeFlag: {}"},
		argoNode{"[0].next", "Pod", "Pending", nil, "templateName: locked, synchronizationStatus: {waiting: " + mutex + "}"},
	)
	ended := h.argoPod(wf, "[1].ended", "true", corev1.PodSucceeded)
	running := h.argoPod(wf, "[1].running", `until [ -e "$WORK/open" ]; do sleep 0.1; done`, corev1.PodRunning)
	h.report(results, wf, "[1].ended", `"true"`, "{parameters: [{name: said, value: two, valueFrom: {path: /tmp/said}}]}")
	h.report(results, wf, "[1].running", `"false"`, "null")

	for _, pod := range []*corev1.Pod{ended, running} {
		_, err := h.kube.CoreV1().Pods(h.namespace).Patch(h.Context(), pod.Name, types.MergePatchType, []byte(handOver), metav1.PatchOptions{})
		h.must(err)
	}
	h.patch(handOver)
	h.await("the step that ended unseen is recorded", func(wf *workflow.Workflow) bool { return find(wf, "[1].ended").Phase == workflow.Succeeded })

	// The message is left out above, so that its arrival shows that the claim was judged.
	_, err := h.workflows.Patch(h.Context(), waiter.Name, []byte(handOver))
	h.must(err)
	waiter = h.awaitNamed(waiter.Name, "the claim is judged", func(wf *workflow.Workflow) bool {
		next := find(wf, "[0].next")
		return next.Message != "" || next.Phase != workflow.Pending
	})
	h.contains("the waiter's message", h.node(waiter, "[0].next").Message, "Waiting for "+mutex+" lock")
	equal(h, "the number of pods while Argo's step holds the mutex", len(h.pods()), 2)

	reported := `{"metadata": {"labels": {"` + labelReports + `": "true"}}, "outputs": {"result": "three"}}`
	_, err = results.Patch(h.Context(), h.node(wf, "[1].running").ID, types.MergePatchType, []byte(reported), metav1.PatchOptions{})
	h.must(err)
	h.open(running)

	wf = h.awaitEnd(workflow.Succeeded)
	equal(h, "what the last step was given", h.log(wf, "[2].join"), "one two three\n")
	equal(h, "the locks still held", len(wf.Status.Synchronization.Holdings()), 0)
	waiter = h.awaitNamed(waiter.Name, "the waiter ends", func(wf *workflow.Workflow) bool { return wf.Status.Phase.Finished() })
	equal(h, "the waiter's phase", waiter.Status.Phase, workflow.Succeeded)
	equal(h, "the pod that had ended", h.pod(wf, "[1].ended").UID, ended.UID)
	equal(h, "the pod that was running", h.pod(wf, "[1].running").UID, running.UID)
	equal(h, "the number of pods", len(h.pods()), 4)
	h.awaitRelease()
}

// argoNode is a node in a template of steps. Its path and children lack the workflow's name, and more is YAML.
type argoNode struct {
	path, kind, phase string
	children          []string
	more              string
}

// leftByArgo creates a running workflow.
func (h *harness) leftByArgo(name, spec, locks string, nodes ...argoNode) *workflow.Workflow {
	h.Helper()
	now, err := json.Marshal(metav1.Now())
	h.must(err)
	manifest := fmt.Sprintf(`
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  name: %s
  labels: {%s, %s: "false", %s: Running}
  annotations: {%s: v2}
spec:
  arguments: {}
  entrypoint: main%s
status:
  phase: Running
  startedAt: %s
  finishedAt: null
  conditions: [{type: PodRunning, status: "True"}]
  artifactGCStatus: {notSpecified: true}
  artifactRepositoryRef: {default: true, artifactRepository: {}}
  synchronization: %s
  nodes:`, name, argosLabel, workflow.LabelCompleted, workflow.LabelPhase, workflow.AnnotationPodNameFormat, spec, now, locks)
	for _, node := range nodes {
		id, display, fields := workflow.NodeID(name, name+node.path), name, []string{node.more}
		if node.path != "" {
			display = node.path[strings.LastIndex(node.path, ".")+1:]
			fields = append(fields, "boundaryID: "+name)
		}
		if node.phase == string(workflow.Succeeded) {
			fields = append(fields, "finishedAt: "+string(now))
		}
		children := slices.Clone(node.children)
		for i, path := range children {
			children[i] = workflow.NodeID(name, name+path)
		}
		manifest += fmt.Sprintf("\n    %s: {id: %[1]s, name: %q, displayName: %q, type: %s, phase: %s, templateScope: local/%s, startedAt: %s, children: [%s], %s}",
			id, name+node.path, display, node.kind, node.phase, name, now, strings.Join(children, ", "), strings.Join(fields, ", "))
	}
	data, err := yaml.YAMLToJSONStrict([]byte(manifest))
	h.must(err)
	_, err = h.workflows.Create(h.Context(), data)
	h.must(err)
	// A controller writes a status after the create. One that comes with it holds no lock.
	wf, err := h.workflows.Patch(h.Context(), name, []byte(`{"status":{"progress":"0/1"}}`))
	h.must(err)
	return wf
}

// argoPod creates a node's pod, in which wait outlives main, and returns it once it has a phase.
func (h *harness) argoPod(wf *workflow.Workflow, path, script string, phase corev1.PodPhase) *corev1.Pod {
	h.Helper()
	node := h.node(wf, path)
	container := func(name, script string) corev1.Container {
		return corev1.Container{
			Name: name, Image: "busybox", Command: []string{"sh", "-c", script},
			Env:          []corev1.EnvVar{{Name: "WORK", Value: "/var/run/argo"}, {Name: "ARGO_CONTAINER_NAME", Value: name}, {Name: "ARGO_NODE_ID", Value: node.ID}},
			VolumeMounts: []corev1.VolumeMount{{Name: "var-run-argo", MountPath: "/var/run/argo"}},
		}
	}
	pod, err := h.kube.CoreV1().Pods(h.namespace).Create(h.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Name:            workflow.PodName(&wf.ObjectMeta, node),
			Labels:          map[string]string{workflow.LabelWorkflow: wf.Name, workflow.LabelCompleted: "false", workflow.LabelInstanceID: "argo"},
			Annotations:     map[string]string{workflow.AnnotationNodeID: node.ID, workflow.AnnotationNodeName: node.Name, "kubectl.kubernetes.io/default-container": workflow.MainContainer},
			OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(wf, workflow.GroupVersion.WithKind(workflow.Kind))},
		},
		Spec: corev1.PodSpec{
			RestartPolicy:  corev1.RestartPolicyNever,
			Volumes:        []corev1.Volume{{Name: "var-run-argo", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}},
			InitContainers: []corev1.Container{container("init", "true")},
			Containers: []corev1.Container{
				container("wait", `until [ -e "$WORK/exitcode" ]; do sleep 0.1; done`),
				container(workflow.MainContainer, script+`; echo 0 > "$WORK/exitcode"`),
			},
		},
	}, metav1.CreateOptions{})
	h.must(err)
	h.eventually(pod.Name+" is "+string(phase), func() bool {
		pod = h.pod(wf, path)
		return pod.Status.Phase == phase && !slices.ContainsFunc(pod.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool { return s.State.Waiting != nil })
	})
	return pod
}

func (h *harness) report(results dynamic.ResourceInterface, wf *workflow.Workflow, path, completed, outputs string) {
	h.Helper()
	_, err := results.Create(h.Context(), h.parseObject(fmt.Sprintf(`
apiVersion: argoproj.io/v1alpha1
kind: WorkflowTaskResult
metadata:
  name: %s
  labels: {%s: %s, %s: %s}
  ownerReferences: [{apiVersion: argoproj.io/v1alpha1, kind: Workflow, name: %[3]s, uid: %[6]q}]
outputs: %s`, h.node(wf, path).ID, workflow.LabelWorkflow, wf.Name, labelReports, completed, wf.UID, outputs)), metav1.CreateOptions{})
	h.must(err)
}

func (h *harness) parseObject(manifest string) *unstructured.Unstructured {
	h.Helper()
	obj := &unstructured.Unstructured{}
	h.must(yaml.Unmarshal([]byte(manifest), obj))
	return obj
}

// taskResults defines the kind for as long as the test runs, unless the cluster has it from Argo.
func (h *harness) taskResults() dynamic.ResourceInterface {
	h.Helper()
	api := dynamic.NewForConfigOrDie(config)
	definitions := api.Resource(schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"})
	crd, err := definitions.Create(h.Context(), h.parseObject(`
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: workflowtaskresults.argoproj.io}
spec:
  group: argoproj.io
  scope: Namespaced
  names: {kind: WorkflowTaskResult, plural: workflowtaskresults}
  versions:
  - {name: v1alpha1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}`), metav1.CreateOptions{})
	if !apierrors.IsAlreadyExists(err) {
		h.must(err)
		h.Cleanup(func() { h.must(definitions.Delete(context.Background(), crd.GetName(), metav1.DeleteOptions{})) })
	}
	results := api.Resource(workflow.GroupVersion.WithResource("workflowtaskresults")).Namespace(h.namespace)
	h.eventually("task results are served", func() bool {
		_, err := results.List(h.Context(), metav1.ListOptions{})
		return err == nil
	})
	return results
}
