package steppod

import (
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
	"github.com/tiphys-io/tiphys/workflow"
)

// courierContainer delivers a report that is too large for main's termination message. Otherwise it ends with main.
const courierContainer = workflow.CourierContainer

// It copies one file to its log.
var (
	courierRequests = amounts("10m", "16Mi")
	courierLimits   = amounts("100m", "64Mi")
)

// addCourier gives a courier to each pod whose outputs may be large.
func (b *builder) addCourier() error {
	if needed, err := b.reportsValues(); !needed {
		return err
	}
	resources := b.demanded(corev1.ResourceRequirements{Requests: courierRequests, Limits: courierLimits})
	if b.guaranteed() != nil && !b.Admission.BoundsAmounts {
		resources = corev1.ResourceRequirements{Requests: courierLimits, Limits: courierLimits}
	}
	container, err := b.ownContainer(courierContainer, b.Executor.Image, resources)
	if err != nil {
		return err
	}
	command := func(c execapi.Courier) []string { return append([]string{"/" + execapi.Executable}, c.Args()...) }
	container.Command = command(execapi.Courier{Peers: executorDir, Name: courierContainer, From: workflow.MainContainer})
	b.share(&container, executorVolume, executorDir)

	dismiss, err := json.Marshal(command(execapi.Courier{Peers: executorDir, Dismiss: true}))
	if err != nil {
		return err
	}
	b.pod.Annotations[workflow.AnnotationKillCommand+courierContainer] = string(dismiss)

	// It comes before the sidecars, so that none of their images holds it up.
	at := len(b.pod.Spec.Containers)
	for at > 0 && b.pod.Spec.Containers[at-1].Name != b.layout.Saver && !slices.Contains(b.layout.mains(), b.pod.Spec.Containers[at-1].Name) {
		at--
	}
	b.pod.Spec.Containers = slices.Insert(b.pod.Spec.Containers, at, container)
	b.layout.Courier = true
	return nil
}

// reportsValues says whether main's report may hold a result or a parameter.
func (b *builder) reportsValues() (bool, error) {
	if b.acts() {
		return b.layout.HTTP || len(b.agents[0].task.Parameters) > 0, nil
	}
	files, err := b.outputFiles()
	return err == nil && b.layout.hasMain() && (b.CaptureResult || len(files) > 0), err
}
