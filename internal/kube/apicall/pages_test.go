package apicall

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
)

// The server lists the numbers below total. Each of its tokens has expired by the time that it is used.
func TestPagedListGoesOnAfterItsTokenHasExpired(t *testing.T) {
	const total = 2*PageSize + 1
	for _, offersToken := range []bool{true, false} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			token, expired := strings.CutPrefix(r.FormValue("continue"), "old-")
			if expired {
				status := apierrors.NewResourceExpired("the token is too old").Status()
				if status.Kind, status.APIVersion = "Status", "v1"; offersToken {
					status.Continue = token
				}
				w.WriteHeader(http.StatusGone)
				_ = json.NewEncoder(w).Encode(status)
				return
			}
			var page struct {
				Metadata metav1.ListMeta `json:"metadata"`
				Items    []int           `json:"items"`
			}
			next, _ := strconv.Atoi(token) // zero for the first page
			for limit, _ := strconv.Atoi(r.FormValue("limit")); next < total && len(page.Items) < max(limit, 1); next++ {
				page.Items = append(page.Items, next)
			}
			if next < total {
				page.Metadata.Continue = "old-" + strconv.Itoa(next)
			}
			_ = json.NewEncoder(w).Encode(page)
		}))
		defer server.Close()
		core := corev1client.NewForConfigOrDie(&rest.Config{Host: server.URL, QPS: -1})

		var got, want []string
		for i := range total {
			want = append(want, strconv.Itoa(i))
		}
		err := EachItem(t.Context(), core.RESTClient().Get, metav1.ListOptions{}, func(item json.RawMessage) error {
			got = append(got, string(item))
			return nil
		})
		if offersToken && (err != nil || !slices.Equal(got, want)) || !offersToken && (!apierrors.IsResourceExpired(err) || len(got) != PageSize) {
			t.Errorf("with a new token (%t), got %d items and the error %v", offersToken, len(got), err)
		}
	}
}
