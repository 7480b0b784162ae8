package controller

import (
	"context"
	"path"
	"sync"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	authorizationv1client "k8s.io/client-go/kubernetes/typed/authorization/v1"

	"github.com/tiphys-io/tiphys/controller/internal/handback"
	"github.com/tiphys-io/tiphys/internal/kube/apicall"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine"
)

// This file has what a controller does only in Argo's own Deployment, with Argo's role.

// Together these leave time to give up the lease within the 30 s that Argo's pod has to stop.
const (
	drainTimeout = 10 * time.Second
	leaveTimeout = 15 * time.Second
)

// extraRights are those that Argo's role lacks, each with what it is for. None is needed for what Argo itself can do.
var extraRights = []struct {
	authorizationv1.ResourceAttributes
	use string
}{
	{authorizationv1.ResourceAttributes{Verb: "create", Group: "tiphys.io", Resource: "workflowsegments"},
		"workflows that are too large for one object, without a database"},
	{authorizationv1.ResourceAttributes{Verb: "get", Resource: "pods", Subresource: "log"},
		"large outputs of steps that end while no controller runs for ten minutes"},
	{authorizationv1.ResourceAttributes{Verb: "watch", Group: "policy", Resource: "poddisruptionbudgets"},
		"deleting the budget of a workflow with " + workflow.AnnotationShutdown},
	{authorizationv1.ResourceAttributes{Verb: "watch", Resource: "persistentvolumeclaims"},
		"deleting the claims of a workflow with " + workflow.AnnotationOnDelete},
}

// fitToRole refuses nothing: Argo's chart stops the old pod first, so a refusal would leave the cluster with no controller.
func (c *Controller) fitToRole(ctx context.Context) {
	own, log := c.options.Namespace, c.options.Log
	// The chart turns the election off for one replica. But a pod that is evicted,
	// or rolled back to two replicas of Argo's, lives for a moment beside its successor.
	lease := authorizationv1.ResourceAttributes{
		Verb: "update", Group: "coordination.k8s.io", Resource: "leases", Namespace: own, Name: c.settings.Get().LeaseName(),
	}
	if !c.options.LeaderElection && c.may(ctx, lease) {
		log.Info("Taking the lease although LEADER_ELECTION_DISABLE is set, so that no two controllers act while one replaces the other")
		c.options.LeaderElection = true
	}
	c.createGuard.Unrecorded = !c.may(ctx, authorizationv1.ResourceAttributes{Verb: "update", Resource: "configmaps", Namespace: own})
	for _, right := range extraRights {
		right.Namespace = c.settings.ManagedNamespace()
		if !c.may(ctx, right.ResourceAttributes) && ctx.Err() == nil {
			log.WithField("right", right.Verb+" "+path.Join(right.Resource, right.Subresource)).WithField("for", right.use).
				Info("Running without an optional right; manifests/helm/argo-workflows-values.yaml grants it")
		}
	}
}

// may asks until it has an answer, or ctx ends.
func (c *Controller) may(ctx context.Context, right authorizationv1.ResourceAttributes) (allowed bool) {
	reviews := authorizationv1client.NewForConfigOrDie(c.clients.unlimited.config).SelfSubjectAccessReviews()
	review := &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &right}}
	_ = wait.PollUntilContextCancel(ctx, time.Second, true, func(ctx context.Context) (bool, error) { // it fails only as ctx ends
		answer, err := reviews.Create(ctx, review, metav1.CreateOptions{})
		if err != nil {
			c.options.Log.WithError(err).Warn("Cannot ask what the controller's role allows")
		}
		allowed = err == nil && answer.Status.Allowed
		return err == nil || apicall.Denied(err), nil
	})
	return allowed
}

func (c *Controller) newHandBack() *handback.Service {
	api := c.withOwnRateLimit()
	c.offloadWith(api.workflows)
	return &handback.Service{
		Core: api.core, Leases: c.clients.leases.Leases(c.options.Namespace), Client: api.workflows, Exec: c.clients.exec,
		Settings: c.settings, Pod: c.options.Pod, Log: c.options.Log,
	}
}

// afterDrain returns a context that ends after ctx, once the HTTP and plugin steps that have begun are answered.
// Argo's controller, if it comes next, would send them again.
func (c *Controller) afterDrain(ctx context.Context) (context.Context, context.CancelFunc) {
	later, stop := context.WithCancel(context.WithoutCancel(ctx))
	forget := context.AfterFunc(ctx, func() {
		defer stop()
		limited, cancel := context.WithTimeout(later, drainTimeout)
		defer cancel()
		c.agents.Drain(limited)
	})
	return later, func() { forget(); stop() }
}

// leave prepares for Argo's return at the end of a term, unless the lease was lost.
func (c *Controller) leave(ctx context.Context) {
	if c.clients.fence.Check() != nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaveTimeout)
	defer cancel()
	err := c.newHandBack().Leave(ctx, c.elector.Identity(), c.informers.cachedConfigMap(), c.informers.workflows.GetStore())
	if err != nil {
		c.options.Log.WithError(err).Warn("If Argo's controller comes next, running steps may need tiphys-controller --hand-back")
	}
}

// HandBack is called in place of Run. It runs no workflow, and returns once Argo's controller needs
// no more help with the pods that Tiphys made, or Tiphys leads again.
func (c *Controller) HandBack(ctx context.Context) error {
	return c.whileConfigured(ctx, func(ctx context.Context) error {
		var running sync.WaitGroup
		defer running.Wait()
		ctx, stop := context.WithCancel(ctx)
		defer stop()
		running.Go(func() { c.databases.Run(ctx) })
		workflows := c.newStoredInformer(workflow.Resource, nil, "The Workflow CRD is not installed")
		return c.newHandBack().Run(ctx, workflows, c.newPodInformer(handback.PodSelector, engine.TrimPod))
	})
}
