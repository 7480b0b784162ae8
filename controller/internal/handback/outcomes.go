package handback

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/controller/internal/reconcile/lookup"
	"github.com/tiphys-io/tiphys/internal/base/lazymap"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
)

// maxRounds bounds the calls of the engine for one set of outcomes.
const maxRounds = 12

// held reports whether Argo waits for a node's outputs, as it does for those of a pod of its own.
func held(node *workflow.Node) bool { return !ptr.Deref(node.TaskResultSynced, true) }

// hasOutputs leaves out the exit code, which Argo reads from the pod itself.
func hasOutputs(node *workflow.Node) bool {
	o := node.Outputs
	return o != nil && (o.Result != nil || len(o.Parameters)+len(o.Artifacts) > 0)
}

// toHold returns the nodes of running steps whose outputs Argo has yet to be told to wait for, with that mark.
func toHold(wf *workflow.Workflow, pods []*corev1.Pod) (nodes []*workflow.Node) {
	for _, pod := range pods {
		if node := nodeOf(wf, pod); node != nil && !held(node) && !hasOutputs(node) && !node.Phase.Settled() && engine.Reports(pod) {
			marked := *node
			marked.TaskResultSynced = new(false)
			nodes = append(nodes, &marked)
		}
	}
	return nodes
}

func withNodes(wf *workflow.Workflow, nodes []*workflow.Node) *workflow.Workflow {
	next := *wf
	next.Status.Nodes = maps.Clone(wf.Status.Nodes)
	for _, node := range nodes {
		next.Status.Nodes[node.ID] = node
	}
	return &next
}

// outcomes returns the nodes of the steps that have ended, with the outputs that Argo lacks. Their phases are left to Argo.
func (s *Service) outcomes(ctx context.Context, wf *workflow.Workflow, pods []*corev1.Pod) (nodes []*workflow.Node, err error) {
	var due []*workflow.Node
	for _, pod := range pods {
		node := nodeOf(wf, pod)
		if node != nil && engine.StepEnded(pod) && (held(node) || !hasOutputs(node) && !node.Phase.Settled()) {
			running := *node
			running.Phase, running.FinishedAt, running.TaskResultSynced = workflow.Running, metav1.Time{}, nil
			due = append(due, &running)
		}
	}
	if len(due) == 0 {
		return nil, nil
	}
	recorded, err := s.record(ctx, withNodes(wf, due), pods)
	if err != nil {
		return nil, err
	}
	for _, node := range due {
		stored := wf.Status.Nodes[node.ID]
		if next := deliver(*stored, recorded[node.ID]); held(stored) || hasOutputs(next) || next.Phase != stored.Phase {
			nodes = append(nodes, next)
		}
	}
	return nodes, nil
}

func deliver(node workflow.Node, recorded *workflow.Node) *workflow.Node {
	node.TaskResultSynced = new(true)
	switch {
	case recorded == nil || !recorded.Phase.Settled():
		node.Phase, node.Message = workflow.Error, "the step's outputs could not be handed back to Argo's controller"
	case recorded.Phase == workflow.Error && !node.Phase.Settled():
		// An output is missing. Argo would go by the pod's exit code, unless it lacks them all.
		node.Phase, node.Message, node.FinishedAt = recorded.Phase, recorded.Message, recorded.FinishedAt
	default:
		node.Outputs = recorded.Outputs
	}
	return &node
}

// record returns the nodes as Tiphys would store them. All else that the engine decides is dropped.
func (s *Service) record(ctx context.Context, wf *workflow.Workflow, pods []*corev1.Pod) (workflow.Nodes, error) {
	input := engine.Input{Workflow: wf, Pods: map[string]*corev1.Pod{}, Now: time.Now(), Settings: s.Settings.ForEngine()}
	for _, pod := range pods {
		input.Pods[pod.Name] = pod
	}
	for round := 1; ; round++ {
		result := engine.Step(input)
		needs := result.Needs
		if len(needs.Logs)+len(needs.ConfigMaps) == 0 || round == maxRounds {
			return result.Workflow.Status.Nodes, nil
		}
		for _, need := range needs.Logs {
			log, err := s.readReport(ctx, input.Pods[need.Pod], need)
			if err != nil {
				return nil, err
			}
			lazymap.Set(&input.Facts.Logs, need.Pod, log)
		}
		for _, name := range needs.ConfigMaps {
			configMap, err := s.Core.ConfigMaps(wf.Namespace).Get(ctx, name, metav1.GetOptions{})
			if apierrors.IsNotFound(err) {
				configMap = nil
			} else if err != nil {
				return nil, err
			}
			lazymap.Set(&input.Facts.ConfigMaps, name, facts.ConfigMap{Object: configMap})
		}
	}
}

// readReport is as patient as a leader: what is stored for a report that cannot be read is final.
func (s *Service) readReport(ctx context.Context, pod *corev1.Pod, need facts.LogNeed) (facts.Log, error) {
	log, final := lookup.Reports{Core: s.Core, Exec: s.Exec}.Read(ctx, pod.Namespace, need, pod)
	if final {
		return log, nil
	}
	if since, _ := s.unread.LoadOrStore(pod.UID, time.Now()); time.Since(since.(time.Time)) >= lookup.LogPatience {
		return log, nil
	}
	return log, fmt.Errorf("reading the result of pod %q: %w", pod.Name, cmp.Or(log.Err, errors.New("it is still being written")))
}

// orphans returns the nodes that Argo waits for in vain, since their pods have gone, without that mark.
func orphans(wf *workflow.Workflow, gone []*corev1.Pod) (nodes []*workflow.Node) {
	for _, pod := range gone {
		if node := nodeOf(wf, pod); node != nil && held(node) {
			freed := *node
			freed.TaskResultSynced = new(true)
			nodes = append(nodes, &freed)
		}
	}
	return nodes
}

// unanswered returns the HTTP steps that are still with our agent pod, as errors: Argo would send their requests again.
// Its own HTTP steps are Pending until they end.
func unanswered(wf *workflow.Workflow, pods []*corev1.Pod) (nodes []*workflow.Node) {
	if !slices.ContainsFunc(pods, workflow.IsAgentPod) {
		return nil
	}
	for _, node := range wf.Status.Nodes {
		if node.MayBeSent() {
			failed := *node
			failed.Phase, failed.FinishedAt = workflow.Error, metav1.Now()
			failed.Message = "Argo's controller took over before the answer came, and the request may have been sent"
			nodes = append(nodes, &failed)
		}
	}
	return nodes
}
