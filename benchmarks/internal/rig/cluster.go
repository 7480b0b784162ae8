package rig

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/yaml"

	"github.com/tiphys-io/tiphys/workflow"
)

const (
	crdPath = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
	// crdWarmUp is how long after a CRD is established the API server delays each create by two seconds.
	crdWarmUp    = 5 * time.Second
	setupPoll    = 100 * time.Millisecond
	cleanupLimit = 5 * time.Minute

	semaphoreMap, semaphoreKey = "semaphores", "slots"
)

type crd = apiextensionsv1.CustomResourceDefinition

// Cluster says how to reach a cluster that is up.
type Cluster struct {
	Kubeconfig string
	// SharedCluster is set if the cluster outlives the run, which then keeps to a namespace and removes it.
	SharedCluster bool
	// Embedded is set if it is the embedded control plane, with LogFiles and Stall plugged in.
	Embedded bool
	// Dir is a directory that lasts as long as the run.
	Dir string
}

// Connect installs the CRDs among the YAML documents, and returns a client for a fresh namespace.
func (cluster Cluster) Connect(ctx context.Context, docs [][]byte) (*Client, error) {
	if cluster.Kubeconfig == "" { // client-go would look for another cluster
		return nil, errors.New("no kubeconfig")
	}
	config, err := clientcmd.BuildConfigFromFlags("", cluster.Kubeconfig)
	if err != nil {
		return nil, err
	}
	c, err := NewClient(config, "tiphys-bench-"+rand.String(6))
	if err != nil {
		return nil, err
	}
	server, err := Get[version.Info](ctx, c, "/version")
	if err != nil {
		return nil, err
	}
	c.Kubernetes = server.GitVersion
	c.sharedCluster = cluster.SharedCluster
	crds, err := decodeCRDs(docs)
	if err != nil {
		return nil, err
	}
	if err := c.installCRDs(ctx, crds); err != nil {
		return nil, err
	}
	return c, c.createNamespace(ctx)
}

func (c *Client) createNamespace(ctx context.Context) error {
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: c.Namespace}}
	_, err := c.Core.Namespaces().Create(ctx, namespace, metav1.CreateOptions{})
	return err
}

func decodeCRDs(docs [][]byte) ([]*crd, error) {
	var crds []*crd
	for _, doc := range docs {
		var c crd
		if err := yaml.Unmarshal(doc, &c); err != nil {
			return nil, fmt.Errorf("read the CRDs: %w", err)
		}
		if c.Kind == "CustomResourceDefinition" {
			crds = append(crds, &c)
		}
	}
	if len(crds) == 0 {
		return nil, errors.New("no CRDs among the manifests")
	}
	return crds, nil
}

// installCRDs creates the CRDs and waits until they serve at full speed. Those
// that exist are replaced only if the cluster is the trial's own.
func (c *Client) installCRDs(ctx context.Context, crds []*crd) error {
	for _, want := range crds {
		have, err := Get[crd](ctx, c, crdPath+"/"+want.Name)
		switch {
		case apierrors.IsNotFound(err):
			_, err = c.Write(ctx, http.MethodPost, crdPath, want)
		case err == nil && !c.sharedCluster:
			want.ResourceVersion = have.ResourceVersion
			_, err = c.Write(ctx, http.MethodPut, crdPath+"/"+want.Name, want)
		}
		if err != nil {
			return err
		}
	}
	for _, want := range crds {
		err := wait.PollUntilContextCancel(ctx, setupPoll, true, func(ctx context.Context) (bool, error) {
			have, err := Get[crd](ctx, c, crdPath+"/"+want.Name)
			if err != nil || !apihelpers.IsCRDConditionTrue(have, apiextensionsv1.Established) {
				return false, err
			}
			since := apihelpers.FindCRDCondition(have, apiextensionsv1.Established).LastTransitionTime
			return true, Sleep(ctx, min(crdWarmUp, time.Until(since.Add(crdWarmUp))))
		})
		if err != nil {
			return fmt.Errorf("wait for CRD %s: %w", want.Name, err)
		}
	}
	return nil
}

// PrepareNamespace gives the new namespace what pods need, and the controller's config map.
func (c *Client) PrepareNamespace(ctx context.Context, config map[string]string) error {
	// Admission refuses pods until this account exists. The embedded cluster needs none.
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "default"}}
	_, err := c.Core.ServiceAccounts(c.Namespace).Create(ctx, account, metav1.CreateOptions{})
	if err != nil && !apierrors.IsAlreadyExists(err) && !apierrors.IsNotFound(err) {
		return fmt.Errorf("create the default service account: %w", err)
	}
	return c.CreateConfigMap(ctx, "workflow-controller-configmap", config)
}

// CreateSemaphore sets the size of the semaphore that Semaphore refers to.
func (c *Client) CreateSemaphore(ctx context.Context, slots int) error {
	return c.CreateConfigMap(ctx, semaphoreMap, map[string]string{semaphoreKey: strconv.Itoa(slots)})
}

// Semaphore makes a workflow take a slot of the namespace's one semaphore.
func Semaphore() *workflow.Synchronization {
	key := &corev1.ConfigMapKeySelector{LocalObjectReference: corev1.LocalObjectReference{Name: semaphoreMap}, Key: semaphoreKey}
	return &workflow.Synchronization{Semaphores: []workflow.Semaphore{{ConfigMapKeyRef: key}}}
}

// CreateConfigMap makes one in the namespace.
func (c *Client) CreateConfigMap(ctx context.Context, name string, data map[string]string) error {
	configMap := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: data}
	if _, err := c.Core.ConfigMaps(c.Namespace).Create(ctx, configMap, metav1.CreateOptions{}); err != nil {
		return fmt.Errorf("create the config map %s: %w", name, err)
	}
	return nil
}

// Close empties and deletes the namespace, if the cluster outlives the run, even after an interrupt. The controller must
// have stopped. It does not count on a namespace controller, which a bare API server lacks.
func (c *Client) Close(ctx context.Context) error {
	if !c.sharedCluster {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupLimit)
	defer cancel()
	// Only a controller manager publishes this, and it also finishes namespaces off.
	_, rootCAErr := c.Core.ConfigMaps(c.Namespace).Get(ctx, "kube-root-ca.crt", metav1.GetOptions{})
	pods, listErr := c.LivePods(ctx)
	releaseErr := Each(ctx, len(pods), func(ctx context.Context, i int) error {
		if !HasFinalizer(&pods[i].ObjectMeta) {
			return nil
		}
		return IgnoreNotFound(c.Release(ctx, pods[i].Name, pods[i].UID))
	})
	var remove metav1.DeleteOptions
	var all metav1.ListOptions
	results := c.metadata.Resource(workflow.GroupVersion.WithResource("workflowtaskresults")).Namespace(c.Namespace)
	err := errors.Join(listErr, releaseErr, c.removeWorkflowFinalizers(ctx),
		c.Workflows().DeleteCollection(ctx, remove, all),
		IgnoreNotFound(c.Segments().DeleteCollection(ctx, remove, all)),
		IgnoreNotFound(results.DeleteCollection(ctx, remove, all)),
		c.Pods.DeleteCollection(ctx, remove, all),
		c.Core.Namespaces().Delete(ctx, c.Namespace, remove))
	if err == nil && rootCAErr == nil {
		err = c.awaitNamespaceGone(ctx)
	}
	if err != nil {
		return fmt.Errorf("remove namespace %s: %w", c.Namespace, err)
	}
	return nil
}

func (c *Client) removeWorkflowFinalizers(ctx context.Context) error {
	list, err := c.Workflows().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	return Each(ctx, len(list.Items), func(ctx context.Context, i int) error {
		if len(list.Items[i].Finalizers) == 0 {
			return nil
		}
		return c.PatchWorkflow(ctx, list.Items[i].Name, `{"metadata":{"finalizers":null}}`)
	})
}

// PatchWorkflow applies a merge patch, unless the workflow has gone.
func (c *Client) PatchWorkflow(ctx context.Context, name, patch string) error {
	_, err := c.Workflows().Patch(ctx, name, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	return IgnoreNotFound(err)
}

// awaitNamespaceGone keeps the namespace controller's deletions out of the next trial's figures.
func (c *Client) awaitNamespaceGone(ctx context.Context) error {
	return wait.PollUntilContextCancel(ctx, setupPoll, true, func(ctx context.Context) (bool, error) {
		_, err := c.Core.Namespaces().Get(ctx, c.Namespace, metav1.GetOptions{})
		return apierrors.IsNotFound(err), IgnoreNotFound(err)
	})
}

// IgnoreNotFound returns any other error.
func IgnoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
