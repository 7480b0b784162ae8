// Package handback lets Argo's controller carry on with the pods that Tiphys made, as after `helm rollback`.
//
// Argo cannot read their outputs, signal their containers or remove their finalizers, and a controller that is told to stop
// cannot know which comes next. So a leader in Argo's Deployment marks the nodes whose outputs Argo must wait for, and leaves a
// pod behind. If Tiphys leads again, that pod goes. If Argo does, it looks after those pods until the last has ended.
//
// It never creates a step's pod, and writes no more of a workflow than the outcomes of those pods.
package handback

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	coordinationv1client "k8s.io/client-go/kubernetes/typed/coordination/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/controller/internal/settings"
	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/internal/kube/podexec"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine"
)

// PodSelector matches the pods that Tiphys made and no controller has finished with.
const PodSelector = ownPods + "false"

const ownPods = workflow.LabelWorkflow + "," + workflow.LabelWorkflowUID + "," + workflow.LabelCompleted + "="

// workers is how many workflows are dealt with at once.
const workers = 16

// Service is what both the leader that stops and the pod that it leaves have to work with.
type Service struct {
	Core     corev1client.CoreV1Interface
	Leases   coordinationv1client.LeaseInterface
	Client   *stored.Client
	Exec     *podexec.Client
	Settings *settings.Source
	// Pod is the one that this process runs in. It is nil for a hand-back that somebody has started by hand.
	Pod *corev1.Pod
	Log logrus.FieldLogger

	// unread has, by a pod's UID, the time at which its report was first out of reach.
	unread sync.Map
}

// A group is the pods of one workflow.
type group struct {
	name cache.ObjectName
	pods []*corev1.Pod
	// gone have left the watch: they were deleted, or Argo has finished with them.
	gone []*corev1.Pod
}

func byWorkflow(pods []*corev1.Pod) map[cache.ObjectName]group {
	groups := map[cache.ObjectName]group{}
	for _, pod := range pods {
		name := cache.NewObjectName(pod.Namespace, pod.Labels[workflow.LabelWorkflow])
		groups[name] = group{name: name, pods: append(groups[name].pods, pod)}
	}
	return groups
}

// load returns nil if the workflow has gone, or cannot be understood.
func (s *Service) load(ctx context.Context, name cache.ObjectName) (*stored.Version, error) {
	obj, err := s.Client.GetWhole(ctx, name)
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	version, err := s.Client.Load(ctx, obj, nil)
	if err == nil && version.StatusErr != nil {
		s.Log.WithField("workflow", name.String()).WithError(version.StatusErr).Warn("Cannot hand a workflow back")
		return nil, nil //nolint:nilerr // another try would read the same
	}
	return version, err
}

// nodeOf returns nil for a pod that is no step of this run of the workflow.
func nodeOf(wf *workflow.Workflow, pod *corev1.Pod) *workflow.Node {
	if workflow.OwnerUID(pod) != wf.UID || !workflow.SameRun(&wf.ObjectMeta, pod) {
		return nil
	}
	return wf.Status.Nodes[pod.Annotations[workflow.AnnotationNodeID]]
}

// store replaces some nodes, provided that the workflow is still that version.
func (s *Service) store(ctx context.Context, version *stored.Version, nodes []*workflow.Node) error {
	if len(nodes) == 0 {
		return nil
	}
	next, err := version.Next(withNodes(version.Workflow, nodes), false, nil)
	if err != nil {
		return err
	}
	return s.Client.Update(ctx, next)
}

// tend does what is due for the pods of one workflow, and reports whether nothing more will be.
func (s *Service) tend(ctx context.Context, g group) (done bool, err error) {
	for _, pod := range slices.Concat(g.pods, g.gone) {
		err = errors.Join(err, s.disown(ctx, pod))
	}
	for _, pod := range g.gone {
		if !ended(pod) && !engine.StepEnded(pod) { // such as a daemon
			err = errors.Join(err, s.stop(ctx, pod))
		}
	}
	wf, updateErr := s.update(ctx, g)
	if updateErr != nil {
		return false, errors.Join(err, updateErr)
	}
	live := slices.DeleteFunc(slices.Clone(g.pods), ended)
	for _, pod := range live {
		err = errors.Join(err, s.endIfDone(ctx, wf, pod))
	}
	return len(live) == 0, err
}

// update stores what Argo needs to know of the pods. It returns the workflow as it was, which is empty if it has gone.
func (s *Service) update(ctx context.Context, g group) (*workflow.Workflow, error) {
	version, err := s.load(ctx, g.name)
	if version == nil {
		return &workflow.Workflow{}, err
	}
	wf := version.Workflow
	delivered, err := s.outcomes(ctx, wf, g.pods)
	if err != nil {
		return nil, err
	}
	running := slices.DeleteFunc(slices.Clone(g.pods), engine.StepEnded)
	return wf, s.store(ctx, version, slices.Concat(toHold(wf, running), delivered, orphans(wf, g.gone), unanswered(wf, g.pods)))
}

// errDismissal is usual: the pod's status may show a courier that has ended by itself, or is ending as it was told.
var errDismissal = errors.New("dismissing the courier")

// endIfDone ends a pod that has no more to do. Its outcome must be stored.
func (s *Service) endIfDone(ctx context.Context, wf *workflow.Workflow, pod *corev1.Pod) error {
	switch node := nodeOf(wf, pod); {
	case workflow.IsAgentPod(pod):
		return s.remove(ctx, pod)
	case pod.Annotations[workflow.AnnotationNodeID] == "": // it is no step's, and ends by itself
	case engine.StepEnded(pod) && courierRuns(pod):
		if _, err := s.Exec.Run(ctx, pod.Namespace, pod.Name, workflow.CourierContainer, engine.DismissCommand(), ""); err != nil {
			return fmt.Errorf("%w: %w", errDismissal, err)
		}
	case engine.StepEnded(pod) && !wf.Status.Phase.Finished(): // a deadline now would fail the pod, and so the step
	case node == nil || node.Phase.Settled() || wf.Status.Phase.Finished():
		return s.stop(ctx, pod)
	}
	return nil
}

func ended(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

func courierRuns(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.ContainerStatuses, func(status corev1.ContainerStatus) bool {
		return status.Name == workflow.CourierContainer && status.State.Running != nil
	})
}

// disown removes the finalizer, which Argo would leave for ever, and the command by which Argo would dismiss a courier unread.
func (s *Service) disown(ctx context.Context, pod *corev1.Pod) error {
	const dismiss = workflow.AnnotationKillCommand + workflow.CourierContainer
	if !slices.Contains(pod.Finalizers, workflow.PodFinalizer) && pod.Annotations[dismiss] == "" {
		return nil
	}
	return s.patch(ctx, pod, fmt.Appendf(nil, `{"metadata":{"uid":%q,"annotations":{%q:null},"$deleteFromPrimitiveList/finalizers":[%q]}}`,
		pod.UID, dismiss, workflow.PodFinalizer))
}

// stop has the kubelet end a pod, since Argo signals containers through a program that ours lack.
func (s *Service) stop(ctx context.Context, pod *corev1.Pod) error {
	if pod.Spec.NodeName == "" {
		return s.remove(ctx, pod)
	}
	return s.patch(ctx, pod, fmt.Appendf(nil, `{"metadata":{"uid":%q},"spec":{"activeDeadlineSeconds":1}}`, pod.UID))
}

func (s *Service) remove(ctx context.Context, pod *corev1.Pod) error {
	options := metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(pod.UID))}
	return unlessGone(s.Core.Pods(pod.Namespace).Delete(ctx, pod.Name, options))
}

func (s *Service) patch(ctx context.Context, pod *corev1.Pod, patch []byte) error {
	_, err := s.Core.Pods(pod.Namespace).Patch(ctx, pod.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{})
	return unlessGone(err)
}

func unlessGone(err error) error {
	// The other two are what a UID is answered with that is no longer the pod's.
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) || apierrors.IsInvalid(err) {
		return nil
	}
	return err
}
