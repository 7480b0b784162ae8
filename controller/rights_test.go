package controller

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/yaml"

	"github.com/tiphys-io/tiphys/controller/internal/reconcile/lookup"
	"github.com/tiphys-io/tiphys/controller/internal/taskset"
	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	"github.com/tiphys-io/tiphys/internal/store"
	"github.com/tiphys-io/tiphys/internal/store/auth"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
)

func right(verb, group, resource string) string { return verb + " " + path.Join(group, resource) }

// grantedRights returns all that any manifest gives the controller, in a role or by a patch to one.
func (w *world) grantedRights() sets.Set[string] {
	var rules []rbacv1.PolicyRule
	manifests := os.DirFS("../manifests")
	w.must(fs.WalkDir(manifests, ".", func(name string, _ fs.DirEntry, err error) error {
		if err != nil || path.Ext(name) != ".yaml" || path.Base(name) == "rbac-people.yaml" || strings.HasPrefix(name, "helm/") {
			return err
		}
		text, err := fs.ReadFile(manifests, name)
		for document := range bytes.SplitSeq(text, []byte("\n---\n")) {
			var object struct {
				Rules   []rbacv1.PolicyRule
				Patches []struct{ Patch string }
			}
			w.must(yaml.Unmarshal(document, &object))
			rules = append(rules, object.Rules...)
			for _, patch := range object.Patches {
				if strings.Contains(patch.Patch, "verbs:") {
					var operations []struct{ Value rbacv1.PolicyRule }
					w.must(yaml.Unmarshal([]byte(patch.Patch), &operations))
					for _, operation := range operations {
						rules = append(rules, operation.Value)
					}
				}
			}
		}
		return err
	}))
	granted := sets.New[string]()
	for _, rule := range rules {
		for _, group := range rule.APIGroups {
			for _, resource := range rule.Resources {
				for _, verb := range rule.Verbs {
					granted.Insert(right(verb, group, resource))
				}
			}
		}
	}
	return granted
}

// noteRights has each call, from now on, put the right that an API server would ask for it in the map.
func (w *world) noteRights() *sync.Map {
	var used sync.Map
	parser := request.RequestInfoFactory{APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api")}
	w.credentials = rest.CopyConfig(w.credentials)
	w.credentials.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			info, err := parser.NewRequestInfo(r)
			if err != nil {
				return nil, err
			}
			if r.URL.Query().Get("sendInitialEvents") == "true" { // as a server does that cannot stream a list
				return refuse(apierrors.NewBadRequest("sendInitialEvents is forbidden"))(r, nil)
			}
			if !info.IsResourceRequest {
				return next.RoundTrip(r)
			}
			_, known := used.LoadOrStore(right(info.Verb, info.APIGroup, path.Join(info.Resource, info.Subresource)), true)
			if !known && info.Resource == workflow.Resource && (info.Verb == "create" || info.Verb == "update") {
				return unavailable(r, nil) // only a write that fails makes the controller read live
			}
			if info.Resource == "certificatesigningrequests" { // the embedded API server has none
				login := `{"apiVersion":"certificates.k8s.io/v1","kind":"CertificateSigningRequest","metadata":{"name":"login"},"spec":{"signerName":"` + storeapi.LoginSigner + `"}}`
				return &http.Response{
					StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"application/json"}}, Body: io.NopCloser(strings.NewReader(login)), Request: r,
				}, nil
			}
			return next.RoundTrip(r)
		})
	})
	return &used
}

func TestEachRightHasAUseAndEachCallARight(t *testing.T) {
	w := besideArgo(newWorld(t))
	granted, noted := w.grantedRights(), w.noteRights()
	// The API server asks for this right, where it is configured to, of whoever sets blockOwnerDeletion.
	blocks := func(owners []metav1.OwnerReference) {
		for _, owner := range owners {
			if ptr.Deref(owner.BlockOwnerDeletion, false) {
				noted.Store(right("update", workflow.GroupVersion.Group, strings.ToLower(owner.Kind)+"s/finalizers"), true)
			}
		}
	}
	w.scheduleOverdue(`concurrencyPolicy: Replace, workflowSpec: {` + endsAtOnce + `}`)
	w.submitOwned("earlier", neverEnds)
	c := w.start(withElection)
	w.ends("earlier", workflow.Failed)
	w.await("the slot's workflow", func() bool { return w.exists(w.path() + "/" + overdueSlot) })
	blocks(w.get(overdueSlot).OwnerReferences)

	w.submit("kept", oneStep+withClaim+`
  podDisruptionBudget: {minAvailable: 1}
  podGC: {strategy: OnPodCompletion, deleteDelayDuration: 0s}
  ttlStrategy: {secondsAfterCompletion: 1}`)
	pod := w.awaitPods("kept", 1)[0]
	blocks(pod.OwnerReferences)
	w.must(w.send(http.MethodPatch, w.in("/api/v1", "persistentvolumeclaims/kept-data"), "metadata: {finalizers: [kubernetes.io/pvc-protection]}"))
	for _, reason := range []string{"again", "otherwise", "again"} { // an event that repeats is patched
		events := len(c.seen("POST events", "PATCH events"))
		w.patch("kept", fmt.Sprintf(`{"metadata":{"annotations":{%q:%q}}}`, workflow.AnnotationSuspended, reason))
		w.awaitEvent("WorkflowSuspended", reason)
		w.await("an event", func() bool { return len(c.seen("POST events", "PATCH events")) > events })
	}
	c.awaitCalls("PATCH events", 1)
	w.patch("kept", fmt.Sprintf(`{"metadata":{"annotations":{%q:null}}}`, workflow.AnnotationSuspended))
	w.exit(pod.Name, 0)

	w.submit("local", basedOn("nowhere", false))
	w.submit("cluster", basedOn("nowhere", true))
	w.submit("image", "\nspec: {entrypoint: main, templates: [{name: main, container: {image: Not Valid}, outputs: {parameters: [{name: p, valueFrom: {path: /p}}]}}]}")

	w.onExec(says("done"))
	w.setSecret("first")
	w.setSlots("1")
	w.submit("wf", oneStep+strings.Replace(tidyTemplate, "}}]", "}}, {configMapRef: {name: sizes}}]", 1), onDelete, byExec)
	w.run()
	w.awaitClone("first")
	w.setSecret("second")
	w.setSlots("2")
	w.awaitClone("second")
	c.awaitCalls("PUT configmaps", 1)
	w.remove("wf")
	w.obey("wf")

	// These are for what the test's kubelet does not bring about: a result in a log, a lost pod, and Argo's pods.
	p := c.newLookups()
	_, err := p.fetch(t.Context(), facts.Needs{Logs: []facts.LogNeed{{Pod: "gone", Container: workflow.MainContainer, Lines: 1}}})
	w.must(err)
	_, err = p.fetch(t.Context(), facts.Needs{Pods: []string{"gone"}})
	w.must(err)
	for _, count := range []int{1, lookup.ListTaskResultsAbove + 1} {
		_, err = c.newLookups().fetch(t.Context(), facts.Needs{TaskResults: slices.Repeat([]string{"node"}, count)})
		w.must(err)
	}
	taskSets := taskset.Client{REST: c.clients.core.RESTClient()}
	_, err = taskSets.Read(t.Context(), w.key("wf"))
	w.must(errors.Join(err, taskSets.Empty(t.Context(), &metav1.ObjectMeta{Namespace: w.namespace, Name: "gone", UID: "gone"})))
	w.useStoreGuard()

	// A deleted workflow's nodes are read for the pods that they name.
	w.submit("large", bulky(noise(150<<10), 8, ""))
	w.awaitPods("large", 2)
	w.await("the nodes to be offloaded", func() bool { return len(w.segments()) > 0 })
	w.remove("large")

	used := func() sets.Set[string] {
		rights := sets.New[string]()
		for right := range noted.Range {
			rights.Insert(right.(string))
		}
		return rights
	}
	for deadline := time.Now().Add(patience); !used().IsSuperset(granted) && time.Now().Before(deadline); {
		time.Sleep(50 * time.Millisecond)
	}
	if unused := granted.Difference(used()); len(unused) > 0 {
		t.Errorf("the manifests grant rights that no call has needed: %q", sets.List(unused))
	}
	if lacking := used().Difference(granted); len(lacking) > 0 {
		t.Errorf("calls have needed rights that no manifest grants: %q", sets.List(lacking))
	}
}

// useStoreGuard admits a token, ends a login and retains a volume, as the built-in store does.
func (w *world) useStoreGuard() {
	guard, err := auth.New(w.credentials, clock.RealClock{})
	w.must(err)
	caller, err := guard.Authenticate(w.Context(), w.credentials.BearerToken)
	w.must(err)
	w.must(guard.Authorize(w.Context(), caller, auth.Action{Verb: "list", Resource: auth.Packages, Namespace: corev1.NamespaceDefault}))
	w.must(guard.Logout(w.Context(), storeapi.LoginPrefix+"token"))

	// The embedded API server has no volumes, so only the call counts.
	w.must(w.send(http.MethodPost, w.in("/api/v1", "persistentvolumeclaims"), `{apiVersion: v1, kind: PersistentVolumeClaim,
  metadata: {name: store}, spec: {volumeName: v, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`))
	client, err := auth.NewClient(w.credentials)
	w.must(err)
	if err := store.RetainVolume(w.Context(), client.CoreV1(), w.namespace, "store"); !apierrors.IsNotFound(err) {
		w.must(err)
	}
}
