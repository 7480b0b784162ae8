// Package config reads Argo's workflow-controller-configmap: what Tiphys takes
// from it, and what it has to say about the rest. It does no I/O, so the
// controller and `tiphys check` reach the same verdict on a map.
package config

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/workflow"
)

// Config is one reading of the config map. The zero value holds the defaults.
type Config struct {
	// InstanceID and Namespace say which workflows are this controller's.
	InstanceID, Namespace string
	// Parallelism and NamespaceParallelism limit the workflows that run at once. Zero means no limit.
	Parallelism, NamespaceParallelism int
	// ResourceRateLimit limits the creation of pods. Zero means no limit.
	ResourceRateLimit RateLimit
	// InitialDelay is how long a new workflow is left alone.
	InitialDelay metav1.Duration

	WorkflowDefaults     *workflow.Workflow
	WorkflowRestrictions Restrictions
	// ArtifactRepository may name no location, and only ask for logs to be archived.
	ArtifactRepository *workflow.Repository
	ArtifactDrivers    []workflow.ArtifactDriver

	// Executor holds the resources, environment and security context of the containers that Tiphys adds to a pod.
	Executor           *corev1.Container
	ExecutorPullPolicy corev1.PullPolicy
	// MainContainer holds defaults for a step's own container.
	MainContainer *corev1.Container
	// Images supplies the entrypoints of images, which spares asking their registry.
	Images map[string]Image

	// DisableAgentPodCreation gives each HTTP step a pod of its own, and makes a plugin step an Error.
	DisableAgentPodCreation bool

	// FailedPodRestarts is how often a pod that its node has failed before its start is made again.
	FailedPodRestarts int32

	RetentionPolicy          *Retention
	PodGCGracePeriodSeconds  *int64
	PodGCDeleteDelayDuration *metav1.Duration

	// Persistence and Synchronization are nil if there is no such database.
	Persistence     *Persistence
	Synchronization *Synchronization

	NodeEvents, WorkflowEvents Events
	// MetricsTTL is how long a series of a custom metric outlives its last sample. Zero means for ever.
	MetricsTTL time.Duration
	// Metrics and Telemetry say where Argo's controller is scraped. They apply only in its Deployment.
	Metrics, Telemetry Endpoint
}

// Endpoint is where metrics are served. A field that is not set has Argo's default.
type Endpoint struct {
	Enabled *bool  `json:"enabled"`
	Path    string `json:"path"`
	Port    uint16 `json:"port"`
	Secure  *bool  `json:"secure"`
}

// LeaseName is Argo's, so that two controllers for the same workflows exclude each other in one namespace.
func (c *Config) LeaseName() string {
	if c.InstanceID == "" {
		return "workflow-controller"
	}
	return "workflow-controller-" + c.InstanceID
}

// RateLimit is a token bucket: Limit a second, and Burst at once.
type RateLimit struct {
	Limit float64 `json:"limit"`
	Burst int     `json:"burst"`
}

// Restrictions confine what a workflow may be.
type Restrictions struct {
	// TemplateReferencing is "", "Strict" or "Secure".
	TemplateReferencing string `json:"templateReferencing,omitempty"`
}

// Retention says how many finished workflows are kept, by their phase.
type Retention struct {
	Completed int `json:"completed,omitempty"`
	Failed    int `json:"failed,omitempty"`
	Errored   int `json:"errored,omitempty"`
}

// Image is what an image runs.
type Image struct {
	Entrypoint []string `json:"entrypoint,omitempty"`
	Cmd        []string `json:"cmd,omitempty"`
}

// Events switches a class of Kubernetes events.
type Events struct {
	Enabled *bool `json:"enabled,omitempty"`
}

// Finding is a setting that Tiphys does not act on.
type Finding struct {
	// Key may go on to name a field, as in "executor.image".
	Key, Reason string
}

func (f Finding) String() string { return f.Key + ": " + f.Reason }
