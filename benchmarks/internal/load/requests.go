package load

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/benchmarks/internal/report"
	"github.com/tiphys-io/tiphys/benchmarks/internal/rig"
)

// withRequests runs HTTP steps that the harness answers at once, and checks that each has sent one request.
func withRequests(s shape) func(*trial, context.Context, int) error {
	return func(t *trial, ctx context.Context, size int) error {
		var mu sync.Mutex
		counts := map[string]int{}
		url, stop, err := t.serve(ctx, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			mu.Lock()
			defer mu.Unlock()
			counts[r.URL.Path]++
			_, _ = fmt.Fprint(w, `{"ok":true}`) // Argo cannot gather a loop's results unless they are JSON
		}))
		if err != nil {
			return err
		}
		defer stop()
		s := s
		s.steps, s.url = size, url+"/{{node.name}}"
		b := t.tracker.expect("http", 1, s)
		start := time.Now()
		if err := t.timed(report.Complete, start, t.complete(ctx, b)); err != nil {
			return err
		}
		mu.Lock()
		defer mu.Unlock()
		if len(counts) != size || slices.Max(slices.Collect(maps.Values(counts))) > 1 {
			return fmt.Errorf("%d steps made these requests: %v", size, counts)
		}
		return nil
	}
}

// makeToken gives Argo's agent the Secret that it takes the default service account's token from.
func makeToken(ctx context.Context, c *rig.Client) error {
	_, err := c.Write(ctx, http.MethodPost, "/api/v1/namespaces/"+c.Namespace+"/secrets", &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "default.service-account-token", Annotations: map[string]string{corev1.ServiceAccountNameKey: "default"}},
		Type:       corev1.SecretTypeServiceAccountToken,
	})
	return err
}
