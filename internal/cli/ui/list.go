package ui

import (
	"cmp"
	"context"
	"net/url"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tiphys-io/tiphys/internal/cli/client"
	"github.com/tiphys-io/tiphys/internal/cli/kubeconfig"
	"github.com/tiphys-io/tiphys/workflow"
)

type session struct {
	Cluster   string `json:"cluster"`
	Namespace string `json:"namespace"`
	// Namespaces is absent if they cannot be listed. The page then lets one be typed.
	Namespaces []string `json:"namespaces,omitempty"`
}

// session answers at once, and again with the namespaces, as the cluster may be slow or unreachable.
func (s *Server) session(ctx context.Context, _ url.Values, out *stream) error {
	answer := session{Cluster: kubeconfig.Current(s.config).Host, Namespace: s.namespace}
	if address, err := url.Parse(answer.Cluster); err == nil && address.Host != "" {
		answer.Cluster = address.Host
	}
	out.send(answer)
	list, err := s.core.Namespaces().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for i := range list.Items {
		answer.Namespaces = append(answer.Namespaces, list.Items[i].Name)
	}
	out.send(answer)
	return nil
}

// A summary is a row of the list. Here and elsewhere, times are Unix seconds.
type summary struct {
	UID       types.UID      `json:"uid"`
	Namespace string         `json:"namespace"`
	Name      string         `json:"name"`
	Phase     workflow.Phase `json:"phase"`
	Progress  string         `json:"progress,omitempty"`
	Message   string         `json:"message,omitempty"`
	Suspended bool           `json:"suspended,omitempty"`
	Reason    string         `json:"reason,omitempty"`
	Stopping  bool           `json:"stopping,omitempty"`
	Deleted   bool           `json:"deleted,omitempty"`
	Created   int64          `json:"created"`
	Started   int64          `json:"started,omitempty"`
	Finished  int64          `json:"finished,omitempty"`
}

func summarize(wf *workflow.Workflow) summary {
	return summary{
		UID: wf.UID, Namespace: wf.Namespace, Name: wf.Name,
		Phase: cmp.Or(wf.Status.Phase, workflow.Pending), Progress: wf.Status.Progress, Message: brief(wf.Status.Message),
		Suspended: wf.IsSuspended() && !wf.Status.Phase.Finished(), Reason: brief(wf.SuspendReason()),
		Stopping: wf.Spec.Shutdown != "", Deleted: wf.DeletionTimestamp != nil, Created: unix(wf.CreationTimestamp.Time),
		Started: unix(wf.Status.StartedAt.Time), Finished: unix(wf.Status.FinishedAt.Time),
	}
}

func unix(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.Unix()
}

// maxBrief bounds, in bytes, text that is sent for every workflow or step.
const maxBrief = 500

func brief(text string) string { return shorten(text, maxBrief) }

func shorten(text string, size int) string {
	for i := range text {
		if i >= size {
			return text[:i] + "…"
		}
	}
	return text
}

// A listChange has every workflow if it is the first of its stream.
type listChange struct {
	Workflows []summary   `json:"workflows,omitempty"`
	Gone      []types.UID `json:"gone,omitempty"`
}

func (s *Server) followList(ctx context.Context, query url.Values, out *stream) error {
	namespace, err := namespaceOrAll(query)
	if err != nil {
		return err
	}
	var mu sync.Mutex
	unsent := map[types.UID]*summary{} // nil for a workflow that is gone
	listed := false
	changed := out.whenFired(ctx, minSendInterval, func() {
		var change listChange
		mu.Lock()
		for uid, row := range unsent {
			if row == nil {
				change.Gone = append(change.Gone, uid)
			} else {
				change.Workflows = append(change.Workflows, *row)
			}
		}
		clear(unsent)
		mu.Unlock()
		out.send(change)
	})
	return s.workflows.In(namespace).Mirror(ctx, "", func() {
		listed = true
		changed.fire()
	}, func(stored *client.Stored, deleted bool) {
		mu.Lock()
		defer mu.Unlock()
		unsent[stored.Summary.UID] = nil
		if !deleted {
			unsent[stored.Summary.UID] = new(summarize(stored.Summary))
		}
		if listed {
			changed.fire()
		}
	})
}
