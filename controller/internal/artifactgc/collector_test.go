package artifactgc

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/tiphys-io/tiphys/internal/kube/offload"
	"github.com/tiphys-io/tiphys/internal/protocol/gcrequest"
	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	"github.com/tiphys-io/tiphys/workflow"
)

const (
	onCompletion = "artifactGC: {strategy: OnWorkflowCompletion}"
	onDeletion   = "artifactGC: {strategy: OnWorkflowDeletion}"
	background   = metav1.DeletePropagationBackground
)

func TestEachArtifactGoesAtItsOwnTimeOrNever(t *testing.T) {
	w := newWorld(t)
	w.submit(onDeletion,
		step("a", inStore("early", onCompletion), inStore("/late//dir/", ""), inStore("kept", "artifactGC: {strategy: Never}"),
			`{name: package, plugin: {name: packages, key: p@1, configuration: "kind: package"}}`, "{name: web, http: {url: u}}"),
		strings.Replace(step("dag", inStore("passed-on", "")), "type: Pod", "type: DAG", 1),
		strings.Replace(step("hit", inStore("cached", "")), "type: Pod", "type: Pod, memoizationStatus: {hit: true}", 1))
	w.await("a mark", func() bool { return len(marks(w.get())) > 0 })
	w.same("marks", marks(w.get()), "early")
	w.same("finalizers", w.get().Finalizers, workflow.ArtifactGCFinalizer)
	w.storeLost("early")

	w.stop()
	w.remove(background)
	w.start()
	w.awaitGone()
	w.storeLost("early", "late/dir")
}

func TestStoredSpecAndCompressedNodesAreReadAndUnknownFieldsKept(t *testing.T) {
	w := newWorld(t)
	nodes, err := yaml.YAMLToJSON([]byte(strings.Replace(step("a", inStore("k", "")), "type: Pod", "type: Pod, novelty: kept", 1)))
	w.must(err)
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	_, err = writer.Write(nodes)
	w.must(errors.Join(err, writer.Close()))
	w.submitWith("workflowTemplateRef: {name: t}",
		"storedWorkflowTemplateSpec: {"+onCompletion+"}\n  compressedNodes: "+base64.StdEncoding.EncodeToString(packed.Bytes()))
	w.same("marks", marks(w.awaitRelease()), "k")
	raw, err := w.core.RESTClient().Get().AbsPath("/apis/argoproj.io/v1alpha1/namespaces", w.namespace, "workflows/wf").
		SetHeader("Accept", "application/json").DoRaw(t.Context())
	if err != nil || !bytes.Contains(raw, []byte(`"novelty":"kept"`)) {
		t.Errorf("an unknown field is lost from %s (%v)", raw, err)
	}
}

func TestOffloadedNodesAreReadAndMarked(t *testing.T) {
	w := newWorld(t)
	var nodes workflow.Nodes
	w.must(yaml.Unmarshal([]byte(step("a", inStore("k", ""))), &nodes))
	log, err := offload.NewLog(nodes, nil)
	w.must(err)
	w.submitWith(onCompletion, offload.Field+": "+log.Reference())
	w.same("marks", marks(w.awaitRelease()), "k")
	w.storeLost("k")
}

func TestBucketsAreSweptByPodsWithTheirOwnIdentities(t *testing.T) {
	w := newWorld(t)
	w.submit(`artifactGC: {strategy: OnWorkflowCompletion, serviceAccountName: common, podMetadata: {labels: {a: common, b: common}},
    podSpecPatch: '{"nodeSelector": {"pool": "gc"}}'}, templates: [{name: b, archiveLocation: {s3: {endpoint: e, bucket: other}}}]`,
		step("a", inBucket("1", ""), inBucket("dir", "archive: {none: {}}"), inBucket("2", "artifactGC: {serviceAccountName: own, podMetadata: {labels: {b: own}}}")),
		step("b", inBucket("3", "")))
	var pods []*corev1.Pod
	var seen []string
	for _, key := range []string{"1", "2"} {
		pod := w.awaitSweeper(key)
		list := w.listOf(pod)
		var keys []string
		for _, key := range list.Keys {
			keys = append(keys, list.Buckets[key.Bucket].S3.Bucket+"/"+key.Key)
		}
		pods, seen = append(pods, pod), append(seen, fmt.Sprint(keys, pod.Spec.ServiceAccountName,
			[]string{pod.Labels["a"], pod.Labels["b"], pod.Spec.NodeSelector["pool"]}, len(pod.Spec.Volumes)))
	}
	w.same("pods", seen, "[default/1 default/dir other/3]common[common common gc] 2", "[default/2]own[common own gc] 2")

	w.exit(pods[0], 0, "")
	w.await("the first pod to be removed", func() bool { return len(w.sweepers()) == 1 })
	w.same("marks", marks(w.get()), "1", "3", "dir")
	w.stop()
	w.exit(pods[1], 0, "")
	w.start()
	wf := w.awaitRelease()
	w.same("marks", marks(wf), "1", "2", "3", "dir")
	progress := wf.Status.ArtifactGCStatus
	if !progress.PodsRecouped[pods[0].Name] || !progress.PodsRecouped[pods[1].Name] || !progress.StrategiesProcessed[workflow.ArtifactGCOnCompletion] {
		t.Errorf("artifactGCStatus is %+v", progress)
	}
	w.await("the pods to be removed", func() bool { return len(w.sweepers()) == 0 })
}

func TestManyKeysTakeOnePodAfterAnother(t *testing.T) {
	w := newWorld(t)
	var artifacts []string
	for i := range gcrequest.MaxKeys + 1 {
		artifacts = append(artifacts, inBucket(fmt.Sprintf("k%d", i), ""))
	}
	w.submit(onCompletion, step("a", artifacts...))
	first := w.awaitSweeper("k0")
	w.exit(first, 0, "")
	w.exit(w.awaitSweeper(fmt.Sprintf("k%d", len(w.listOf(first).Keys))), 0, "")
	if marked := len(marks(w.awaitRelease())); marked != len(artifacts) {
		t.Errorf("%d of %d artifacts are marked", marked, len(artifacts))
	}
}

func TestLongKeysFitOneArgument(t *testing.T) {
	var items []item
	for range gcrequest.MaxKeys {
		items = append(items, item{
			deletion: storeapi.Deletion{Key: strings.Repeat("<", 1000)}, location: workflow.ArtifactLocation{S3: &workflow.S3Artifact{}},
		})
	}
	b := batches(items)[0]
	args, err := (&gcrequest.Call{List: b.list}).Args()
	if size := len(args[len(args)-1]); err != nil || size >= 128<<10 || !b.full {
		t.Errorf("%d keys take %d bytes: %v", len(b.list.Keys), size, err)
	}
}

func TestFailureIsShownAndTriedAgain(t *testing.T) {
	w := newWorld(t)
	w.submit(onCompletion, step("a", inBucket("easy", ""), inBucket("locked", "")))
	w.exit(w.awaitSweeper("easy"), 1, `{"deleted":[0],"cause":"AccessDenied"}`)
	w.exit(w.awaitSweeper("locked"), 1, `{"cause":"AccessDenied"}`)
	wf := w.awaitCondition(workflow.ConditionArtifactGCError, "AccessDenied")
	w.awaitWarning("ArtifactGCFailed: pod wf-artgc-wfcomp-")
	w.same("marks", marks(wf), "easy")
	w.same("finalizers", wf.Finalizers, workflow.ArtifactGCFinalizer)

	w.skip(time.Minute)
	killed := w.awaitSweeper("locked")
	w.ahead.Store(0)
	w.exit(killed, 137, "")
	w.awaitCondition(workflow.ConditionArtifactGCError, "exit code 137")
	w.must(w.pods.Delete(t.Context(), killed.Name, metav1.DeleteOptions{}))
	w.exit(w.awaitSweeper("locked"), 0, "")
	if wf = w.awaitRelease(); len(wf.Status.Conditions) > 0 {
		t.Errorf("the conditions are %v", wf.Status.Conditions)
	}
	w.same("marks", marks(wf), "easy", "locked")
}

func TestPodThatNeverRunsIsAFailure(t *testing.T) {
	w := newWorld(t)
	w.submit("artifactGC: {strategy: OnWorkflowCompletion, forceFinalizerRemoval: true}", step("a", inBucket("k", "")))
	w.awaitSweeper("k")
	w.skip(podTimeout)
	w.same("marks", marks(w.awaitRelease()))
	w.awaitCondition(workflow.ConditionArtifactGCError, "still Pending after 15m")
}

func TestWhatCannotBeTriedFailsByName(t *testing.T) {
	for words, c := range map[string]struct{ spec, status string }{
		"kind oss":      {onCompletion, "nodes: {" + step("a", "{name: x, oss: {key: k}}") + "}"},
		"never deleted": {onCompletion, "nodes: {" + step("a", inStore("/", "")) + "}"},
		"database":      {onCompletion, "offloadNodeStatusVersion: v"},
		"podSpecPatch":  {"artifactGC: {podSpecPatch: 'containers: 1'}", "nodes: {" + step("a", inBucket("k", onCompletion)) + "}"},
		"cannot create": {"artifactGC: {podMetadata: {labels: {a: '!'}}}", "nodes: {" + step("a", inBucket("k", onCompletion)) + "}"},
	} {
		t.Run(words, func(t *testing.T) {
			w := newWorld(t)
			w.submitWith(c.spec, c.status)
			w.same("finalizers", w.awaitCondition(workflow.ConditionArtifactGCError, words).Finalizers, workflow.ArtifactGCFinalizer)
			w.storeLost()
		})
	}
}

func TestWaysOutOfAFailingDeletion(t *testing.T) {
	for name, escape := range map[string]func(*world){
		"mending": func(w *world) {
			w.breakStore(nil)
			w.skip(time.Minute)
		},
		"forceFinalizerRemoval": func(w *world) { w.patch(`{"spec":{"artifactGC":{"forceFinalizerRemoval":true}}}`) },
		"force-delete": func(w *world) {
			w.patch(fmt.Sprintf(`{"metadata":{"annotations":{%q:%q}}}`, workflow.AnnotationForceDelete, w.get().UID))
			w.awaitWarning("ArtifactGCAbandoned: deleted by force")
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.breakStore(errors.New("the disk is gone"))
			w.submit(onDeletion, step("a", inStore("k", "")))
			w.remove(background)
			w.awaitCondition(workflow.ConditionArtifactGCError, `cannot delete artifact "k" of a: the disk is gone`)
			escape(w)
			w.awaitGone()
		})
	}
}

func TestTerminatingNamespaceIsNotWedged(t *testing.T) {
	w := newWorld(t)
	w.submit(onDeletion, step("a", inStore("in-store", ""), inBucket("k", "")))
	w.must(w.core.Namespaces().Delete(t.Context(), w.namespace, metav1.DeleteOptions{}))
	w.awaitWarning("ArtifactGCAbandoned: artifacts are left behind")
	w.awaitGone()
	w.storeLost("in-store")
}

func (w *world) createStepPod(wf *workflow.Workflow, finalizers ...string) {
	w.Helper()
	_, err := w.pods.Create(w.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Name: "step", Labels: map[string]string{workflow.LabelWorkflow: "wf"}, Finalizers: finalizers,
			OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(wf, workflow.GroupVersion.WithKind(workflow.Kind))},
		},
		Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: "busybox"}}},
	}, metav1.CreateOptions{})
	w.must(err)
}

func TestStepThatMayStillUploadIsWaitedFor(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(*world){
		"until it stops":   func(w *world) { w.setStatus("step", `{"phase":"Failed"}`) },
		"but not for ever": func(w *world) { w.skip(stepTimeout) },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.createStepPod(w.submit(onDeletion, strings.Replace(step("a", inStore("k", "")), "Succeeded", "Failed", 1)), "test.example/hold")
			w.remove(background)
			w.awaitCondition(conditionPending, "waiting for pod step to stop")
			if pod, err := w.pods.Get(t.Context(), "step", metav1.GetOptions{}); err != nil || pod.DeletionTimestamp == nil {
				t.Errorf("nothing stops the pod (%v)", err)
			}
			w.storeLost()
			end(w)
			w.awaitGone()
			w.storeLost("k")
		})
	}
}

func TestForegroundDeletionSparesThePod(t *testing.T) {
	w := newWorld(t)
	w.createStepPod(w.submit(onDeletion, step("a", inBucket("k", ""))), "test.example/hold")
	w.remove(metav1.DeletePropagationForeground)
	w.awaitCondition(conditionPending, "dependents")
	if pods := w.sweepers(); len(pods) > 0 {
		t.Fatalf("%s was made while Kubernetes deletes dependents", pods[0].Name)
	}
	_, err := w.pods.Patch(t.Context(), "step", "application/merge-patch+json", []byte(`{"metadata":{"finalizers":null}}`), metav1.PatchOptions{})
	w.must(err)
	pod := w.awaitSweeper("k")
	w.awaitCondition(conditionPending, pod.Name)
	w.exit(pod, 0, "")
	w.awaitGone()
}

func TestStrippedFinalizerLeavesNoPodBehind(t *testing.T) {
	w := newWorld(t)
	w.submit(onDeletion, step("a", inBucket("k", "")))
	w.remove(background)
	w.awaitSweeper("k")
	w.patch(`{"metadata":{"finalizers":null}}`)
	w.await("the pod to go", func() bool { return len(w.sweepers()) == 0 })
}

func TestRetryOfTheWorkflowCancelsThePod(t *testing.T) {
	w := newWorld(t)
	w.submit(onCompletion, step("a", inBucket("k", "")))
	w.awaitSweeper("k")
	w.patch(fmt.Sprintf(`{"metadata":{"labels":{%q:null}}}`, workflow.LabelCompleted))
	w.await("the pod to go", func() bool { return len(w.sweepers()) == 0 })
	w.same("finalizers", w.get().Finalizers, workflow.ArtifactGCFinalizer)
}
