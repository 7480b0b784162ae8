package prepare

import (
	"errors"
	"fmt"
	"maps"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
	"github.com/tiphys-io/tiphys/workflow/engine/reference"
	"github.com/tiphys-io/tiphys/workflow/internal/annotated"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
	"github.com/tiphys-io/tiphys/workflow/reason"
	"github.com/tiphys-io/tiphys/workflow/wait"
)

// provideObjects asks for the PersistentVolumeClaims and the PodDisruptionBudget that the spec describes.
func (s start) provideObjects() error {
	wf := s.Workflow
	var volumes []corev1.Volume
	var missing []error
	for i := range wf.Spec.VolumeClaimTemplates {
		template, err := tmpl.ExpandAll(&wf.Spec.VolumeClaimTemplates[i], s.Values.Globals)
		if err == nil {
			err = s.Settings.AdmitClaim(wf.Namespace, &template.Spec)
		}
		if err != nil {
			return fmt.Errorf("spec.volumeClaimTemplates[%d]: %w", i, err)
		}
		claim := &corev1.PersistentVolumeClaim{Spec: template.Spec}
		claim.ObjectMeta = s.ownedMeta(wf.Name+"-"+template.Name, template.Labels)
		claim.Annotations = template.Annotations
		if annotated.WantsCleanup(wf.Annotations) { // the cleanup may mount it, after a foreground deletion
			claim.OwnerReferences = nil
			claim.Labels[workflow.LabelDetached] = workflow.DetachedForCleanup
		}
		err = s.provided(reference.Object{Kind: reference.PersistentVolumeClaim, Name: claim.Name})
		if errors.Is(err, facts.ErrPending) {
			s.Before.Claims = append(s.Before.Claims, claim)
		}
		missing = append(missing, err)
		volumes = append(volumes, corev1.Volume{Name: template.Name, VolumeSource: corev1.VolumeSource{
			PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim.Name},
		}})
	}
	if err := errors.Join(append(missing, s.provideDisruptionBudget())...); err != nil {
		return err
	}
	wf.Status.PersistentVolumeClaims = volumes
	return nil
}

func (s start) provideDisruptionBudget() error {
	wf := s.Workflow
	if wf.Spec.PodDisruptionBudget == nil {
		return nil
	}
	spec, err := tmpl.ExpandAll(wf.Spec.PodDisruptionBudget, s.Values.Globals)
	if err != nil {
		return fmt.Errorf("spec.podDisruptionBudget: %w", err)
	}
	err = s.provided(reference.Object{Kind: reference.PodDisruptionBudget, Name: wf.Name})
	if errors.Is(err, facts.ErrPending) {
		budget := &policyv1.PodDisruptionBudget{ObjectMeta: s.ownedMeta(wf.Name, nil), Spec: *spec}
		if spec.Selector == nil {
			budget.Spec.Selector = &metav1.LabelSelector{MatchLabels: map[string]string{workflow.LabelWorkflow: wf.Name}}
		}
		s.Before.DisruptionBudget = budget
	}
	return err
}

// provided returns nil if the object exists, or if a workflow that is on its way out can do without it.
func (s start) provided(object reference.Object) error {
	shutdown := s.Workflow.Spec.Shutdown
	refusal, tried := s.Facts.Provided[object]
	switch {
	case tried && refusal == nil || s.Workflow.Deleting() || shutdown == workflow.ShutdownTerminate:
		return nil
	case !tried:
		return facts.ErrPending
	}
	message := fmt.Sprintf("cannot create %s %q: %s", object.Kind, object.Name, refusal.Message)
	if !refusal.Permanent && shutdown == "" {
		return postponed{reason.Clip(message), wait.Lookup}
	}
	if object.Kind == reference.PersistentVolumeClaim {
		message = "pvc create error: " + message // Argo's words, which clients match
	}
	return errors.New(reason.Clip(message))
}

func (s start) ownedMeta(name string, labels map[string]string) metav1.ObjectMeta {
	wf := s.Workflow.Workflow
	meta := metav1.ObjectMeta{
		Name: name, Namespace: wf.Namespace, Labels: map[string]string{},
		OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(wf, workflow.GroupVersion.WithKind(workflow.Kind))},
	}
	maps.Copy(meta.Labels, labels)
	meta.Labels[workflow.LabelWorkflow] = wf.Name
	meta.Labels[workflow.LabelWorkflowUID] = string(wf.UID)
	return meta
}
