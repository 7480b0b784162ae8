package workflow

import (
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

// Data is a step whose result is what its source gives, after each transformation.
type Data struct {
	Source         DataSource       `json:"source"`
	Transformation []Transformation `json:"transformation"`
}

// DataSource is where a data step's first value comes from.
type DataSource struct {
	// ArtifactPaths gives the keys below its location.
	ArtifactPaths *Artifact `json:"artifactPaths,omitempty"`
}

// DataVariable is the name under which a Transformation sees the value so far.
const DataVariable = "data"

// Transformation makes a data step's next value.
type Transformation struct {
	Expression string `json:"expression"`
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
