// Package platform holds what the controller's configuration means for a workflow, and what it keeps from one.
package platform

import (
	"regexp"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tiphys-io/tiphys/workflow"
)

// Settings are the controller's, and the same for all workflows.
type Settings struct {
	// ExecutorImage has tiphys-exec. AgentImage has tiphys-agent, which moves artifacts and runs resource and HTTP steps.
	ExecutorImage, AgentImage string
	PullPolicy                corev1.PullPolicy
	// Executor and MainContainer hold the config map's defaults for our containers and for the user's.
	Executor, MainContainer *corev1.Container
	// StoreURL is where pods reach the built-in store, or "" if there is none. StoreCA is the PEM that vouches for it, if needed.
	StoreURL, StoreCA string
	// StoreClaims and StoreSecrets hold the store's content and keys, in the controller's namespace.
	StoreClaims, StoreSecrets []string

	// Defaults fill in the labels, annotations and spec of a workflow when it first starts.
	Defaults *workflow.Workflow
	// TemplateReferencing is "", "Strict" or "Secure".
	TemplateReferencing string
	// Limited says that a workflow must be granted a lock request before it starts, even if it names no lock.
	Limited bool
	// FailedPodRestarts is how often a step's pod is replaced after its node has failed it before its start.
	FailedPodRestarts int32
	// TransientErrors, if set, matches more messages that retryPolicy OnTransientError covers.
	TransientErrors *regexp.Regexp
	// OwnAccount is the controller's service account, if that is known.
	OwnAccount types.NamespacedName
}

// ReferencingSecure also ends a workflow if its template changes. Under any TemplateReferencing it must use workflowTemplateRef.
const ReferencingSecure = "Secure"
