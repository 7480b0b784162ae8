package stored

import (
	"crypto/rand"
	"encoding/json"
	"io"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/tiphys-io/tiphys/internal/kube/storedjson"
	"github.com/tiphys-io/tiphys/workflow"
)

func decoded(t *testing.T, spec, status string) *Version {
	t.Helper()
	v := Decode(&Object{Spec: json.RawMessage(spec), Status: json.RawMessage(status)})
	if v.SpecErr != nil || v.StatusErr != nil {
		t.Fatalf("decode: %v, %v", v.SpecErr, v.StatusErr)
	}
	return v
}

func edited(t *testing.T, v *Version, edit func(*workflow.Workflow)) *Version {
	t.Helper()
	wf := v.Workflow.DeepCopy()
	edit(wf)
	next, err := v.Next(wf, true, nil)
	if err != nil {
		t.Fatal(err)
	}
	if !json.Valid(next.Object.Status) {
		t.Fatalf("the status is not JSON: %.500s", next.Object.Status)
	}
	return next
}

func expect(t *testing.T, document []byte, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if absent, ok := strings.CutPrefix(part, "!"); ok == strings.Contains(string(document), absent) {
			t.Errorf("want %s in %.1000s", part, document)
		}
	}
}

const foreignStatus = `{"phase":"Running","message":"stale","novel":"in-status",
	"conditions":[{"type":"PodRunning","status":"True","novel":"in-condition"}],
	"nodes":{
		"a":{"id":"a","name":"a","type":"Pod","phase":"Pending","novel":9007199254740993,
			"outputs":{"parameters":[{"name":"x","novel":"in-x"},{"name":"y","novel":"in-y"}]}},
		"b":{"id":"b","name":"b","type":"Pod","novel":"in-removed"}}}`

func TestUnknownFieldsOfTheStatusSurviveEdits(t *testing.T) {
	v := edited(t, decoded(t, "", foreignStatus), func(wf *workflow.Workflow) {
		status := &wf.Status
		status.Message = ""
		status.Conditions = []workflow.Condition{{Type: workflow.ConditionCompleted}, {Type: workflow.ConditionPodRunning, Status: metav1.ConditionFalse}}
		status.Nodes["a"].Outputs.Parameters = []workflow.Parameter{{Name: "y", Value: new(workflow.Text("set"))}}
		delete(status.Nodes, "b")
		status.Nodes["c"] = &workflow.Node{ID: "c", Name: "added"}
	})
	v = edited(t, v, func(wf *workflow.Workflow) { wf.Status.Nodes["a"].Phase = workflow.Succeeded })
	expect(t, v.Object.Status, "in-status", `{"novel":"in-condition","status":"False","type":"PodRunning"}`, "9007199254740993",
		`{"name":"y","novel":"in-y","value":"set"}`, "Succeeded", "added", "!in-x", "!in-removed", "!stale", "!Pending")
}

func TestNodesAreCompressedOnlyWhileLargeAndKeepUnknownFields(t *testing.T) {
	withMessage := func(size int) func(*workflow.Workflow) {
		return func(wf *workflow.Workflow) { wf.Status.Nodes["a"].Message = strings.Repeat("m", size) }
	}
	v := edited(t, decoded(t, "", foreignStatus), withMessage(storedjson.CompressAbove-8<<10))
	expect(t, v.Object.Status, `"nodes"`, "!compressedNodes")
	v = edited(t, v, withMessage(storedjson.CompressAbove))
	expect(t, v.Object.Status, `"compressedNodes":"H4sI`, "in-status", `!"nodes"`)

	v = decoded(t, "", string(v.Object.Status))
	if got := len(v.Workflow.Status.Nodes["a"].Message); got != storedjson.CompressAbove {
		t.Errorf("read back a message of %d bytes", got)
	}
	expect(t, edited(t, v, withMessage(1)).Object.Status, "9007199254740993", "in-x", "in-status", "!compressedNodes")
}

func TestUnknownFieldsOfANodeAreOffloadedAndComeBack(t *testing.T) {
	withMessage := func(message string) func(*workflow.Workflow) {
		return func(wf *workflow.Workflow) { wf.Status.Nodes["a"].Message = message }
	}
	var noise strings.Builder
	for noise.Len() < 2*storedjson.CompressAbove {
		noise.WriteString(rand.Text())
	}
	v := edited(t, decoded(t, "", foreignStatus), withMessage(noise.String()))
	expect(t, v.Object.Status, "offloadNodeStatusVersion", "in-status", "!in-x")

	v, err := (&Client{MaxSize: storedjson.CompressAbove}).Load(t.Context(), v.Object, nil) // all of the log is still in its tail
	if err != nil {
		t.Fatal(err)
	}
	expect(t, edited(t, v, withMessage("short")).Object.Status, "9007199254740993", "in-x", "in-status", "short", "!offloadNodeStatusVersion")
}

func TestPinningAnArgumentKeepsTheRestOfTheSpec(t *testing.T) {
	v := decoded(t, `{"novel":9007199254740993,"entrypoint":"main","templates":[{"name":"main","novel":"in-template"}],
		"arguments":{"parameters":[{"name":"n","value":9007199254740995},{"name":"p","novel":"in-parameter"}]}}`, "")
	v = edited(t, v, func(wf *workflow.Workflow) { wf.Spec.Arguments.Parameters[1].Value = new(workflow.Text("pinned")) })
	expect(t, v.Object.Spec, `"novel":9007199254740993`, `"value":9007199254740995`, "in-template", "in-parameter", "pinned", `"entrypoint":"main"`)
}

func TestUnreadableStatusIsNamedAndOverwrittenNoMoreThanNeeded(t *testing.T) {
	v := Decode(&Object{Status: json.RawMessage(`{"phase":7,"nodes":{"a":{"name":"evidence"}}}`)})
	if v.StatusErr == nil || !strings.Contains(v.StatusErr.Error(), "phase") {
		t.Fatalf("got %v", v.StatusErr)
	}
	next, err := v.Overwrite(&workflow.Workflow{Status: workflow.Status{Phase: workflow.Error}})
	if err != nil {
		t.Fatal(err)
	}
	expect(t, next.Object.Status, `"phase":"Error"`, "evidence")
}

func TestWatchEventsAreDecodedAndTrimmed(t *testing.T) {
	body := io.NopCloser(strings.NewReader(`
		{"type":"ADDED","object":{"metadata":{"name":"a","managedFields":[{}]},"spec":7}}
		{"type":"MODIFIED","object":{"metadata":{"name":"a","labels":{"workflows.argoproj.io/completed":"true"},
			"annotations":{"tiphys.io/run":"5","note":"long"}},"spec":{},"status":{}}}
		{"type":"ERROR","object":{"kind":"Status","metadata":{},"status":"Failure","reason":"Expired","code":410}}`))
	events := watch.NewStreamWatcher(&eventDecoder{body: body, events: json.NewDecoder(body), trim: (*Object).trim}, nil)
	defer events.Stop()

	if obj := (<-events.ResultChan()).Object.(*Object); string(obj.Spec) != "7" || obj.ManagedFields != nil {
		t.Errorf("a malformed workflow came as %+v", obj)
	}
	if obj := (<-events.ResultChan()).Object.(*Object); !obj.Completed() || obj.Spec != nil || obj.Status != nil ||
		len(obj.Annotations) != 1 || obj.Annotations[workflow.AnnotationRun] != "5" {
		t.Errorf("a completed workflow came as %+v", obj)
	}
	if err := apierrors.FromObject((<-events.ResultChan()).Object); !apierrors.IsResourceExpired(err) {
		t.Errorf("an expiry came as %v", err)
	}
}

func TestDefaultsThatASpecTakesOnAreStoredAndOutlastItsEnd(t *testing.T) {
	v := edited(t, decoded(t, `{"novel":1,"templates":[{"name":"main","novel":"in-template"}]}`, ""), func(wf *workflow.Workflow) {
		wf.Spec.PodGC = &workflow.PodGC{Strategy: workflow.PodGCOnPodSuccess}
		wf.Spec.Templates = append(wf.Spec.Templates, workflow.Template{Name: "added"})
		wf.Labels = map[string]string{workflow.LabelCompleted: "true"}
	})
	expect(t, v.Object.Spec, `"novel":1`, "in-template", "added")
	v.Object.trim()
	if v.Object.trim(); v.Object.Spec != nil || v.Object.PodGC == nil {
		t.Errorf("the stub is %+v", v.Object)
	}
}

func TestPodGCOfAWorkflowBasedOnATemplateIsInItsStatus(t *testing.T) {
	obj := &Object{
		Spec:   json.RawMessage(`{"workflowTemplateRef":{"name":"t"}}`),
		Status: json.RawMessage(`{"storedWorkflowTemplateSpec":{"podGC":{"strategy":"OnPodSuccess"}}}`),
	}
	if obj.trim(); obj.PodGC == nil || obj.PodGC.Strategy != workflow.PodGCOnPodSuccess {
		t.Errorf("got %+v", obj.PodGC)
	}
}

func TestUnreadableFieldOfACronStatusSpoilsNoOther(t *testing.T) {
	status := (&Object{Status: json.RawMessage(`{"active":7,"lastScheduledTime":"yesterday","succeeded":3}`)}).CronStatus()
	if status.Succeeded != 3 || status.LastScheduledTime != nil || len(status.Active) > 0 {
		t.Errorf("got %+v", status)
	}
}

func TestDeletedWorkflowKeepsTheNodesThatNameItsCleanupsPod(t *testing.T) {
	obj := &Object{Status: json.RawMessage(`{"phase":"Failed","nodes":{"a":{"type":"Pod","phase":"Pending"}}}`)}
	obj.Labels = map[string]string{workflow.LabelCompleted: "true"}
	obj.Annotations = map[string]string{workflow.AnnotationOnDelete: "cleanup"}
	obj.DeletionTimestamp = new(metav1.Now())
	if obj.trim(); !obj.Idle() || obj.Status == nil {
		t.Errorf("idle: %t, status: %s", obj.Idle(), obj.Status)
	}
}
