package chaos

import (
	"context"
	"fmt"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/benchmarks/internal/rig"
	"github.com/tiphys-io/tiphys/workflow"
)

// observer records every version of every pod and workflow, over a connection that no fault touches.
type observer struct {
	mu      sync.Mutex
	history []event
	// pods and workflows have what exists, and seen the name of each workflow that ever did.
	pods      map[types.UID]*podState
	workflows map[string]*workflowState
	seen      map[string]bool
	created   int
	// reaped counts the pods that were deleted after they had finished and before they were released.
	reaped int
}

func newObserver() *observer {
	return &observer{pods: map[types.UID]*podState{}, workflows: map[string]*workflowState{}, seen: map[string]bool{}}
}

// follow watches an empty namespace until ctx ends, and shows each version of a pod to the kubelet. A gap fails the run.
func (o *observer) follow(ctx context.Context, c *rig.Client, onPod func(pod *corev1.Pod, gone bool), fail func(error)) error {
	watchWorkflows, err := workflowWatcher(c)
	if err != nil {
		return err
	}
	pods, workflows, err := c.Versions(ctx)
	if err != nil {
		return err
	}
	record := func(e event, err error) {
		if err != nil {
			fail(err)
			return
		}
		o.record(e)
	}
	go func() {
		fail(fmt.Errorf("watch pods: %w", rig.Stream(ctx, c.Pods.Watch, pods, func(pod *corev1.Pod, gone bool) {
			record(podEvent(pod, gone))
			onPod(pod, gone)
		})))
	}()
	go func() {
		fail(fmt.Errorf("watch workflows: %w", rig.Stream(ctx, watchWorkflows, workflows, func(wf *workflow.Workflow, gone bool) {
			record(workflowEvent(wf, gone))
		})))
	}()
	return nil
}

func workflowWatcher(c *rig.Client) (cache.WatchFuncWithContext, error) {
	scheme := runtime.NewScheme()
	if err := workflow.AddToScheme(scheme); err != nil {
		return nil, err
	}
	config := rest.CopyConfig(c.Config)
	config.GroupVersion, config.APIPath = &workflow.GroupVersion, "/apis"
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	client, err := rest.RESTClientFor(config)
	if err != nil {
		return nil, err
	}
	return cache.NewFilteredListWatchFromClient(client, workflow.Resource, c.Namespace, func(*metav1.ListOptions) {}).WatchWithContext, nil
}

func (o *observer) record(e event) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.history = append(o.history, e)
	if wf := e.workflow; wf != nil {
		if o.workflows[wf.name], o.seen[wf.name] = wf, true; wf.gone {
			delete(o.workflows, wf.name)
		}
		return
	}
	pod, before := e.pod, o.pods[e.pod.uid]
	if before == nil {
		o.created++
	} else if owner := o.workflows[pod.workflow]; pod.held && pod.finished() && pod.deleting && !before.deleting && owner != nil && !owner.deleting {
		o.reaped++
	}
	if o.pods[pod.uid] = pod; pod.gone {
		delete(o.pods, pod.uid)
	}
}

// census is the state of the namespace at one moment.
type census struct {
	seen, reaped int
	// workflows and pods exist. Of those, unfinished workflows are under way or being deleted.
	workflows, unfinished, pods int
}

func (o *observer) census() census {
	o.mu.Lock()
	defer o.mu.Unlock()
	c := census{seen: len(o.seen), reaped: o.reaped, workflows: len(o.workflows), pods: len(o.pods)}
	for _, wf := range o.workflows {
		if wf.deleting || !wf.phase.Finished() {
			c.unfinished++
		}
	}
	return c
}

// selectPods returns the pods for which keep holds. The owner is nil if it has gone.
func (o *observer) selectPods(keep func(pod *podState, owner *workflowState) bool) []*podState {
	o.mu.Lock()
	defer o.mu.Unlock()
	var pods []*podState
	for _, pod := range o.pods {
		if o.seen[pod.workflow] && keep(pod, o.workflows[pod.workflow]) {
			pods = append(pods, pod)
		}
	}
	return pods
}

// selectWorkflows returns the names of the workflows for which keep holds, in order.
func (o *observer) selectWorkflows(keep func(*workflowState) bool) []string {
	o.mu.Lock()
	defer o.mu.Unlock()
	var names []string
	for name, wf := range o.workflows {
		if keep(wf) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}
