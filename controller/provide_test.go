package controller

import (
	"errors"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/controller/internal/reconcile"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/reference"
)

const (
	claimSpec = "{accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}"
	withClaim = "\n  volumeClaimTemplates: [{metadata: {name: data}, spec: " + claimSpec + "}]"
)

func TestPVCAndPDBLastAsLongAsTheWorkflow(t *testing.T) {
	w := installedWorld(t)
	claim, budget := w.in("/api/v1", "persistentvolumeclaims/wf-data"), w.in("/apis/policy/v1", "poddisruptionbudgets/wf")
	first := w.start()
	first.inject("POST persistentvolumeclaims", everyOther(loseReply))
	w.submit("wf", oneStep+withClaim+"\n  podDisruptionBudget: {minAvailable: 9}")
	w.awaitPods("wf", 1)
	if !w.exists(claim) || !w.exists(budget) {
		t.Fatalf("a pod runs with claim %t and budget %t", w.exists(claim), w.exists(budget))
	}
	w.must(w.send(http.MethodPatch, claim, "metadata: {finalizers: [kubernetes.io/pvc-protection]}"))
	first.stop()

	w.start().inject("PATCH persistentvolumeclaims", everyOther(unavailable))
	w.drive("wf")
	if w.exists(budget) {
		t.Error("the workflow has ended with its budget")
	}
	w.awaitClaimsDeleted()
}

func (w *world) awaitClaimsDeleted() {
	w.Helper()
	w.await("the claim to go", func() bool { return !w.exists(w.in("/api/v1", "persistentvolumeclaims/wf-data")) })
}

func TestDeletedClaimLeavesTheStatusOnlyAWhileAfterTheEnd(t *testing.T) {
	w := installedWorld(t)
	c, skip := w.startAhead()
	w.submit("wf", oneStep+withClaim)
	ended := w.drive("wf")
	w.awaitClaimsDeleted()
	c.reconcile("wf")
	if now := w.get("wf"); now.ResourceVersion != ended.ResourceVersion && time.Since(ended.Status.FinishedAt.Time) < reconcile.VolumesListedFor {
		t.Error("the workflow was written again, which would fail a client's retry")
	}
	skip(reconcile.VolumesListedFor)
	w.await("the status to list no claim", func() bool { return len(w.get("wf").Status.PersistentVolumeClaims) == 0 })
}

func TestClaimIsDeletedOnlyOnceTheEndIsStored(t *testing.T) {
	w := installedWorld(t)
	first := w.start()
	w.submit("wf", oneStep+withClaim)
	w.awaitPods("wf", 1)
	first.inject("PUT workflows", unavailable)
	w.exit("wf", 0)
	first.awaitLog("writing the status")
	if calls := first.seen("DELETE persistentvolumeclaims"); len(calls) > 0 {
		t.Fatalf("the end is not stored, and the controller has called %v", calls)
	}

	first.inject("DELETE persistentvolumeclaims", hang)
	first.inject("PUT workflows", nil)
	w.ends("wf", workflow.Succeeded)
	first.awaitCalls("DELETE persistentvolumeclaims", 1)
	first.restart()
	w.awaitClaimsDeleted()
}

func TestFailedWorkflowKeepsItsClaimUnlessTheStrategySaysOtherwise(t *testing.T) {
	w := installedWorld(t)
	c := w.start()
	for name, strategy := range map[string]string{"kept": "", "wf": "\n  volumeClaimGC: {strategy: OnWorkflowCompletion}"} {
		w.submit(name, oneStep+withClaim+strategy)
		w.exit(w.awaitPods(name, 1)[0].Name, 1)
		w.ends(name, workflow.Failed)
	}
	w.awaitClaimsDeleted()
	c.reconcile("kept")
	if !w.exists(w.in("/api/v1", "persistentvolumeclaims/kept-data")) {
		t.Error("the claim that a retry needs was deleted")
	}
}

var claimOverQuota = refuse(apierrors.NewForbidden(corev1.Resource("persistentvolumeclaims"), "wf-data", errors.New("exceeded quota")))

func TestClaimWaitsForQuota(t *testing.T) {
	w := installedWorld(t)
	c := w.start()
	c.inject("POST persistentvolumeclaims", claimOverQuota)
	w.submit("wf", oneStep+withClaim)
	c.awaitCalls("POST persistentvolumeclaims", 3)
	w.createdOnce(0, c)
	c.inject("POST persistentvolumeclaims", nil)
	w.drive("wf")
}

func TestClaimThatFilledItsQuotaIsFoundAfterALostReply(t *testing.T) {
	w := installedWorld(t)
	c := w.start()
	var full atomic.Bool
	c.inject("POST persistentvolumeclaims", func(request *http.Request, send sender) (*http.Response, error) {
		if full.Swap(true) {
			return claimOverQuota(request, send)
		}
		return loseReply(request, send)
	})
	w.submit("wf", oneStep+withClaim)
	w.drive("wf")
}

func TestAnothersClaimIsNeitherUsedNorDeleted(t *testing.T) {
	w := installedWorld(t)
	claims := w.in("/api/v1", "persistentvolumeclaims")
	w.must(w.send(http.MethodPost, claims, "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: wf-data}, spec: "+claimSpec+"}"))
	c := w.start()
	w.submit("wf", oneStep+withClaim)
	w.contains(w.ends("wf", workflow.Error).Status.Message, "wf-data", "not this workflow's")
	w.awaitEvent("WorkflowRunning", "")
	w.awaitEvent("WorkflowFailed", "pvc create error")

	wf := &metav1.ObjectMeta{Namespace: w.namespace, Name: "wf", UID: w.get("wf").UID}
	w.must(c.reconciler.Objects.Discard(t.Context(), wf, reference.Object{Kind: reference.PersistentVolumeClaim, Name: "wf-data"}))
	if !w.exists(claims + "/wf-data") {
		t.Error("the claim was deleted")
	}
}

const cleansUp = "tiphys.io/on-delete: work"

func TestClaimOfAWorkflowWithACleanupLastsUntilThatIsOver(t *testing.T) {
	w := installedWorld(t)
	claim := w.in("/api/v1", "persistentvolumeclaims/wf-data")
	c := w.start()
	c.inject("POST persistentvolumeclaims", everyOther(loseReply))
	w.submit("wf", oneStep+withClaim, cleansUp)
	w.drive("wf")
	w.awaitPods("wf", 0)
	w.remove("wf")
	cleanup := w.awaitPods("wf", 1)[0]
	if !w.exists(claim) {
		t.Fatal("the cleanup runs without the claim")
	}
	w.exit(cleanup.Name, 0)
	w.await("the workflow and its claim to go", func() bool { return !w.exists(w.path()+"/wf") && !w.exists(claim) })
}

func TestDetachedClaimFollowsItsWorkflowWithoutAReconcile(t *testing.T) {
	w := installedWorld(t)
	first := w.start()
	for _, name := range []string{"stripped", "relented"} {
		w.submit(name, oneStep+withClaim, cleansUp)
		w.awaitPods(name, 1)
	}
	first.stop()
	w.patch("stripped", `{"metadata":{"finalizers":null}}`)
	w.remove("stripped")
	w.patch("relented", `{"metadata":{"annotations":{"tiphys.io/on-delete":null}}}`)

	w.start()
	w.await("the deleted workflow's claim to go", func() bool { return !w.exists(w.in("/api/v1", "persistentvolumeclaims/stripped-data")) })
	w.await("the running workflow's claim to get its owner", func() bool {
		claim, err := w.core.PersistentVolumeClaims(w.namespace).Get(t.Context(), "relented-data", metav1.GetOptions{})
		w.must(err)
		return len(claim.OwnerReferences) == 1 && claim.DeletionTimestamp == nil
	})
}
