package database

import (
	"crypto/rand"
	"fmt"
	"testing"
	"time"

	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
)

func saveLog(t *testing.T, logs *Logs, namespace, uid string, minutes int, data []byte) {
	t.Helper()
	must(t, logs.Put(t.Context(), PodLogs{
		Namespace: namespace, UID: uid, Pod: "pod", SavedAt: noon.Add(time.Duration(minutes) * time.Minute),
		Containers: []storeapi.Log{{Container: "main", Data: data}, {Container: "a-sidecar"}},
	}))
}

func logOf(t *testing.T, logs *Logs, namespace, uid string) (text string) {
	t.Helper()
	found, err := logs.Get(t.Context(), storeapi.Scope{Namespace: namespace}, uid, "pod")
	must(t, err)
	for _, log := range found {
		text += fmt.Sprintf("%s:%s ", log.Container, log.Data)
	}
	return text
}

func TestLogsLiveAsLongAsARecord(t *testing.T) {
	t.Parallel()
	db := newFile(t)
	logs := db.Logs()
	saveLog(t, logs, "n", "uid-kept", 0, []byte("an earlier pod of that name"))
	saveLog(t, logs, "n", "uid-kept", 0, []byte("\xff\x00"))
	saveLog(t, logs, "n", "uid-expired", 0, nil)
	saveLog(t, logs, "n", "uid-running", 10, nil)
	put(t, db.Archive(ours), record("n", "kept", 0, nil))
	unrecorded, err := logs.Unrecorded(t.Context(), noon.Add(time.Minute))
	if fmt.Sprint(unrecorded) != "[uid-expired]" || err != nil {
		t.Fatalf("unrecorded: %v, %v", unrecorded, err)
	}
	must(t, logs.Delete(t.Context(), unrecorded))
	if got := logOf(t, logs, "n", "uid-kept"); got != "main:\xff\x00 a-sidecar: " {
		t.Errorf("got %q", got)
	}
	if got := logOf(t, logs, "n", "uid-expired") + logOf(t, logs, "other", "uid-kept"); got != "" {
		t.Errorf("deleted, or under another namespace: %q", got)
	}
}

func TestQuotaTakesFromTheLargestNamespace(t *testing.T) {
	t.Parallel()
	db := newFile(t)
	logs, noise := db.Logs(), make([]byte, 1<<20)
	_, _ = rand.Read(noise)
	saveLog(t, logs, "quiet", "oldest", 0, []byte("hello"))
	for i := range 12 {
		saveLog(t, logs, "loud", fmt.Sprint(i), 1+i, noise)
	}
	removed, err := logs.Trim(t.Context(), 3<<20)
	must(t, err)
	if removed == 0 || logOf(t, logs, "quiet", "oldest") == "" || logOf(t, logs, "loud", "11") == "" || logOf(t, logs, "loud", "8") != "" {
		t.Errorf("the wrong ones are among the %d removed", removed)
	}
	must(t, logs.Shrink(t.Context()))
	if size := number(t, db, "pragma page_count") * number(t, db, "pragma page_size"); size > 8<<20 {
		t.Errorf("the file still has %d bytes", size)
	}
}
