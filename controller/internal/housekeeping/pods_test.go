package housekeeping

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	logtest "github.com/sirupsen/logrus/hooks/test"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/indexes"
	"github.com/tiphys-io/tiphys/internal/config"
	"github.com/tiphys-io/tiphys/queue"
	"github.com/tiphys-io/tiphys/workflow"
)

func TestMarkGoesOnceALaggingCacheHasCaughtUpWithARetry(t *testing.T) {
	ended := &stored.Object{ObjectMeta: metav1.ObjectMeta{
		Namespace: "ns", Name: "wf", UID: "uid", ResourceVersion: "1",
		Labels: map[string]string{workflow.LabelCompleted: "true"}, Annotations: map[string]string{workflow.AnnotationRun: "first"},
	}}
	retried := &stored.Object{ObjectMeta: metav1.ObjectMeta{
		Namespace: "ns", Name: "wf", UID: "uid", ResourceVersion: "2", Labels: map[string]string{workflow.LabelPhase: string(workflow.Running)},
	}}
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{
		Namespace: "ns", Name: "pod", Annotations: map[string]string{workflow.AnnotationRun: "second"},
		Labels: map[string]string{workflow.LabelWorkflow: "wf", workflow.LabelWorkflowUID: "uid", workflow.LabelPodGC: "1"},
	}}
	must := func(err error) {
		if err != nil {
			t.Error(err)
		}
	}
	workflows := cache.NewStore(cache.MetaNamespaceKeyFunc)
	pods := cache.NewSharedIndexInformer(&cache.ListWatch{}, &corev1.Pod{}, 0, indexes.Pods())
	must(workflows.Add(ended))
	must(pods.GetStore().Add(pod))

	var liveReads atomic.Int32
	unmarked := make(chan int32, 1)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if r.Method == http.MethodPatch {
			unmarked <- liveReads.Load()
			_, _ = fmt.Fprint(w, `{"apiVersion":"v1","kind":"Pod"}`)
			return
		}
		liveReads.Add(1)
		must(workflows.Update(retried)) // no handler would act on this, as the workflow has no pod GC
		_, _ = fmt.Fprint(w, `{"apiVersion":"meta.k8s.io/v1","kind":"PartialObjectMetadata","metadata":{"resourceVersion":"2"}}`)
	}))
	t.Cleanup(server.Close)
	api := &rest.Config{Host: server.URL}
	client, err := stored.NewClient(api)
	must(err)
	log, _ := logtest.NewNullLogger()
	gc := NewPodGC(PodGCConfig{
		Config: queue.Config{Name: "test", Workers: 1, Log: log}, Core: corev1client.NewForConfigOrDie(api), Client: client,
		Pods: pods, Workflows: workflows, Settings: func() *config.Config { return &config.Config{} },
	})
	go gc.Run(t.Context())

	gc.PodChanged(nil, pod)
	select {
	case reads := <-unmarked:
		if reads != 1 {
			t.Errorf("the mark went after %d live reads, want 1", reads)
		}
	case <-time.After(time.Minute):
		t.Fatal("the pod keeps its mark")
	}
}
