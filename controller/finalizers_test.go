package controller

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/metadata"

	"github.com/tiphys-io/tiphys/workflow"
)

// This file has what the tests of suspension, shutdown and cleanup share.

const (
	onDelete = "tiphys.io/on-delete: tidy"
	// tidyTemplate and waits follow oneStep.
	tidyTemplate = `
  - name: tidy
    container: {image: busybox, command: [tidy], envFrom: [{secretRef: {name: key}}]}`
	waits = `
    metadata: {annotations: {tiphys.io/shutdown: wait}}`
)

// restart returns a new controller that has had a look at wf.
func (c *instance) restart() *instance {
	c.world.Helper()
	c.stop()
	next := c.world.start()
	next.reconcile("wf")
	return next
}

// annotate sets an annotation of wf to a JSON value.
func (w *world) annotate(key, value string) {
	w.Helper()
	_, err := w.core.RESTClient().Patch("application/merge-patch+json").AbsPath(w.path(), "wf").
		Body(fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%s}}}`, key, value)).DoRaw(w.Context())
	w.must(err)
}

func (w *world) awaitGone() {
	w.Helper()
	w.await("wf to go", func() bool {
		return apierrors.IsNotFound(w.core.RESTClient().Get().AbsPath(w.path(), "wf").Do(w.Context()).Error())
	})
}

func (w *world) awaitCondition(conditionType workflow.ConditionType, words string) {
	w.Helper()
	w.await(fmt.Sprintf("%s to say %q", conditionType, words), func() bool {
		condition := w.get("wf").Status.FindCondition(conditionType)
		return condition != nil && strings.Contains(condition.Message, words)
	})
}

func (w *world) awaitEvent(reason, words string) {
	w.Helper()
	w.await(fmt.Sprintf("an event %s that says %q", reason, words), func() bool {
		list, err := w.core.Events(w.namespace).List(w.Context(), metav1.ListOptions{})
		w.must(err)
		return slices.ContainsFunc(list.Items, func(e corev1.Event) bool { return e.Reason == reason && strings.Contains(e.Message, words) })
	})
}

func (c *instance) awaitMetric(name, label string, want int) {
	c.world.Helper()
	c.world.await(fmt.Sprintf("%s{%s} to be %d", name, label, want), func() bool { return c.metric(name, label) == want })
}

// awaitDetached waits until these are the resources of the detached objects that are not being deleted.
func (w *world) awaitDetached(want ...string) {
	w.Helper()
	client, err := metadata.NewForConfig(w.plane.Config())
	w.must(err)
	core := corev1.SchemeGroupVersion
	resources := []schema.GroupVersionResource{
		core.WithResource("configmaps"), policyv1.SchemeGroupVersion.WithResource("poddisruptionbudgets"),
		core.WithResource("pods"), core.WithResource("secrets"),
	}
	w.await(fmt.Sprintf("the detached objects to be %v", want), func() bool {
		var got []string
		for _, resource := range resources {
			list, err := client.Resource(resource).Namespace(w.namespace).List(w.Context(), metav1.ListOptions{LabelSelector: workflow.LabelDetached})
			w.must(err)
			for _, obj := range list.Items {
				if obj.DeletionTimestamp == nil {
					got = append(got, resource.Resource)
				}
			}
		}
		return slices.Equal(got, want)
	})
}

// awaitTry returns the pod of a try at the cleanup of wf.
func (w *world) awaitTry(try int) (found corev1.Pod) {
	w.Helper()
	w.await(fmt.Sprintf("the pod of try %d", try), func() bool {
		for _, found = range w.podsOf("wf") {
			if found.Annotations[workflow.AnnotationNodeName] == fmt.Sprintf("wf.onDelete:%d", try) {
				return true
			}
		}
		return false
	})
	return found
}

// afterFirst applies a fault to all calls but the first.
func afterFirst(f fault) fault {
	var called atomic.Bool
	return func(request *http.Request, send sender) (*http.Response, error) {
		if called.Swap(true) {
			return f(request, send)
		}
		return send()
	}
}
