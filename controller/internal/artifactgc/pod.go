package artifactgc

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/tiphys-io/tiphys/internal/kube/mergepatch"
	"github.com/tiphys-io/tiphys/internal/protocol/agenttask"
	"github.com/tiphys-io/tiphys/internal/protocol/artifactcreds"
	"github.com/tiphys-io/tiphys/internal/protocol/artifactplugin"
	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
	"github.com/tiphys-io/tiphys/internal/protocol/gcrequest"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/platform"
)

// Argo marks its own such pods so, and expects it of those that it finds.
const (
	labelComponent     = "workflows.argoproj.io/component"
	component          = "artifact-gc"
	annotationStrategy = "workflows.argoproj.io/artifact-gc-strategy"
)

// maxNamePrefix leaves room for the rest of a pod's name in 253 bytes.
const maxNamePrefix = 220

// usualResources let the pod start under a ResourceQuota.
var usualResources = corev1.ResourceRequirements{
	Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("50m"), corev1.ResourceMemory: resource.MustParse("32Mi")},
	Limits: corev1.ResourceList{
		corev1.ResourceCPU: resource.MustParse("500m"), corev1.ResourceMemory: resource.MustParse("256Mi"),
	},
}

// buildPod names the pod after its work and its run, so that whoever finds it knows what its result means.
func buildPod(wf *workflow.Workflow, b *batch, settings platform.Settings) (*corev1.Pod, error) {
	call := gcrequest.Call{
		Access: artifactcreds.Mount().MountPath, TerminationLog: corev1.TerminationMessagePathDefault, List: b.list,
	}
	args, err := call.Args()
	if err != nil {
		return nil, err
	}
	patch := workflowPolicy(wf).PodSpecPatch
	spec, err := patched(podSpec(wf, b, args, settings), patch)
	if err != nil {
		return nil, fmt.Errorf("spec.artifactGC.podSpecPatch: %w", err)
	}
	for _, plugin := range b.plugins() {
		if err := addPlugin(spec, plugin); err != nil {
			return nil, fmt.Errorf("spec.artifactGC.podSpecPatch: %w", err)
		}
	}
	// The patch is for all of the workflow's pods, so it may name a plugin that only another one has.
	spec.Containers = slices.DeleteFunc(spec.Containers, func(c corev1.Container) bool {
		return artifactplugin.In(c.Name) != "" && c.Image == ""
	})
	if err := settings.SetPluginImages(spec); err != nil {
		return nil, err
	}
	spec.ServiceAccountName = cmp.Or(b.policy.ServiceAccountName, spec.ServiceAccountName)
	if err := settings.AdmitPod(wf.Namespace, spec); err != nil {
		return nil, err
	}
	strategy := workflow.ArtifactGCOnCompletion
	occasion := "wfcomp"
	if wf.DeletionTimestamp != nil {
		strategy = workflow.ArtifactGCOnDeletion
		occasion = "wfdel"
	}
	sum := sha256.Sum256([]byte(encode([]string{
		string(wf.UID), wf.Annotations[workflow.AnnotationRun], encode(b.list), encode(b.policy), patch,
	})))
	prefix := strings.TrimRight(wf.Name[:min(len(wf.Name), maxNamePrefix)], ".-")

	labels := maps.Clone(b.policy.PodMetadata.Labels)
	annotations := maps.Clone(b.policy.PodMetadata.Annotations)
	labels[workflow.LabelWorkflow] = wf.Name
	labels[workflow.LabelWorkflowUID] = string(wf.UID)
	labels[labelComponent] = component
	delete(labels, workflow.LabelCompleted) // with it, the pod would be taken for a step's
	annotations[annotationStrategy] = strategy
	return &corev1.Pod{Spec: *spec, ObjectMeta: metav1.ObjectMeta{
		Name: fmt.Sprintf("%s-artgc-%s-%x", prefix, occasion, sum[:6]), Labels: labels, Annotations: annotations,
		// It does not block its owner's deletion, which waits for it in any case.
		OwnerReferences: []metav1.OwnerReference{
			{APIVersion: workflow.GroupVersion.String(), Kind: workflow.Kind, Name: wf.Name, UID: wf.UID},
		},
	}}, nil
}

// podSpec meets the restricted Pod Security Standard.
func podSpec(wf *workflow.Workflow, b *batch, args []string, settings platform.Settings) *corev1.PodSpec {
	main := corev1.Container{
		Name: workflow.MainContainer, Image: settings.AgentImage, ImagePullPolicy: settings.PullPolicy,
		Command:                  append([]string{"/" + execapi.AgentExecutable}, args...),
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
		Resources:                *usualResources.DeepCopy(),
		SecurityContext: &corev1.SecurityContext{
			AllowPrivilegeEscalation: new(false), ReadOnlyRootFilesystem: new(true),
			Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
		},
	}
	if executor := settings.Executor; executor != nil { // for proxies and regions
		main.Env = executor.Env
		main.EnvFrom = executor.EnvFrom
		if len(executor.Resources.Requests)+len(executor.Resources.Limits) > 0 {
			main.Resources = executor.Resources
		}
	}
	spec := &corev1.PodSpec{
		RestartPolicy:                corev1.RestartPolicyNever,
		ActiveDeadlineSeconds:        new(int64(podTimeout / time.Second)),
		AutomountServiceAccountToken: new(false),
		ImagePullSecrets:             wf.EffectiveSpec().ImagePullSecrets,
		SecurityContext: &corev1.PodSecurityContext{
			RunAsNonRoot: new(true), SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		},
	}
	var buckets []*workflow.ArtifactLocation
	for i := range b.list.Buckets {
		buckets = append(buckets, &b.list.Buckets[i])
	}
	if len(b.plugins()) > 0 { // a plugin reads its Secrets from the API server
		spec.AutomountServiceAccountToken = nil
	}
	if volume, needed := artifactcreds.Volume(buckets...); needed {
		spec.Volumes = []corev1.Volume{volume}
		main.VolumeMounts = []corev1.VolumeMount{artifactcreds.Mount()}
	}
	agenttask.MountCA(spec, &main)
	spec.Containers = []corev1.Container{main}
	return spec
}

// addPlugin adds a plugin's container. It gets the settings of main, as patched, but not its credentials or other plugins.
func addPlugin(spec *corev1.PodSpec, name string) error {
	at := slices.IndexFunc(spec.Containers, func(c corev1.Container) bool { return c.Name == workflow.MainContainer })
	if at < 0 {
		return errors.New("it removes the container main")
	}
	main := &spec.Containers[at]
	plugin := main.DeepCopy()
	plugin.Name = artifactplugin.ContainerPrefix + name
	plugin.VolumeMounts = slices.DeleteFunc(plugin.VolumeMounts, func(m corev1.VolumeMount) bool {
		return m.Name == artifactcreds.Mount().Name || artifactplugin.In(m.Name) != ""
	})
	plugin.SecurityContext = cmp.Or(plugin.SecurityContext, &corev1.SecurityContext{})
	security, pod := plugin.SecurityContext, cmp.Or(spec.SecurityContext, &corev1.PodSecurityContext{})
	security.RunAsUser = cmp.Or(security.RunAsUser, pod.RunAsUser, new(int64(artifactplugin.AgentUser)))
	artifactplugin.Connect(main, plugin.Name)

	// Under Argo it is a regular container, so that is where a patch names it.
	if at := slices.IndexFunc(spec.Containers, func(c corev1.Container) bool { return c.Name == plugin.Name }); at >= 0 {
		var err error
		if plugin, err = mergepatch.Merge(plugin, []byte(encode(spec.Containers[at]))); err != nil {
			return err
		}
		spec.Containers = slices.Delete(spec.Containers, at, at+1)
	}
	artifactplugin.Add(spec, *plugin)
	return nil
}

func patched(spec *corev1.PodSpec, text string) (_ *corev1.PodSpec, err error) {
	if strings.TrimSpace(text) == "" {
		return spec, nil
	}
	patch := []byte(text)
	if !json.Valid(patch) { // YAML lacks some of JSON's escapes
		if patch, err = yaml.YAMLToJSON(patch); err != nil {
			return nil, err
		}
	}
	return mergepatch.Merge(spec, patch)
}
