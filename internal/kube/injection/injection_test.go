package injection

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/tiphys-io/tiphys/workflow"
)

func TestLikePodsShareOneDryRun(t *testing.T) {
	var calls atomic.Int32
	var refuse atomic.Bool
	// The injector adds a native sidecar on request, and always an init container that ends.
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		calls.Add(1)
		var pod corev1.Pod
		if json.NewDecoder(r.Body).Decode(&pod) != nil || r.URL.Query().Get("dryRun") != metav1.DryRunAll || refuse.Load() {
			http.Error(w, "refused", http.StatusForbidden)
			return
		}
		pod.Spec.InitContainers = []corev1.Container{{Name: "setup"}}
		if pod.Annotations["inject"] == "true" {
			pod.Spec.InitContainers[0].RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(pod)
	}))
	defer server.Close()
	client, err := corev1client.NewForConfig(&rest.Config{Host: server.URL, ContentConfig: rest.ContentConfig{ContentType: "application/json"}})
	if err != nil {
		t.Fatal(err)
	}
	detector, start := NewDetector(), time.Now()
	for i, step := range []struct {
		workflow, run, inject string
		after                 time.Duration
		refuse, want, wantErr bool
		calls                 int32
	}{
		{workflow: "a", run: "run-1", inject: "false", calls: 1},
		{workflow: "b", run: "run-2", inject: "false", calls: 1},
		{inject: "true", want: true, calls: 2},
		{inject: "true", after: freshness, want: true, calls: 3},
		{inject: "true", after: 2 * freshness, refuse: true, want: true, calls: 4},
		{inject: "maybe", refuse: true, wantErr: true, calls: 5},
	} {
		refuse.Store(step.refuse)
		got, err := detector.Injects(t.Context(), client, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{
			Namespace:   "ns",
			Labels:      map[string]string{workflow.LabelWorkflow: step.workflow, "run": step.run},
			Annotations: map[string]string{"inject": step.inject},
		}}, start.Add(step.after))
		if got != step.want || (err != nil) != step.wantErr || calls.Load() != step.calls {
			t.Errorf("pod %d: got %t and error %v after %d calls, want %+v", i, got, err, calls.Load(), step)
		}
	}
}
