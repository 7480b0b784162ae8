package store_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/tiphys-io/tiphys/internal/store"
	"github.com/tiphys-io/tiphys/internal/testing/storetest"
)

// The embedded API server has no PersistentVolumes, so a stand-in notes the patch.
func TestStartHasTheVolumeRetainedAndItsClaimReserved(t *testing.T) {
	dir, patches, mux := t.TempDir(), make(chan string, 1), http.NewServeMux()
	for pattern, reply := range map[string]string{
		"GET /api/v1/namespaces/own/pods/controller": fmt.Sprintf(`{"spec": {"containers": [{"volumeMounts": [{"name": "v", "mountPath": %q}]}],
			"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "renamed"}}]}}`, dir),
		"GET /api/v1/namespaces/own/persistentvolumeclaims/renamed": `{"spec": {"volumeName": "disk"}}`,
		"PATCH /api/v1/persistentvolumes/disk":                      `{}`,
	} {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			if body, _ := io.ReadAll(r.Body); r.Method == http.MethodPatch {
				patches <- string(body)
			}
			w.Header().Set("Content-Type", "application/json")
			_, _ = io.WriteString(w, reply)
		})
	}
	cluster := httptest.NewServer(mux)
	defer cluster.Close()
	s := storetest.Start(t, store.Options{Dir: dir, Cluster: &rest.Config{Host: cluster.URL}, Namespace: "own", Pod: "controller"})
	if len(patches) == 0 || !strings.Contains(<-patches, `"persistentVolumeReclaimPolicy": "Retain"`) {
		t.Error("the volume is not retained")
	}
	if got := fmt.Sprint(s.Reserved()); got != "[tiphys-store renamed] [tiphys-store-tls tiphys-store-s3]" {
		t.Errorf("it reserves %s", got)
	}
}
