package rig

import (
	"context"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	// WebhookTimeout is Kubernetes' default.
	WebhookTimeout = 10 * time.Second
	stalledSuffix  = "-stalled"
	// stallProof is how long a create must go unanswered to show that the webhook is in force.
	stallProof = time.Second
)

// StallNamespace returns a client for a second namespace, whose pods must pass an admission webhook that never answers.
// The webhook's server ends with ctx.
func (cluster Cluster) StallNamespace(ctx context.Context, first *Client) (*Client, error) {
	c := new(*first)
	c.Namespace += stalledSuffix
	c.Pods = c.Core.Pods(c.Namespace)
	if err := errors.Join(c.createNamespace(ctx), c.PrepareNamespace(ctx, nil)); err != nil {
		return nil, err
	}
	if !cluster.Embedded {
		if err := c.registerWebhook(ctx); err != nil {
			return nil, fmt.Errorf("register the webhook: %w", err)
		}
	}
	return c, c.awaitStall(ctx)
}

// Stall stands in for that webhook in the embedded control plane, which calls none.
func Stall(ctx context.Context, pod *corev1.Pod) error {
	if !strings.HasSuffix(pod.Namespace, stalledSuffix) {
		return nil
	}
	_ = Sleep(ctx, WebhookTimeout) // A request that ends sooner gets the same answer.
	return apierrors.NewInternalError(errors.New("failed calling webhook: context deadline exceeded"))
}

func (c *Client) registerWebhook(ctx context.Context) error {
	server, err := c.serveOnLoopback(ctx, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body) // Only then does the server notice that the caller has hung up.
		<-r.Context().Done()
	}))
	if err != nil {
		return err
	}
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	_, err = c.Write(ctx, http.MethodPost, "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations",
		&admissionv1.ValidatingWebhookConfiguration{
			ObjectMeta: metav1.ObjectMeta{Name: c.Namespace},
			Webhooks: []admissionv1.ValidatingWebhook{{
				Name:         "stalled.benchmarks.tiphys.io",
				ClientConfig: admissionv1.WebhookClientConfig{URL: &server.URL, CABundle: authority},
				Rules: []admissionv1.RuleWithOperations{{
					Operations: []admissionv1.OperationType{admissionv1.Create},
					Rule:       admissionv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"pods"}},
				}},
				NamespaceSelector:       &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: c.Namespace}},
				TimeoutSeconds:          new(int32(WebhookTimeout / time.Second)),
				SideEffects:             new(admissionv1.SideEffectClassNone),
				AdmissionReviewVersions: []string{"v1"},
			}},
		})
	return err
}

// awaitStall repeats the dry run of a pod's creation until one goes unanswered.
func (c *Client) awaitStall(ctx context.Context) error {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "dry-run"},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: "none"}}},
	}
	return wait.PollUntilContextCancel(ctx, setupPoll, true, func(ctx context.Context) (bool, error) {
		ctx, cancel := context.WithTimeout(ctx, stallProof)
		defer cancel()
		_, err := c.Pods.Create(ctx, pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		if ctx.Err() != nil {
			return true, nil
		}
		return false, err
	})
}
