package agent

import (
	"encoding/json"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/internal/protocol/artifactcreds"
	"github.com/tiphys-io/tiphys/internal/protocol/gcrequest"
	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	"github.com/tiphys-io/tiphys/internal/testing/s3test"
	"github.com/tiphys-io/tiphys/workflow"
)

func TestSweepDeletesWhatItCanAndReportsTheRest(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	server, dir := s3test.Start(t, false), t.TempDir()
	for _, key := range []string{"locked", "$(file)", "dir/a", "dir/b", "other"} {
		server.Put(key, "x")
	}
	key := &corev1.SecretKeySelector{LocalObjectReference: corev1.LocalObjectReference{Name: "s"}, Key: "k"}
	call := gcrequest.Call{Access: dir, TerminationLog: dir + "/log", List: gcrequest.List{
		Buckets: []workflow.ArtifactLocation{{S3: &workflow.S3Artifact{
			Endpoint: server.Endpoint(), Bucket: s3test.Bucket, Insecure: new(true), AccessKeySecret: key, SecretKeySecret: key,
		}}},
	}}
	for _, name := range []string{"locked", "$(file)", "dir/", "absent"} {
		deletion := storeapi.Deletion{Key: name, UnmarkedUntil: time.Now().Add(time.Hour), Private: true}
		call.List.Keys = append(call.List.Keys, gcrequest.Key{Deletion: deletion})
	}
	volume, _ := artifactcreds.Volume(&call.List.Buckets[0])
	must(os.MkdirAll(dir+"/secrets/s", 0o700))
	must(os.WriteFile(dir+"/"+volume.Projected.Sources[0].Secret.Items[0].Path, []byte(s3test.AccessKey), 0o600))
	args, err := call.Args()
	must(err)

	server.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		locked := strings.HasSuffix(r.URL.Path, "/locked")
		if locked {
			s3test.Refuse(w, http.StatusForbidden, "AccessDenied")
		}
		return locked
	})
	if err := deleteArtifacts(t.Context(), args[1:]); err == nil {
		t.Fatal("no error")
	}
	message, err := os.ReadFile(call.TerminationLog)
	must(err)
	var report gcrequest.Report
	must(json.Unmarshal(message, &report))
	if !slices.Equal(report.Deleted, []int{1, 2, 3}) || !strings.Contains(report.Cause, "bucket/locked") || !strings.Contains(report.Cause, "AccessDenied") {
		t.Errorf("the report is %s", message)
	}

	server.Intercept(nil)
	must(deleteArtifacts(t.Context(), args[1:]))
	if left := server.Keys(); !slices.Equal(left, []string{"other"}) {
		t.Errorf("the bucket holds %v", left)
	}
}
