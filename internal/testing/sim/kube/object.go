package kube

import (
	"encoding/json"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tiphys-io/tiphys/internal/kube/offload"
	"github.com/tiphys-io/tiphys/workflow"
)

// Resource is the plural name of a kind.
type Resource string

// The resources that can be written. The others in kinds are always empty.
const (
	Pods              Resource = "pods"
	ConfigMaps        Resource = "configmaps"
	DisruptionBudgets Resource = "poddisruptionbudgets"
	Workflows         Resource = workflow.Resource
	Segments          Resource = "workflowsegments"
)

var kinds = map[Resource]runtime.TypeMeta{
	Pods:                             {APIVersion: "v1", Kind: "Pod"},
	ConfigMaps:                       {APIVersion: "v1", Kind: "ConfigMap"},
	"secrets":                        {APIVersion: "v1", Kind: "Secret"},
	"namespaces":                     {APIVersion: "v1", Kind: "Namespace"},
	"persistentvolumeclaims":         {APIVersion: "v1", Kind: "PersistentVolumeClaim"},
	DisruptionBudgets:                {APIVersion: "policy/v1", Kind: "PodDisruptionBudget"},
	Workflows:                        {APIVersion: workflow.GroupVersion.String(), Kind: workflow.Kind},
	Segments:                         {APIVersion: offload.Resource.GroupVersion().String(), Kind: offload.Kind},
	workflow.CronResource:            {APIVersion: workflow.GroupVersion.String(), Kind: workflow.CronKind},
	workflow.TemplateResource:        {APIVersion: workflow.GroupVersion.String(), Kind: "WorkflowTemplate"},
	workflow.ClusterTemplateResource: {APIVersion: workflow.GroupVersion.String(), Kind: "ClusterWorkflowTemplate"},
}

func (r Resource) group() schema.GroupResource { return schema.GroupResource{Resource: string(r)} }

func (r Resource) custom() bool {
	return r == Segments || kinds[r].APIVersion == kinds[Workflows].APIVersion
}

// Key names an object.
type Key struct {
	Resource        Resource
	Namespace, Name string
}

// Object is one version of a pod, a ConfigMap, a workflow, a segment or a PodDisruptionBudget's metadata.
// Once stored it is never changed, so versions share their parts.
type Object struct {
	Resource Resource
	metav1.ObjectMeta

	PodSpec   *corev1.PodSpec
	PodStatus *corev1.PodStatus
	// Data is a ConfigMap's.
	Data map[string]string
	// Spec and Status are a workflow's.
	Spec, Status json.RawMessage
	// SegmentData is a JSON string.
	SegmentData json.RawMessage
}

// Key returns the object's name in full.
func (o *Object) Key() Key { return Key{o.Resource, o.Namespace, o.Name} }

// Copy returns a version whose labels, annotations and finalizers may be edited, and whose other parts may be replaced.
func (o *Object) Copy() *Object {
	next := *o
	next.Labels, next.Annotations = maps.Clone(o.Labels), maps.Clone(o.Annotations)
	next.Finalizers = slices.Clone(o.Finalizers)
	return &next
}

// RemoveFinalizer edits a copy.
func (o *Object) RemoveFinalizer(name string) {
	o.Finalizers = slices.DeleteFunc(o.Finalizers, func(finalizer string) bool { return finalizer == name })
}

// Ended reports whether a pod is in a phase that it never leaves.
func (o *Object) Ended() bool {
	return o.PodStatus.Phase == corev1.PodSucceeded || o.PodStatus.Phase == corev1.PodFailed
}

// Pod returns a pod that shares its parts with the object.
func (o *Object) Pod() *corev1.Pod {
	return &corev1.Pod{ObjectMeta: o.ObjectMeta, Spec: *o.PodSpec, Status: *o.PodStatus}
}
