package lookup

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/internal/kube/apicall"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
)

// These facts are about what the controller does not watch. Only a workflow's shutdown and deletion need them.

// ownObjects selects what is labelled with the workflow's name.
func (s *Session) ownObjects() metav1.ListOptions {
	return metav1.ListOptions{LabelSelector: workflow.LabelWorkflow + "=" + s.Name.Name}
}

func (s *Session) fetchAllPods(ctx context.Context) (bool, error) {
	pods := []*corev1.Pod{} // nil would mean that they were not listed
	err := apicall.Pages(s.ownObjects(), func(options metav1.ListOptions) (string, error) {
		page, err := s.Core.Pods(s.Name.Namespace).List(ctx, options)
		if err != nil {
			return "", err
		}
		for i := range page.Items {
			if pod := &page.Items[i]; workflow.OwnerUID(pod) == s.UID { // Argo's pods have no label with the UID
				pods = append(pods, pod)
			}
		}
		return page.Continue, nil
	})
	if err != nil {
		return false, fmt.Errorf("listing the workflow's pods: %w", err)
	}
	s.Facts.AllPods = pods
	return true, nil
}

// FetchNamespace learns whether the namespace takes pods. Any refusal for another reason says that it does.
func (s *Session) FetchNamespace(ctx context.Context) (bool, error) {
	s.probed = true
	switch err := apicall.Probe(ctx, s.Core.Pods(s.Name.Namespace), s.Settings.ForEngine().ExecutorImage); {
	case apicall.Terminating(err):
		s.Facts.Namespace = facts.NamespaceTerminating
	case err == nil || apicall.Permanent(err) || apierrors.IsForbidden(err):
		s.Facts.Namespace = facts.NamespaceActive
	default:
		return false, fmt.Errorf("probing the namespace: %w", err)
	}
	return true, nil
}
