package workflow

import (
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// ContainerSet runs several containers in one pod, as a small graph.
type ContainerSet struct {
	Containers    []SetContainer       `json:"containers"`
	VolumeMounts  []corev1.VolumeMount `json:"volumeMounts,omitempty"`
	RetryStrategy *ContainerSetRetry   `json:"retryStrategy,omitempty"`
}

// SetContainer is a member of a container set.
type SetContainer struct {
	corev1.Container `json:",inline"`

	Dependencies []string `json:"dependencies,omitempty"`
}

// ContainerSetRetry reruns a member's command inside its container.
type ContainerSetRetry struct {
	Retries  *intstr.IntOrString `json:"retries"`
	Duration string              `json:"duration,omitempty"`
}

// ResourceAction acts on a Kubernetes object.
type ResourceAction struct {
	Action            string        `json:"action"`
	Manifest          string        `json:"manifest,omitempty"`
	ManifestFrom      *ManifestFrom `json:"manifestFrom,omitempty"`
	MergeStrategy     string        `json:"mergeStrategy,omitempty"`
	SetOwnerReference bool          `json:"setOwnerReference,omitempty"`
	SuccessCondition  string        `json:"successCondition,omitempty"`
	FailureCondition  string        `json:"failureCondition,omitempty"`
	Flags             []string      `json:"flags,omitempty"`
}

// ManifestFrom reads a manifest from an input artifact.
type ManifestFrom struct {
	Artifact *Artifact `json:"artifact"`
}

// HTTPRequest is a step that makes one request.
type HTTPRequest struct {
	Method             string        `json:"method,omitempty"`
	URL                string        `json:"url"`
	Headers            []HTTPHeader  `json:"headers,omitempty"`
	Body               string        `json:"body,omitempty"`
	BodyFrom           *HTTPBodyFrom `json:"bodyFrom,omitempty"`
	TimeoutSeconds     *int64        `json:"timeoutSeconds,omitempty"`
	SuccessCondition   string        `json:"successCondition,omitempty"`
	InsecureSkipVerify bool          `json:"insecureSkipVerify,omitempty"`
}

// HTTPBodyFrom is a request body that is not text.
type HTTPBodyFrom struct {
	Bytes []byte `json:"bytes,omitempty"`
}

// HTTPHeader is one request header.
type HTTPHeader struct {
	Name      string          `json:"name"`
	Value     string          `json:"value,omitempty"`
	ValueFrom *HTTPHeaderFrom `json:"valueFrom,omitempty"`
}

// HTTPHeaderFrom takes a header's value from a Secret.
type HTTPHeaderFrom struct {
	SecretKeyRef *corev1.SecretKeySelector `json:"secretKeyRef,omitempty"`
}

// Synchronization lists the locks that a workflow or a node must hold.
type Synchronization struct {
	Semaphores []Semaphore `json:"semaphores,omitempty"`
	Mutexes    []Mutex     `json:"mutexes,omitempty"`
}

// Semaphore is a lock with as many slots as a ConfigMap key says.
type Semaphore struct {
	ConfigMapKeyRef *corev1.ConfigMapKeySelector `json:"configMapKeyRef,omitempty"`
	Namespace       string                       `json:"namespace,omitempty"`
	Database        *DatabaseKey                 `json:"database,omitempty"`
}

// DatabaseKey names a semaphore in Argo's database.
type DatabaseKey struct {
	Key string `json:"key"`
}

// Mutex is a lock with one slot.
type Mutex struct {
	Name      string `json:"name,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	Database  bool   `json:"database,omitempty"`
}

// Memoize reuses the outputs of an earlier node with the same key.
type Memoize struct {
	Key    string `json:"key"`
	Cache  *Cache `json:"cache"`
	MaxAge string `json:"maxAge"`
}

// Cache names the ConfigMap that holds memoized outputs.
type Cache struct {
	ConfigMap *corev1.ConfigMapKeySelector `json:"configMap"`
}

// Metrics are the custom metrics of a workflow or a template.
type Metrics struct {
	Prometheus []Metric `json:"prometheus"`
}

// Metric is one custom metric.
type Metric struct {
	Name      string     `json:"name"`
	Help      string     `json:"help"`
	Labels    []KeyValue `json:"labels,omitempty"`
	When      string     `json:"when,omitempty"`
	Gauge     *Gauge     `json:"gauge,omitempty"`
	Counter   *Counter   `json:"counter,omitempty"`
	Histogram *Histogram `json:"histogram,omitempty"`
}

// Gauge is a custom metric that is set, raised or lowered.
type Gauge struct {
	Value     string `json:"value"`
	Realtime  *bool  `json:"realtime,omitempty"`
	Operation string `json:"operation,omitempty"`
}

// Counter is a custom metric that grows by Value.
type Counter struct {
	Value string `json:"value"`
}

// Histogram is a custom metric that observes Value.
type Histogram struct {
	Value   string        `json:"value"`
	Buckets []json.Number `json:"buckets"`
}
