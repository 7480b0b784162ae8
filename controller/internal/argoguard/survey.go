package argoguard

import (
	"context"
	"errors"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/internal/kube/argoinstall"
	"github.com/tiphys-io/tiphys/workflow"
)

// A candidate is a Deployment or a pod that looks like Argo's controller.
type candidate struct {
	kind, namespace, name string
	spec                  *corev1.PodSpec
	// live says that it runs, or is about to.
	live bool
}

func (c candidate) String() string { return c.kind + " " + c.namespace + "/" + c.name }

// A rival is a candidate that is set up for some of our namespaces.
type rival struct {
	candidate
	install *argoinstall.Install
	// config is the data of its config map. If that may not be read, configRead is false and its instance is taken for ours.
	config                   map[string]string
	configRead, sameInstance bool
	// only is set if it is confined to one of the many namespaces that we manage.
	only string
}

// look returns the names of the controllers that rule out any work of ours, and updates the namespaces that are left
// to the others. With leaseCounts set, one that takes our Lease is no obstacle. After an error there may be more.
func (g *Guard) look(ctx context.Context, leaseCounts bool) (names []string, err error) {
	limited, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	candidates, err := g.candidates(limited)
	yielded := map[string]string{}
	for _, c := range candidates {
		if !c.live {
			continue
		}
		r, judgeErr := g.judge(limited, c)
		err = errors.Join(err, judgeErr)
		switch {
		case r == nil || !r.sameInstance:
		case leaseCounts && r.configRead && r.install.Elects() && r.install.Home() == g.self.Namespace:
		case r.only != "":
			yielded[r.only] = r.String()
		default:
			names = append(names, r.String())
		}
	}
	g.yield(yielded, err == nil)
	g.warnOf(ctx, err)
	slices.Sort(names)
	return slices.Compact(names), err
}

// candidates returns Argo's Deployments, and its pods that have not ended.
func (g *Guard) candidates(ctx context.Context) (found []candidate, err error) {
	addPod := func(pod *corev1.Pod) {
		_, isStep := pod.Labels[workflow.LabelWorkflow]
		ended := pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
		isArgo := argoinstall.Container(&pod.Spec) != nil && (g.self.Pod == nil || argoinstall.IsArgoBeside(g.self.Pod, pod))
		if !isStep && !ended && isArgo {
			found = append(found, candidate{kind: "pod", namespace: pod.Namespace, name: pod.Name, spec: &pod.Spec, live: true})
		}
	}
	exists := map[types.UID]bool{}
	for _, store := range g.stores {
		for _, item := range store.List() {
			if pod, ok := item.(*corev1.Pod); ok {
				addPod(pod)
			} else if d := item.(*appsv1.Deployment); runsArgo(d) {
				g.deployments[d.UID] = d
				exists[d.UID] = true
			}
		}
	}
	for uid, d := range g.deployments {
		if exists[uid] {
			// Until its status says so, a Deployment that was scaled down may still make a pod.
			live := ptr.Deref(d.Spec.Replicas, 1) > 0 || d.Status.Replicas > 0
			found = append(found, candidate{
				kind: "deployment", namespace: d.Namespace, name: d.Name, spec: &d.Spec.Template.Spec, live: live,
			})
		}
		// Its pods may lack the label that is watched.
		pods, listErr := g.core.Pods(d.Namespace).List(ctx, metav1.ListOptions{
			LabelSelector: metav1.FormatLabelSelector(d.Spec.Selector),
		})
		if listErr != nil && !apierrors.IsForbidden(listErr) {
			err = errors.Join(err, fmt.Errorf("listing the pods of deployment %s/%s: %w", d.Namespace, d.Name, listErr))
			continue
		}
		before := len(found)
		for i := range pods.Items {
			addPod(&pods.Items[i])
		}
		if !exists[uid] && len(found) == before {
			delete(g.deployments, uid)
		}
	}
	return found, err
}

// judge returns nil for a candidate that cannot reach any of our namespaces.
func (g *Guard) judge(ctx context.Context, c candidate) (*rival, error) {
	var errs error
	read := func(namespace, name string) (map[string]string, bool) {
		data, ok, err := g.readConfigMap(ctx, cache.NewObjectName(namespace, name))
		errs = errors.Join(errs, err)
		return data, ok
	}
	r := &rival{candidate: c}
	r.install = argoinstall.Read(c.namespace, c.spec, func(name string) (map[string]string, bool) {
		return read(c.namespace, name)
	})
	if !r.install.Flags["configmap"].Unknown {
		r.config, r.configRead = read(r.install.Home(), r.install.ConfigMap())
	}
	scope := r.install.Scope(r.config)
	r.sameInstance = !r.configRead || scope.InstanceID == g.self.Scope.InstanceID
	shared, overlaps := scope.SharedNamespace(g.self.Scope)
	if errs != nil || !overlaps {
		return nil, errs
	}
	if c.namespace == g.self.Namespace {
		return r, nil
	}
	// Anyone can make a pod that looks like Argo's. So one elsewhere counts only as far as its rights reach.
	if allowed, err := g.mayUpdateWorkflows(ctx, r.install, shared); err != nil || !allowed {
		return nil, err
	}
	if shared != g.self.Scope.Namespace && shared != g.self.Namespace {
		r.only = shared
	}
	return r, nil
}

// readConfigMap returns no data for a map that does not exist, and false for one that we may not read.
func (g *Guard) readConfigMap(ctx context.Context, name cache.ObjectName) (data map[string]string, read bool, err error) {
	if len(validation.IsDNS1123Label(name.Namespace))+len(validation.IsDNS1123Subdomain(name.Name)) > 0 {
		return nil, false, nil
	}
	configMap, err := g.core.ConfigMaps(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return nil, true, nil
	case apierrors.IsForbidden(err):
		return nil, false, nil
	case err != nil:
		return nil, false, fmt.Errorf("reading config map %s: %w", name, err)
	}
	return configMap.Data, true, nil
}

// mayUpdateWorkflows says yes if we may not ask. An empty namespace stands for all.
func (g *Guard) mayUpdateWorkflows(ctx context.Context, install *argoinstall.Install, namespace string) (bool, error) {
	const accounts = "system:serviceaccounts"
	review, err := g.reviews.SubjectAccessReviews().Create(ctx, &authorizationv1.SubjectAccessReview{
		Spec: authorizationv1.SubjectAccessReviewSpec{
			User:   "system:serviceaccount:" + install.Namespace + ":" + install.ServiceAccount,
			Groups: []string{accounts, accounts + ":" + install.Namespace, "system:authenticated"},
			ResourceAttributes: &authorizationv1.ResourceAttributes{
				Namespace: namespace, Verb: "update", Group: workflow.GroupVersion.Group, Resource: workflow.Resource,
			},
		},
	}, metav1.CreateOptions{})
	switch {
	case apierrors.IsForbidden(err):
		return true, nil
	case err != nil:
		return false, fmt.Errorf("asking for the rights of service account %s/%s: %w", install.Namespace, install.ServiceAccount, err)
	}
	return review.Status.Allowed, nil
}
