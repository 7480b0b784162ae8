package handback

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/retry"

	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/internal/kube/apicall"
	"github.com/tiphys-io/tiphys/internal/kube/argoinstall"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine"
)

const (
	// variable is the flag --hand-back, in the form that also reaches a controller which a shell starts.
	variable = "ARGO_HAND_BACK"
	// annotationLeftBy has the identity under which the leader that made the pod held the lease.
	annotationLeftBy = "tiphys.io/left-by"
	// annotationPeers selects the pods of that leader's Deployment.
	annotationPeers = "tiphys.io/peers"
	// annotationLease tells the pods of one instance from those of another in the same namespace.
	annotationLease = "tiphys.io/lease"
	// app is in the labels that name what a pod runs.
	app = "tiphys-hand-back"
)

// Leave is for a leader that has stopped working and still has its lease. The pod that it leaves goes with the config map.
func (s *Service) Leave(ctx context.Context, identity string, configMap *corev1.ConfigMap, workflows cache.Store) error {
	pods, err := s.listPods(ctx, PodSelector, func(*corev1.Pod) bool { return true })
	if err == nil && len(pods) == 0 && !slices.ContainsFunc(workflows.List(), isBlocked) {
		return nil
	}
	createErr := s.leavePod(ctx, identity, configMap)
	var running errgroup.Group
	running.SetLimit(workers)
	for _, g := range byWorkflow(slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return !engine.Reports(pod) })) {
		running.Go(func() error {
			return retry.RetryOnConflict(retry.DefaultRetry, func() error { return s.hold(ctx, g) })
		})
	}
	return errors.Join(err, createErr, running.Wait())
}

// leavePod also deletes those of earlier leaders. They delete themselves, but not if they cannot be scheduled or were evicted.
func (s *Service) leavePod(ctx context.Context, identity string, configMap *corev1.ConfigMap) error {
	pods, lease := s.Core.Pods(s.Pod.Namespace), s.Settings.Get().LeaseName()
	successor, err := pods.Create(ctx, successorOf(s.Pod, lease, identity, configMap), metav1.CreateOptions{})
	if err != nil {
		return fmt.Errorf("creating the pod that hands back: %w", err)
	}
	s.Log.WithField("pod", successor.Name).Info("Left a pod that hands the running steps back, in case Argo's controller comes next")
	left, err := pods.List(ctx, metav1.ListOptions{LabelSelector: "app=" + app})
	if err != nil {
		return fmt.Errorf("listing the pods that earlier leaders left: %w", err)
	}
	for _, pod := range left.Items {
		if pod.UID != successor.UID && pod.Annotations[annotationLease] == lease {
			err = errors.Join(err, s.remove(ctx, &pod))
		}
	}
	return err
}

// blocking are the finalizers that would only keep a workflow from being deleted under Argo, which archives without one.
// Any workflow that holds a lock has the second.
var blocking = []string{workflow.ArchiveFinalizer, workflow.ShutdownFinalizer}

func isBlocked(item any) bool {
	return slices.ContainsFunc(item.(*stored.Object).Finalizers, func(f string) bool { return slices.Contains(blocking, f) })
}

// listPods reads live, since a cache may lack the pods that were created last.
func (s *Service) listPods(ctx context.Context, selector string, wanted func(*corev1.Pod) bool) (pods []*corev1.Pod, err error) {
	options := metav1.ListOptions{LabelSelector: s.Settings.InstanceSelector() + "," + selector}
	err = apicall.Pages(options, func(options metav1.ListOptions) (string, error) {
		page, err := s.Core.Pods(s.Settings.ManagedNamespace()).List(ctx, options)
		if err != nil {
			return "", fmt.Errorf("listing pods: %w", err)
		}
		for _, pod := range page.Items {
			if wanted(&pod) {
				engine.TrimPod(&pod)
				pods = append(pods, &pod)
			}
		}
		return page.Continue, nil
	})
	return pods, err
}

func (s *Service) hold(ctx context.Context, g group) error {
	version, err := s.load(ctx, g.name)
	if version == nil {
		return err
	}
	return s.store(ctx, version, toHold(version.Workflow, g.pods))
}

// successorOf copies the controller's pod, so that the copy reaches the API server and the databases in the same way.
func successorOf(own *corev1.Pod, lease, identity string, configMap *corev1.ConfigMap) *corev1.Pod {
	pod := &corev1.Pod{Spec: *own.Spec.DeepCopy(), ObjectMeta: metav1.ObjectMeta{
		GenerateName: app + "-",
		Labels:       map[string]string{},
		Annotations:  map[string]string{},
	}}
	maps.Copy(pod.Labels, own.Labels)
	maps.Copy(pod.Annotations, own.Annotations)
	for _, key := range addedAnnotations(own) {
		delete(pod.Annotations, key)
	}
	// No ReplicaSet, Service, budget or anti-affinity may take it for the controller.
	delete(pod.Labels, "pod-template-hash")
	pod.Labels["app"], pod.Labels["app.kubernetes.io/name"], pod.Labels["app.kubernetes.io/component"] = app, app, app
	pod.Annotations[annotationLease] = lease
	pod.Annotations[annotationLeftBy] = identity
	pod.Annotations[annotationPeers] = argoinstall.PeerSelector(own)
	if configMap.UID != "" && configMap.Namespace == own.Namespace {
		pod.OwnerReferences = []metav1.OwnerReference{
			{APIVersion: "v1", Kind: "ConfigMap", Name: configMap.Name, UID: configMap.UID, Controller: new(true)},
		}
	}
	spec := &pod.Spec
	spec.NodeName, spec.EphemeralContainers, spec.RestartPolicy = "", nil, corev1.RestartPolicyOnFailure
	// What keeps the replicas apart would keep it off every Node that has one.
	spec.TopologySpreadConstraints = nil
	if spec.Affinity != nil {
		spec.Affinity.PodAntiAffinity = nil
	}
	container := &spec.Containers[argoinstall.OwnContainer(own)]
	container.Env = append(container.Env, corev1.EnvVar{Name: variable, Value: "true"})
	container.Ports, container.LivenessProbe, container.ReadinessProbe, container.StartupProbe = nil, nil, nil, nil
	container.Resources.Requests = smallRequests(container.Resources)
	return pod
}

// addedAnnotations names those that a pod got after it was created. They are about that one pod, such as its address in a network.
func addedAnnotations(pod *corev1.Pod) (keys []string) {
	for _, entry := range pod.ManagedFields {
		var owned struct {
			Metadata struct {
				Annotations map[string]struct{} `json:"f:annotations"`
			} `json:"f:metadata"`
			Spec *struct{} `json:"f:spec"`
		}
		if json.Unmarshal(entry.FieldsV1.GetRawBytes(), &owned) != nil || owned.Spec != nil {
			continue
		}
		for field := range owned.Metadata.Annotations {
			keys = append(keys, strings.TrimPrefix(field, "f:"))
		}
	}
	return keys
}

// smallRequests lets the pod be scheduled beside the next controller. An amount that is only limited would be requested in full.
func smallRequests(own corev1.ResourceRequirements) corev1.ResourceList {
	requests := corev1.ResourceList{}
	for name, small := range map[corev1.ResourceName]string{corev1.ResourceCPU: "10m", corev1.ResourceMemory: "64Mi"} {
		amount := resource.MustParse(small)
		if limit, limited := own.Limits[name]; limited && limit.Cmp(amount) < 0 {
			amount = limit
		}
		requests[name] = amount
	}
	return requests
}
