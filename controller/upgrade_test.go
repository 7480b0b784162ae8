package controller

import (
	"compress/gzip"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tiphys-io/tiphys/workflow"
)

// A recording is what the release f392d62 and a real kubelet made of testdata/f392d62/workflows.yaml, as record.py
// beside it wrote down. Before has every pod running. After has those pods once they had ended, and the workflows as
// that release finished them. Logs are those of the pods' main containers.
type recording struct {
	Before, After struct {
		Workflows []json.RawMessage
		Pods      []corev1.Pod
	}
	Logs map[string]string
}

// readRecording moves the recording to the world's namespace, and replaces each old text by the new one after it.
func (w *world) readRecording(oldNew ...string) (r recording) {
	w.Helper()
	file, err := os.Open("testdata/f392d62/recording.json.gz")
	w.must(err)
	defer func() { w.must(file.Close()) }()
	unpacked, err := gzip.NewReader(file)
	w.must(err)
	text, err := io.ReadAll(unpacked)
	w.must(err)
	replacer := strings.NewReplacer(append(oldNew, "recorded-namespace", w.namespace)...)
	w.must(json.Unmarshal([]byte(replacer.Replace(string(text))), &r))
	return r
}

// restoreRecording stores the workflows and pods from before the upgrade, which get new UIDs.
func (w *world) restoreRecording() recording {
	w.Helper()
	var uids []string
	for _, raw := range w.readRecording().Before.Workflows {
		var old struct {
			Metadata metav1.ObjectMeta
			Spec     json.RawMessage
		}
		w.must(json.Unmarshal(raw, &old))
		w.submit(old.Metadata.Name, "\nspec: "+strings.Join(strings.Fields(string(old.Spec)), " "))
		uids = append(uids, string(old.Metadata.UID), string(w.get(old.Metadata.Name).UID))
	}
	r := w.readRecording(uids...)
	for _, raw := range r.Before.Workflows {
		var old metav1.PartialObjectMetadata
		w.must(json.Unmarshal(raw, &old))
		w.must(w.send(http.MethodPatch, w.path()+"/"+old.Name, string(raw)))
	}
	for _, pod := range r.Before.Pods {
		pod.UID = ""
		_, err := w.pods.Create(w.Context(), &pod, metav1.CreateOptions{})
		w.must(err)
		w.replayStatus(pod)
	}
	return r
}

func (w *world) replayStatus(recorded corev1.Pod) {
	w.Helper()
	patch, err := json.Marshal([]struct {
		Op    string           `json:"op"`
		Path  string           `json:"path"`
		Value corev1.PodStatus `json:"value"`
	}{{Op: "replace", Path: "/status", Value: recorded.Status}})
	w.must(err)
	_, err = w.pods.Patch(w.Context(), recorded.Name, types.JSONPatchType, patch, metav1.PatchOptions{}, "status")
	w.must(err)
}

func TestWorkflowsAndPodsOfTheLastReleaseCarryOn(t *testing.T) {
	w := newWorld(t)
	w.setSlots("1")
	r := w.restoreRecording()
	for _, log := range r.Logs {
		if strings.Contains(log, "tiphys-frame/1") {
			w.setLog(log)
		}
	}
	commands := make(chan []string, 1)
	w.onExec(func(_ context.Context, argv []string) (string, int) {
		select {
		case commands <- argv:
		default:
		}
		return "", 0
	})
	c := w.start()

	// The old executor is still in the pod, and knows only this way to begin a shutdown.
	w.await("the shutdown to be asked for again", func() bool { return len(commands) > 0 })
	if argv := <-commands; !slices.Equal(argv, []string{"/var/run/tiphys/tiphys-exec", "drain", "--control=/var/run/tiphys"}) {
		t.Errorf("ran %q in the pod", argv)
	}
	for _, name := range w.workflowNames() {
		c.reconcile(name)
	}
	w.createdOnce(0, c)
	for _, recorded := range r.Before.Pods {
		pod, err := w.pods.Get(t.Context(), recorded.Name, metav1.GetOptions{})
		w.must(err)
		if !held(*pod) || pod.DeletionTimestamp != nil || pod.Spec.ActiveDeadlineSeconds != nil {
			t.Errorf("pod %s was released or stopped while it ran", pod.Name)
		}
	}

	for _, pod := range r.After.Pods {
		w.replayStatus(pod)
	}
	w.await("the suspended workflow's step to be recorded", func() bool { return w.get("suspended").Status.Progress == "1/2" })
	c.reconcile("suspended")
	w.awaitPods("suspended", 1)
	w.patch("suspended", `{"metadata":{"annotations":{"`+workflow.AnnotationSuspended+`":null}}}`)

	var newPods string
	for name, count := range map[string]int{"outputs": 5, "suspended": 2, "mutex-waiter": 1, "semaphore-waiter": 1} {
		for _, pod := range w.awaitPods(name, count) {
			if _, old := r.Logs[pod.Name]; !old {
				newPods += pod.String()
				w.exit(pod.Name, 0)
			}
		}
	}
	for _, raw := range r.After.Workflows {
		var want workflow.Workflow
		w.must(json.Unmarshal(raw, &want))
		got := w.ends(want.Name, want.Status.Phase)
		for id, node := range want.Status.Nodes {
			if outcome, wanted := outcomeOf(got.Status.Nodes[id]), outcomeOf(node); outcome != wanted {
				t.Errorf("node %s ended as\n%s\nand under the last release as\n%s", node.Name, outcome, wanted)
			}
			if node.DisplayName == "large" {
				w.contains(newPods, "golden fleece "+string(*node.Outputs.Parameters[0].Value))
			}
		}
		w.await("the release of the pods of "+want.Name, func() bool { return !slices.ContainsFunc(w.podsOf(want.Name), held) })
	}
	w.createdOnce(4, c)
}

// outcomeOf returns a node's phase and outputs as text.
func outcomeOf(node *workflow.Node) string {
	if node == nil {
		return "missing"
	}
	outputs, _ := json.Marshal(node.Outputs) // they were decoded from JSON
	return string(node.Phase) + " " + string(outputs)
}
