package controller

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/controller/internal/archive"
	"github.com/tiphys-io/tiphys/controller/internal/artifactgc"
	"github.com/tiphys-io/tiphys/controller/internal/databases"
	"github.com/tiphys-io/tiphys/controller/internal/reconcile/lookup"
	"github.com/tiphys-io/tiphys/controller/internal/settings"
	"github.com/tiphys-io/tiphys/internal/kube/injection"
	"github.com/tiphys-io/tiphys/internal/kube/storedjson"
	"github.com/tiphys-io/tiphys/queue"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
	"github.com/tiphys-io/tiphys/workflow/engine/platform"
)

const (
	minWorkflowSize = 1 << 10
	maxOffloadedMiB = 1 << 20
	// maxLogSize bounds the memory of the pod-cleanup workers, each of which may hold a pod's logs.
	maxLogSize = 16 << 20
	// residentPerOffloaded is how many times MaxOffloadedMiB a namespace's running workflows may take in memory, where nothing is compressed.
	residentPerOffloaded = 4
)

// Options configure a controller. Start from DefaultOptions.
type Options struct {
	// Namespace is the controller's own, where its config map and its lease are.
	Namespace string
	// ManagedNamespace is the only one whose workflows are run. Empty leaves that to the config map, and then means all.
	ManagedNamespace string
	ConfigMap        string
	LeaderElection   bool
	// LeaseDuration is how long a standby waits for a leader that has fallen silent.
	LeaseDuration time.Duration
	// WaivedConfigKeys are keys of the config map to run without.
	WaivedConfigKeys []string
	// ServiceAccount is the controller's own, in Namespace. No workflow's pod may have it.
	ServiceAccount string
	// Pod is set if the controller runs in Argo's own Deployment, in place of Argo's image. It is the pod that it runs in.
	Pod *corev1.Pod
	// SharedLockNamespaces are those whose locks the workflows of any other may take. "*" stands for all.
	SharedLockNamespaces []string
	// TransientErrors, if set, matches more retryable errors: those of creating a pod, and the messages of failed attempts.
	TransientErrors *regexp.Regexp

	// MaxWorkflowSize is the size, in bytes, beyond which a workflow's nodes are compressed and, if need be, offloaded.
	MaxWorkflowSize int
	// MaxOffloadedMiB is how much the offloaded nodes of one namespace may take before its growing workflows are ended.
	MaxOffloadedMiB int

	// AlwaysOffload puts the nodes of every workflow in the database, if the config map offloads there at all.
	AlwaysOffload bool
	// NoArtifactGC keeps artifacts whatever their workflows ask.
	NoArtifactGC bool
	// History is the built-in history, which is off until it is given a file.
	History History

	// ProgressInterval is the longest time between two readings of a step's progress. Zero means that there are none.
	ProgressInterval time.Duration

	WorkflowWorkers int
	// QPS and Burst limit the API calls of the workflow workers together.
	QPS   float64
	Burst int

	PodCleanupWorkers int
	// PodCleanupQPS and PodCleanupBurst are a separate rate limit. Zero means as much as QPS and Burst.
	PodCleanupQPS   float64
	PodCleanupBurst int

	ExecutorImage      string
	ExecutorPullPolicy corev1.PullPolicy
	// AgentImage moves artifacts and runs resource and HTTP steps. It has the executor's pull policy.
	AgentImage string
	// ExecutorPlugins allows the plugins that ConfigMaps declare, and WorkflowExecutorPlugins those of spec.executorPlugins.
	ExecutorPlugins, WorkflowExecutorPlugins bool
	// Store is the built-in store, if there is one.
	Store Store
	// ResolveEntrypoint, if set, is asked in place of an image's registry.
	ResolveEntrypoint func(ctx context.Context, namespace string, need facts.EntrypointNeed) facts.Entrypoint
	// Injection, if set, keeps a step from sharing its processes with a sidecar that the cluster adds.
	// A cluster with no admission control needs none.
	Injection *injection.Detector
	// Backlog, if set, decides the order in which each queue's keys are worked on. No guarantee depends on that order.
	Backlog func(queue string) queue.Backlog[any]

	Log logrus.FieldLogger
	// Registerer receives the controller's metrics. It may be nil.
	Registerer prometheus.Registerer
}

// Store is what the controller needs of the built-in store.
type Store interface {
	settings.Store
	lookup.Packages
	artifactgc.Store
	archive.Store
}

// History configures the built-in history.
type History = databases.History

// DefaultOptions suit a busy cluster.
func DefaultOptions() Options {
	return Options{
		Namespace:         "tiphys",
		ConfigMap:         "workflow-controller-configmap",
		LeaseDuration:     15 * time.Second,
		MaxWorkflowSize:   storedjson.CompressAbove,
		MaxOffloadedMiB:   256,
		History:           History{TTL: 30 * 24 * time.Hour, LogSize: 1 << 20, LogQuota: 4 << 30},
		ProgressInterval:  time.Minute,
		WorkflowWorkers:   32,
		QPS:               500,
		Burst:             1000,
		PodCleanupWorkers: 32,
		ExecutorImage:     "tiphys-exec:dev",
		AgentImage:        "tiphys-agent:dev",
		Log:               logrus.StandardLogger(),
	}
}

func (o *Options) flags() settings.Flags {
	flags := settings.Flags{
		ConfigMap: cache.NewObjectName(o.Namespace, o.ConfigMap), ManagedNamespace: o.ManagedNamespace,
		WaivedKeys: o.WaivedConfigKeys, Store: o.Store, Check: databases.Check,
		Engine: platform.Settings{
			ExecutorImage: o.ExecutorImage, AgentImage: o.AgentImage, PullPolicy: o.ExecutorPullPolicy,
			TransientErrors: o.TransientErrors, OwnAccount: types.NamespacedName{Namespace: o.Namespace, Name: o.ServiceAccount},
			NoArtifactGC: o.NoArtifactGC,
		},
	}
	if o.History.File != "" {
		flags.Engine.Archived = labels.Everything()
	}
	return flags
}

func (o *Options) check() error {
	switch o.ExecutorPullPolicy {
	case "", corev1.PullAlways, corev1.PullIfNotPresent, corev1.PullNever:
	default:
		return errors.New("the executor's pull policy must be Always, IfNotPresent or Never")
	}
	switch {
	case o.Namespace == "" || o.ConfigMap == "":
		return errors.New("the controller's namespace and config map must be named")
	case o.LeaseDuration < time.Second || o.LeaseDuration%time.Second != 0: // a Lease holds whole seconds
		return errors.New("the lease's duration must be a whole number of seconds, and at least one")
	case o.WorkflowWorkers < 1 || o.PodCleanupWorkers < 1:
		return errors.New("there must be at least one workflow worker and one pod-cleanup worker")
	case o.MaxWorkflowSize < minWorkflowSize || o.MaxWorkflowSize > storedjson.CompressAbove:
		return fmt.Errorf("the size of a workflow must be from %d to %d bytes", minWorkflowSize, storedjson.CompressAbove)
	case o.MaxOffloadedMiB < 1 || o.MaxOffloadedMiB > maxOffloadedMiB:
		return fmt.Errorf("the offloaded nodes of a namespace must be allowed from 1 to %d MiB", maxOffloadedMiB)
	case o.QPS <= 0 || o.Burst < 1 || o.PodCleanupQPS < 0 || o.PodCleanupBurst < 0:
		return errors.New("QPS and burst must be positive")
	case o.History.LogSize > maxLogSize:
		return fmt.Errorf("the history keeps at most %d MiB of a log", maxLogSize>>20)
	case o.ExecutorImage == "" || o.AgentImage == "":
		return errors.New("the executor's image and the agent's must be named")
	}
	return nil
}
