package store_test

import (
	"context"
	"encoding/json"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	"github.com/tiphys-io/tiphys/internal/store"
)

// oneRun is a history that has one workflow in every namespace. The CLI's tests use the real one.
type oneRun struct{ storeapi.History }

func (oneRun) Workflow(context.Context, storeapi.Scope, string) (json.RawMessage, error) {
	return json.RawMessage(`{"kind":"Workflow"}`), nil
}

func TestHistoryRoutesRefuseBadCallsClearly(t *testing.T) {
	h := onDisk(t, store.Options{})
	if status, reply := h.call(http.MethodGet, "team/workflows/uid", ""); status != http.StatusServiceUnavailable {
		t.Errorf("before the controller has started: %d %s", status, reply)
	}
	h.ServeHistory(oneRun{})
	for path, want := range map[string]string{
		"team/workflows?limit=0":                          "must be from 1 to 1000",
		"team/workflows?limit=many":                       "must be from 1 to 1000",
		"team/workflows?createdAfter=yesterday":           "must be a time such as",
		"team/workflows?name=%00":                         "printable ASCII",
		"team/workflows?name=%zz":                         "the query is not valid",
		"team/workflows?" + strings.Repeat("phase=a&", 9): "at most 8 phases",
		"Team_/workflows":                                 "namespace",
		"team/workflows/%ff":                              "the UID",
		"team/workflows/uid/logs?pod=%0a":                 "the pod",
		"team/workflows/uid/nodes?version=%0a":            "the version",
	} {
		if status, reply := h.call(http.MethodGet, path, ""); status != http.StatusBadRequest || !strings.Contains(reply, want) {
			t.Errorf("%s: got %d %s, want %q", path, status, reply, want)
		}
	}
}

func TestTokenOfAStepReadsNoHistory(t *testing.T) {
	h := onDisk(t, store.Options{})
	h.ServeHistory(oneRun{})
	for _, path := range []string{"workflows", "workflows/uid", "workflows/uid/logs", "workflows/uid/nodes"} {
		status, reply := h.call(http.MethodGet, namespace+"/"+path, "", "Authorization", "Bearer "+h.PodToken(namespace))
		if status != http.StatusForbidden {
			t.Errorf("%s: got %d %s", path, status, reply)
		}
	}
}

func TestStoreWithOnlyAHistoryKeepsNoFiles(t *testing.T) {
	h := onDisk(t, store.Options{HistoryOnly: true, SelfSigned: true})
	h.ServeHistory(oneRun{})
	if record, err := h.admin.GetWorkflow(t.Context(), namespace, "uid"); err != nil || !strings.Contains(string(record), "Workflow") {
		t.Errorf("got %s, %v", record, err)
	}
	if err := h.tryPut("key", "content"); err == nil || !strings.Contains(err.Error(), "no built-in store") {
		t.Errorf("an upload gives %v", err)
	}
	if entries, err := os.ReadDir(h.Dir); err != nil || len(entries) > 0 {
		t.Errorf("the directory has %v (%v)", entries, err)
	}
}
