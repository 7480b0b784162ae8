package housekeeping

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/indexes"
	"github.com/tiphys-io/tiphys/internal/base/fair"
	"github.com/tiphys-io/tiphys/internal/config"
	"github.com/tiphys-io/tiphys/queue"
	"github.com/tiphys-io/tiphys/workflow"
)

type PodGCConfig struct {
	queue.Config
	Core   corev1client.PodsGetter
	Client *stored.Client
	// Pods watches the pods that have workflow.LabelPodGC, with indexes.Pods and TrimPod.
	Pods      cache.SharedIndexInformer
	Workflows cache.Store
	Settings  func() *config.Config
	Deleted   func()
}

// catchUp is how long the cache of workflows is given once it has been found behind.
const catchUp = time.Second

// PodGC deletes pods as their workflow's podGC says.
//
// It knows only the pods that were marked by the patch that released them. So it cannot delete
// one whose outcome is not stored, and the marks are its backlog. A pod that is to stay loses its mark.
type PodGC struct {
	config   PodGCConfig
	tasks    *queue.Queue[podTask]
	outcomes *outcomes
}

// podTask names a marked pod, or with owner set a workflow whose marked pods are all to be judged.
type podTask struct {
	name  cache.ObjectName
	owner types.UID
}

func (t podTask) flow() fair.Flow { return queue.ByNamespace(t.name) }

func (t podTask) String() string {
	if t.owner != "" {
		return "pods of workflow " + t.name.String()
	}
	return "pod " + t.name.String()
}

// Collected returns the function that tells whether a workflow's pods are to be marked.
func Collected(workflows cache.Store) func(cache.ObjectName, types.UID) bool {
	return func(name cache.ObjectName, uid types.UID) bool {
		obj := stored.Cached(workflows, name)
		return obj != nil && obj.UID == uid && obj.DeletionTimestamp == nil && mayCollect(obj)
	}
}

// mayCollect is also true of a version from before the start, which has yet to take on its defaults and its template.
func mayCollect(obj *stored.Object) bool {
	return obj.PodGC != nil || !obj.Completed() && obj.Labels[workflow.LabelPhase] == ""
}

// TrimPod keeps what the cache of marked pods needs.
func TrimPod(pod *corev1.Pod) {
	*pod = corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Name: pod.Name, Namespace: pod.Namespace, UID: pod.UID, ResourceVersion: pod.ResourceVersion,
			DeletionTimestamp: pod.DeletionTimestamp, OwnerReferences: pod.OwnerReferences, Labels: pod.Labels,
			Annotations: map[string]string{
				workflow.AnnotationRun:    pod.Annotations[workflow.AnnotationRun],
				workflow.AnnotationNodeID: pod.Annotations[workflow.AnnotationNodeID],
			},
		},
	}
}

func NewPodGC(config PodGCConfig) *PodGC {
	return &PodGC{config: config, tasks: queue.New(config.Config, podTask.flow), outcomes: newOutcomes(config.Client)}
}

func (g *PodGC) Run(ctx context.Context) { g.tasks.Run(ctx, g.process) }

// PodChanged is the event handler for marked pods. One of its arguments may be nil.
func (g *PodGC) PodChanged(_, after *corev1.Pod) {
	if after != nil {
		g.tasks.Add(podTask{name: cache.MetaObjectToName(after)})
	}
}

// WorkflowChanged is the event handler for workflows. One of its arguments may be nil.
func (g *PodGC) WorkflowChanged(before, after *stored.Object) {
	if before == nil {
		return // each of its pods is judged in its own right
	}
	underWay := after != nil && after.UID == before.UID && !before.Completed() && !after.Completed()
	switch {
	case underWay && samePolicy(before.PodGC, after.PodGC) && mayCollect(before) == mayCollect(after):
	case mayCollect(before) || after != nil && mayCollect(after):
		g.tasks.Add(podTask{name: cache.MetaObjectToName(before), owner: before.UID})
	}
}

func samePolicy(a, b *workflow.PodGC) bool {
	return a == b || a != nil && b != nil && a.Strategy == b.Strategy && a.DeleteDelayDuration == b.DeleteDelayDuration
}

func (g *PodGC) process(ctx context.Context, t podTask) error {
	if t.owner != "" {
		for _, pod := range indexes.PodsOf(g.config.Pods.GetIndexer(), t.name, t.owner) {
			g.PodChanged(nil, pod)
		}
		return nil
	}
	pod := indexes.Get[corev1.Pod](g.config.Pods.GetStore(), t.name)
	if pod == nil || pod.DeletionTimestamp != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	owner := stored.Cached(g.config.Workflows, indexes.WorkflowOf(pod))
	settings := g.config.Settings()
	verdict, due := judge(pod, owner, settings)
	if verdict == undecided {
		return nil
	}
	if left := time.Until(due); verdict != keep && left > 0 {
		g.tasks.AddAfter(t, left)
		return nil
	}
	if current, err := g.isCurrent(ctx, owner, pod); !current {
		g.tasks.AddAfter(t, catchUp) // the events that are on their way may all be of a workflow with no pod GC
		return err
	}
	if verdict == removeIfSucceeded {
		phase, err := g.outcomes.stepPhase(ctx, owner, pod)
		if err != nil || !phase.Settled() && (phase != "" || !owner.Completed()) {
			// The cache is behind the write that released the pod.
			g.tasks.AddAfter(t, catchUp)
			return err
		}
		if phase != workflow.Succeeded {
			verdict = keep
		}
	}
	if verdict == keep {
		return g.unmark(ctx, pod)
	}
	return g.delete(ctx, pod, settings.PodGCGracePeriodSeconds)
}

// isCurrent guards against judging the pod of a retry by the end of the run before, which the cache may still show.
func (g *PodGC) isCurrent(ctx context.Context, owner *stored.Object, pod *corev1.Pod) (bool, error) {
	if owner == nil || !owner.Completed() || !workflow.MayPredate(owner.Meta(), pod) {
		return true, nil
	}
	live, err := g.config.Client.GetMeta(ctx, cache.MetaObjectToName(owner))
	switch {
	case apierrors.IsNotFound(err):
		return false, nil
	case err != nil:
		return false, fmt.Errorf("reading the workflow: %w", err)
	}
	return live.ResourceVersion == owner.ResourceVersion, nil
}

func (g *PodGC) delete(ctx context.Context, pod *corev1.Pod, gracePeriod *int64) error {
	options := metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(pod.UID)), GracePeriodSeconds: gracePeriod}
	switch err := g.config.Core.Pods(pod.Namespace).Delete(ctx, pod.Name, options); {
	case err == nil:
		g.config.Deleted()
	case !apierrors.IsNotFound(err) && !apierrors.IsConflict(err):
		return fmt.Errorf("deleting the pod: %w", err)
	}
	return nil
}

// unmark fails if another pod has taken the name, and the next try finds that out.
func (g *PodGC) unmark(ctx context.Context, pod *corev1.Pod) error {
	patch := fmt.Appendf(nil, `{"metadata":{"uid":%q,"labels":{%q:null}}}`, pod.UID, workflow.LabelPodGC)
	_, err := g.config.Core.Pods(pod.Namespace).Patch(ctx, pod.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("removing the label %s: %w", workflow.LabelPodGC, err)
	}
	return nil
}
