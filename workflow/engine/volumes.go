package engine

import (
	"errors"
	"fmt"
	"maps"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

// provide asks for the claims and the disruption budget that the workflow brings with it.
func (p *pass) provide() error {
	var volumes []corev1.Volume
	var waits []error
	for i := range p.wf.Spec.VolumeClaimTemplates {
		template, err := tmpl.ExpandAll(&p.wf.Spec.VolumeClaimTemplates[i], p.globals)
		if err == nil {
			err = p.in.Settings.admitClaim(p.wf.Namespace, &template.Spec)
		}
		if err != nil {
			return fmt.Errorf("spec.volumeClaimTemplates[%d]: %w", i, err)
		}
		claim := &corev1.PersistentVolumeClaim{ObjectMeta: p.belonging(p.wf.Name+"-"+template.Name, template.Labels), Spec: template.Spec}
		claim.Annotations = template.Annotations
		if wantsCleanup(p.wf) { // the cleanup may mount it, after a foreground deletion
			claim.OwnerReferences, claim.Labels[workflow.LabelDetached] = nil, workflow.DetachedForCleanup
		}
		wait := p.provided(Reference{KindVolume, claim.Name})
		if errors.Is(wait, errBlocked) {
			p.newVolumes = append(p.newVolumes, claim)
		}
		waits = append(waits, wait)
		volumes = append(volumes, corev1.Volume{Name: template.Name, VolumeSource: corev1.VolumeSource{
			PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim.Name},
		}})
	}
	if err := errors.Join(append(waits, p.provideBudget())...); err != nil {
		return err
	}
	p.wf.Status.PersistentVolumeClaims = volumes
	return nil
}

func (p *pass) provideBudget() error {
	if p.wf.Spec.PodDisruptionBudget == nil {
		return nil
	}
	spec, err := tmpl.ExpandAll(p.wf.Spec.PodDisruptionBudget, p.globals)
	if err != nil {
		return fmt.Errorf("spec.podDisruptionBudget: %w", err)
	}
	wait := p.provided(Reference{KindBudget, p.wf.Name})
	if errors.Is(wait, errBlocked) {
		p.newBudget = &policyv1.PodDisruptionBudget{ObjectMeta: p.belonging(p.wf.Name, nil), Spec: *spec}
		if spec.Selector == nil {
			p.newBudget.Spec.Selector = &metav1.LabelSelector{MatchLabels: map[string]string{workflow.LabelWorkflow: p.wf.Name}}
		}
	}
	return wait
}

// provided returns nil if the object exists, or if a workflow that is on its way out can do without it.
func (p *pass) provided(object Reference) error {
	refusal, tried := p.in.Facts.Provided[object]
	switch {
	case tried && refusal == nil || p.deleting() || p.wf.Spec.Shutdown == workflow.ShutdownTerminate:
		return nil
	case !tried:
		return errBlocked
	}
	message := fmt.Sprintf("cannot create %s %q: %s", object.Kind, object.Name, refusal.Message)
	if !refusal.Permanent && p.wf.Spec.Shutdown == "" {
		return postponed(clip(message))
	}
	if object.Kind == KindVolume {
		message = "pvc create error: " + message // Argo's words, which clients match
	}
	return errors.New(clip(message))
}

func (p *pass) belonging(name string, labels map[string]string) metav1.ObjectMeta {
	meta := metav1.ObjectMeta{
		Name: name, Namespace: p.wf.Namespace, Labels: map[string]string{},
		OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(p.wf, workflow.GroupVersion.WithKind(workflow.Kind))},
	}
	maps.Copy(meta.Labels, labels)
	meta.Labels[workflow.LabelWorkflow], meta.Labels[workflow.LabelWorkflowUID] = p.wf.Name, string(p.wf.UID)
	return meta
}

// discardBelongings lists the disruption budget of a workflow that has just ended.
// Its volume claims hold data, so they stay until that end is stored.
func (p *pass) discardBelongings() {
	if p.wf.Spec.PodDisruptionBudget != nil {
		p.discard = append(p.discard, Reference{KindBudget, p.wf.Name})
	}
}
