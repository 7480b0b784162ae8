// Package platform holds what the controller's configuration means for a workflow, and what it keeps from one.
package platform

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/reference"
)

// Settings are the controller's, and the same for all workflows.
type Settings struct {
	// ExecutorImage has tiphys-exec. AgentImage has that and tiphys-agent, which moves artifacts and runs resource and HTTP steps.
	ExecutorImage, AgentImage string
	PullPolicy                corev1.PullPolicy
	// Executor and MainContainer hold the config map's defaults for our containers and for the user's.
	Executor, MainContainer *corev1.Container
	// StoreURL is where pods reach the built-in store, or "" if there is none. StoreCA is the PEM that vouches for it, if needed.
	StoreURL, StoreCA string
	// StoreClaims and StoreSecrets hold the store's content and keys, in the controller's namespace.
	StoreClaims, StoreSecrets []string
	// StoreGrantKey signs the grants by which Argo's server reads a workflow's artifacts from the store.
	StoreGrantKey []byte
	// ArtifactDrivers are the artifact plugins that workflows may name.
	ArtifactDrivers []workflow.ArtifactDriver

	// Defaults fill in the labels, annotations and spec of a workflow when it first starts.
	Defaults *workflow.Workflow
	// TemplateReferencing is "", "Strict" or "Secure".
	TemplateReferencing string
	// NoAgentPod gives each HTTP step a pod of its own, and leaves none for plugin steps.
	NoAgentPod bool
	// NoArtifactGC keeps the artifacts of each workflow that does not have artifact GC's finalizer yet.
	NoArtifactGC bool
	// Limited says that a workflow must be granted a lock request before it starts, even if it names no lock.
	Limited bool
	// FailedPodRestarts is how often a step's pod is replaced after its node has failed it before its start.
	FailedPodRestarts int32
	// Archived selects the workflows that are to have a record. It is nil if there is no archive.
	Archived labels.Selector
	// LabelsArchived says that the archive is one that Argo's server reads.
	LabelsArchived bool
	// TransientErrors, if set, matches more messages that retryPolicy OnTransientError covers.
	TransientErrors *regexp.Regexp
	// OwnAccount is the controller's service account, if that is known.
	OwnAccount types.NamespacedName
}

// Archives reports whether a workflow with these labels is to have a record.
func (s *Settings) Archives(workflowLabels map[string]string) bool {
	return s.Archived != nil && s.Archived.Matches(labels.Set(workflowLabels))
}

// ReferencingSecure also ends a workflow if its template changes. Under any TemplateReferencing it must use workflowTemplateRef.
const ReferencingSecure = "Secure"

// storePort is the name of the port to which the store's Service sends, in any pod that has its label.
const storePort = "tiphys-store"

// AdmitPod refuses a pod that would have the controller's own rights, or the store's content, keys or callers.
func (s *Settings) AdmitPod(namespace string, spec *corev1.PodSpec) error {
	account := cmp.Or(spec.ServiceAccountName, spec.DeprecatedServiceAccount)
	if account != "" && s.OwnAccount == (types.NamespacedName{Namespace: namespace, Name: account}) {
		return fmt.Errorf("the service account %q is the controller's, which no workflow may use", account)
	}
	if namespace != s.OwnAccount.Namespace {
		return nil
	}
	var err error
	reference.Visit(spec, func(kind reference.Kind, name *string) {
		err = cmp.Or(err, s.AdmitObject(namespace, reference.Object{Kind: kind, Name: *name}))
	})
	for i := range spec.Volumes {
		err = cmp.Or(err, s.admitVolume(namespace, &spec.Volumes[i]))
	}
	for _, container := range slices.Concat(spec.InitContainers, spec.Containers) {
		if slices.ContainsFunc(container.Ports, func(port corev1.ContainerPort) bool { return port.Name == storePort }) {
			err = cmp.Or(err, fmt.Errorf("the port name %q is the built-in store's, which no workflow may use", storePort))
		}
	}
	return err
}

func (s *Settings) admitVolume(namespace string, volume *corev1.Volume) error {
	switch {
	case volume.PersistentVolumeClaim != nil:
		claim := reference.Object{Kind: reference.PersistentVolumeClaim, Name: volume.PersistentVolumeClaim.ClaimName}
		return s.AdmitObject(namespace, claim)
	case volume.Ephemeral != nil && volume.Ephemeral.VolumeClaimTemplate != nil:
		return s.AdmitClaim(namespace, &volume.Ephemeral.VolumeClaimTemplate.Spec)
	case volume.CSI != nil && volume.CSI.NodePublishSecretRef != nil:
		return s.AdmitObject(namespace, reference.Object{Kind: reference.Secret, Name: volume.CSI.NodePublishSecretRef.Name})
	}
	return nil
}

// AdmitClaim refuses a claim that would be a copy of the store's volume.
func (s *Settings) AdmitClaim(namespace string, spec *corev1.PersistentVolumeClaimSpec) error {
	var err error
	if source := spec.DataSource; source != nil {
		err = s.AdmitObject(namespace, reference.Object{Kind: reference.Kind(source.Kind), Name: source.Name})
	}
	if source := spec.DataSourceRef; source != nil {
		if source.Namespace != nil {
			namespace = cmp.Or(*source.Namespace, namespace)
		}
		err = cmp.Or(err, s.AdmitObject(namespace, reference.Object{Kind: reference.Kind(source.Kind), Name: source.Name}))
	}
	return err
}

// AdmitObject refuses the store's own claims and Secrets.
func (s *Settings) AdmitObject(namespace string, object reference.Object) error {
	reserved := object.Kind == reference.PersistentVolumeClaim && slices.Contains(s.StoreClaims, object.Name) ||
		object.Kind == reference.Secret && slices.Contains(s.StoreSecrets, object.Name)
	if reserved && namespace == s.OwnAccount.Namespace {
		return fmt.Errorf("the %s %q is the built-in store's, which no workflow may use", object.Kind, object.Name)
	}
	return nil
}
