package detached

import (
	"context"
	"math"

	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/tiphys-io/tiphys/workflow"
)

// EnsurePDB keeps a workflow's safely shutting down pods from being evicted while they run.
func (k *Keeper) EnsurePDB(ctx context.Context, owner Owner) error {
	name := nameFor(owner, "shutdown", "")
	labels := owner.labels(workflow.DetachedForShutdown)
	if k.cached(pdbs, owner.Name.Namespace, name) != nil {
		return nil
	}
	_, err := k.policy.PodDisruptionBudgets(owner.Name.Namespace).Create(ctx, &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels},
		Spec: policyv1.PodDisruptionBudgetSpec{
			// Pods that no scalable controller owns can be counted only this way.
			MinAvailable: new(intstr.FromInt32(math.MaxInt32)),
			Selector:     &metav1.LabelSelector{MatchLabels: labels},
		},
	}, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}
