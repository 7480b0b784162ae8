package chaos

import (
	"encoding/json"
	"fmt"
	"hash/maphash"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tiphys-io/tiphys/benchmarks/internal/rig"
	"github.com/tiphys-io/tiphys/workflow"
)

// event is one stored version of a pod or of a workflow, cut down to what the checks read.
type event struct {
	// revision is the resourceVersion. One etcd counts for both kinds, so it orders the writes to both.
	revision uint64
	pod      *podState
	workflow *workflowState
}

type podState struct {
	name, workflow, node         string
	uid                          types.UID
	phase                        corev1.PodPhase
	hasFinalizer, deleting, gone bool
}

func (p *podState) finished() bool {
	return p.phase == corev1.PodSucceeded || p.phase == corev1.PodFailed
}

type workflowState struct {
	name           string
	phase          workflow.Phase
	finalizers     []string
	deleting, gone bool
	nodes          []nodeState
	holdings       []workflow.Holding
}

// nodeState is a finished node.
type nodeState struct {
	name  string
	phase workflow.Phase
	// content is a hash of all but the links, since a later step is added as a child of the one that it follows.
	content uint64
}

func (w *workflowState) node(name string) (nodeState, bool) {
	if i := slices.IndexFunc(w.nodes, func(n nodeState) bool { return n.name == name }); i >= 0 {
		return w.nodes[i], true
	}
	return nodeState{}, false
}

// active reports whether a workflow counts towards locks and limits. A deletion gives up its share.
func (w *workflowState) active() bool { return !w.deleting && !w.gone && !w.phase.Finished() }

func revisionOf(meta *metav1.ObjectMeta) (uint64, error) {
	revision, err := strconv.ParseUint(meta.ResourceVersion, 10, 64)
	if err != nil {
		return 0, fmt.Errorf("the resourceVersion of %s is no number, so events cannot be ordered: %w", meta.Name, err)
	}
	return revision, nil
}

func podEvent(pod *corev1.Pod, gone bool) (event, error) {
	revision, err := revisionOf(&pod.ObjectMeta)
	return event{revision: revision, pod: &podState{
		name: pod.Name, workflow: pod.Labels[workflow.LabelWorkflow], node: pod.Annotations[workflow.AnnotationNodeName],
		uid: pod.UID, phase: pod.Status.Phase, deleting: pod.DeletionTimestamp != nil, gone: gone,
		hasFinalizer: !gone && rig.HasFinalizer(&pod.ObjectMeta), // the event of a deletion shows the version before it
	}}, err
}

var contentSeed = maphash.MakeSeed()

func workflowEvent(wf *workflow.Workflow, gone bool) (event, error) {
	revision, err := revisionOf(&wf.ObjectMeta)
	if err != nil {
		return event{}, err
	}
	if err := wf.Status.Expand(); err != nil {
		return event{}, fmt.Errorf("workflow %s: %w", wf.Name, err)
	}
	state := &workflowState{
		name: wf.Name, phase: wf.Status.Phase, finalizers: wf.Finalizers, deleting: wf.DeletionTimestamp != nil, gone: gone,
		holdings: wf.Status.Synchronization.Holdings(),
	}
	for _, node := range wf.Status.Nodes {
		if !node.Phase.Settled() {
			continue
		}
		unlinked := *node
		unlinked.Children = nil
		text, err := json.Marshal(&unlinked)
		if err != nil {
			return event{}, err
		}
		state.nodes = append(state.nodes, nodeState{node.Name, node.Phase, maphash.Bytes(contentSeed, text)})
	}
	return event{revision: revision, workflow: state}, nil
}
