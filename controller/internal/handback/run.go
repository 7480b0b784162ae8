package handback

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/controller/internal/informer"
	"github.com/tiphys-io/tiphys/controller/internal/lease"
	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/internal/kube/argoinstall"
	"github.com/tiphys-io/tiphys/workflow"
)

const (
	interval     = 500 * time.Millisecond
	roundTimeout = time.Minute
	// startup is how long a Tiphys that has started may need to take a lease that is free.
	startup = 5 * time.Second
	// refusalPatience outlasts a role that is being replaced.
	refusalPatience = time.Minute
)

// A handBack is one run of the pod that a leader has left.
type handBack struct {
	*Service
	workflows, pods cache.Store
	// begun is set once Argo has been seen.
	begun bool
	// doubted is since when a peer has run that may be either controller, and refused since when the API server has refused us.
	doubted, refused time.Time

	mu sync.Mutex
	// due has the workflows that have changed since they were tended, each with the pods that have left the watch.
	due map[cache.ObjectName][]*corev1.Pod
	// open has those that will need more.
	open map[cache.ObjectName]bool
}

// Run waits for the next controller and, if that is Argo's, tends the pods until the last has ended. It then deletes its own pod.
// The informers must not have started.
func (s *Service) Run(ctx context.Context, workflows, pods cache.SharedIndexInformer) error {
	h := &handBack{
		Service: s, workflows: workflows.GetStore(), pods: pods.GetStore(),
		due: map[cache.ObjectName][]*corev1.Pod{}, open: map[cache.ObjectName]bool{},
	}
	synced := []cache.InformerSynced{informer.OnChange(workflows, h.workflowChanged), informer.OnChange(pods, h.podChanged)}
	var running sync.WaitGroup
	defer running.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	running.Go(func() { workflows.RunWithContext(ctx) })
	running.Go(func() { pods.RunWithContext(ctx) })
	if !cache.WaitForCacheSync(ctx.Done(), synced...) || wait.PollUntilContextCancel(ctx, interval, true, h.round) != nil {
		return nil //nolint:nilerr // ctx has ended, or our rights have gone and a failure would only restart the pod
	}
	if s.Pod == nil {
		return nil
	}
	// The signal that this brings may come before the reply.
	deleting, cancel := context.WithTimeout(context.WithoutCancel(ctx), roundTimeout)
	defer cancel()
	return s.remove(deleting, s.Pod)
}

func (h *handBack) workflowChanged(before, after *stored.Object) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if name := cache.MetaObjectToName(cmp.Or(after, before)); h.open[name] || after != nil && isBlocked(after) {
		h.due[name] = slices.Clip(h.due[name])
	}
}

func (h *handBack) podChanged(before, after *corev1.Pod) {
	h.mu.Lock()
	defer h.mu.Unlock()
	pod := cmp.Or(after, before)
	name := cache.NewObjectName(pod.Namespace, pod.Labels[workflow.LabelWorkflow])
	gone := h.due[name]
	if after == nil {
		gone = append(gone, pod)
	}
	h.due[name] = gone
}

// round reports whether the hand-back is over. What fails is tried in the next.
func (h *handBack) round(ctx context.Context) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, roundTimeout)
	defer cancel()
	leads, err := h.tiphysLeads(ctx)
	if leads {
		h.Log.Info("Tiphys leads again, so there is nothing to hand back")
		return true, nil
	}
	if err == nil && !h.begun {
		err = h.begin(ctx)
	}
	if h.lostRights(err) {
		h.Log.WithError(err).Warn("Giving up, since the controller's rights have gone, as after an uninstall")
		return false, err
	}
	if err != nil {
		h.Log.WithError(err).Warn("Cannot tell which controller runs; will retry")
	}
	if err != nil || !h.begun || !h.tendAll(ctx) {
		return false, nil //nolint:nilerr // it was logged
	}
	h.nameLeftovers()
	h.Log.Info("Argo's controller has all the workflows")
	return true, nil
}

// lostRights is for a pod that has outlived its release, as it does if the config map was no part of that.
func (h *handBack) lostRights(err error) bool {
	refused := h.Pod != nil && (apierrors.IsUnauthorized(err) || apierrors.IsForbidden(err))
	return lasted(&h.refused, refused, refusalPatience)
}

// lasted reports whether a condition has held for that long. It keeps in since when it began to.
func lasted(since *time.Time, holds bool, long time.Duration) bool {
	if !holds {
		*since = time.Time{}
	} else if since.IsZero() {
		*since = time.Now()
	}
	return holds && time.Since(*since) >= long
}

func (h *handBack) tiphysLeads(ctx context.Context) (bool, error) {
	current, err := h.Leases.Get(ctx, h.Settings.Get().LeaseName(), metav1.GetOptions{})
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	holder := lease.Holder(current)
	return holder != "" && (h.Pod == nil || holder != h.Pod.Annotations[annotationLeftBy]), nil
}

// begin does nothing until Argo is back. It then adds the pods that Argo has finished with before the watch could show them.
func (h *handBack) begin(ctx context.Context) error {
	if back, err := h.argoIsBack(ctx); !back {
		return err
	}
	missed, err := h.listPods(ctx, ownPods+"true", func(pod *corev1.Pod) bool {
		return slices.Contains(pod.Finalizers, workflow.PodFinalizer)
	})
	if err != nil {
		return err
	}
	for _, pod := range missed {
		h.podChanged(pod, nil)
	}
	h.begun = true
	h.Log.Info("Handing the running steps back to Argo's controller")
	return nil
}

func (h *handBack) argoIsBack(ctx context.Context) (bool, error) {
	if h.Pod == nil {
		return true, nil
	}
	selector := cmp.Or(h.Pod.Annotations[annotationPeers], argoinstall.PodSelector)
	peers, err := h.Core.Pods(h.Pod.Namespace).List(ctx, metav1.ListOptions{LabelSelector: selector})
	if err != nil {
		return false, err
	}
	doubtful := false
	for _, pod := range peers.Items {
		if ended(&pod) || !argoinstall.IsArgoBeside(h.Pod, &pod) {
			continue
		}
		if !argoinstall.SameRepository(h.Pod, &pod) {
			return true, nil
		}
		// It may be another version of Tiphys, which shows by taking the lease.
		doubtful = doubtful || pod.Status.Phase == corev1.PodRunning
	}
	return lasted(&h.doubted, doubtful, startup), nil
}

// tendAll reports whether all is done.
func (h *handBack) tendAll(ctx context.Context) bool {
	h.mu.Lock()
	due := h.due
	h.due = map[cache.ObjectName][]*corev1.Pod{}
	for name := range due {
		h.open[name] = true
	}
	h.mu.Unlock()

	var pods []*corev1.Pod
	for _, item := range h.pods.List() {
		pods = append(pods, item.(*corev1.Pod))
	}
	groups := byWorkflow(pods)
	var running errgroup.Group
	running.SetLimit(workers)
	for name, gone := range due {
		running.Go(func() error {
			h.tendOne(ctx, group{name: name, pods: groups[name].pods, gone: gone})
			return nil
		})
	}
	_ = running.Wait() // none fails

	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.due)+len(h.open) == 0
}

func (h *handBack) tendOne(ctx context.Context, g group) {
	done, err := h.tend(ctx, g)
	if obj := stored.Cached(h.workflows, g.name); err == nil && obj != nil && isBlocked(obj) {
		// Until the cache shows that they are off, the workflow stays open.
		done, err = false, h.Client.PatchMetadata(ctx, obj, obj.WithoutFinalizers(blocking...))
	}
	if err != nil && !apierrors.IsConflict(err) && !errors.Is(err, errDismissal) {
		h.Log.WithField("workflow", g.name.String()).WithError(err).Warn("Cannot hand a workflow back; will retry")
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if err != nil {
		h.due[g.name] = append(h.due[g.name], g.gone...)
	} else if done {
		delete(h.open, g.name)
	}
}

// nameLeftovers removes nothing: to give up a cleanup is for a person to decide.
func (h *handBack) nameLeftovers() {
	for _, item := range h.workflows.List() {
		obj := item.(*stored.Object)
		if slices.Contains(obj.Finalizers, workflow.OnDeleteFinalizer) {
			h.Log.WithField("workflow", cache.MetaObjectToName(obj).String()).
				Warn("Argo runs no cleanup, and cannot delete this workflow until `tiphys release-pods --workflows`")
		}
	}
}
