package controller

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/internal/apicall"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine"
)

// These facts are about what the controller does not watch. Only a workflow's shutdown and deletion need them.

// They are read at an interval that doubles between these bounds.
const (
	minPoll = 100 * time.Millisecond
	maxPoll = 5 * time.Second
)

// ownObjects selects what is labelled with the workflow's name.
func (p *pass) ownObjects() metav1.ListOptions {
	return metav1.ListOptions{LabelSelector: workflow.LabelWorkflow + "=" + p.name.Name}
}

func (p *pass) fetchAllPods(ctx context.Context) (bool, error) {
	pods := []*corev1.Pod{} // nil would mean that they were not listed
	err := apicall.Pages(p.ownObjects(), func(options metav1.ListOptions) (string, error) {
		page, err := p.core.Pods(p.name.Namespace).List(ctx, options)
		if err != nil {
			return "", err
		}
		for i := range page.Items {
			if pod := &page.Items[i]; workflow.OwnerUID(pod) == p.memory.uid { // Argo's pods have no label with the UID
				pods = append(pods, pod)
			}
		}
		return page.Continue, nil
	})
	if err != nil {
		return false, fmt.Errorf("listing the workflow's pods: %w", err)
	}
	p.memory.facts.AllPods = pods
	return true, nil
}

// poll arranges another pass while the engine waits for a change that no event will announce.
func (p *pass) poll(waiting bool) {
	if !waiting {
		p.memory.polls = 0
		return
	}
	p.retryAt(p.input.Now.Add(min(minPoll<<min(p.memory.polls, 10), maxPoll)))
	p.memory.polls++
}

// fetchNamespace learns whether the namespace takes pods. Any refusal for another reason says that it does.
func (p *pass) fetchNamespace(ctx context.Context) (bool, error) {
	p.probed = true
	switch err := apicall.Probe(ctx, p.core.Pods(p.name.Namespace), p.options.ExecutorImage); {
	case apicall.Terminating(err):
		p.memory.facts.Namespace = engine.NamespaceTerminating
	case err == nil || apicall.Permanent(err) || apierrors.IsForbidden(err):
		p.memory.facts.Namespace = engine.NamespaceActive
	default:
		return false, fmt.Errorf("probing the namespace: %w", err)
	}
	return true, nil
}
