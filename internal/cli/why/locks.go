package why

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/internal/cli/client"
	"github.com/tiphys-io/tiphys/internal/cli/headline"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/nodename"
	"github.com/tiphys-io/tiphys/workflow/reason"
)

// lock describes a lock and its holders. The message is that of the node or workflow that waits for it.
func (e *explanation) lock(ctx context.Context, lock, message string) string {
	parsed := workflow.ParseLockName(lock)
	namespace := parsed.Namespace
	text := headline.LockName(e.wf, lock)
	switch waiting, ok := reason.ParseLockWait(message); {
	case waiting.Problem != "":
		return text + ", which cannot be used: " + waiting.Problem
	case ok && waiting.Size == 0:
		return text + ", whose size is 0"
	}
	holders, err := e.holders(ctx, namespace, lock)
	_, isGroup := parsed.Group()
	if len(holders) == 0 && !isGroup { // A workflow of any namespace may take it.
		holders, err = e.holders(ctx, metav1.NamespaceAll, lock)
	}
	switch {
	case len(holders) > 0:
		return text + ", held by " + list(holders, func(h holder) string { return e.describeHolder(ctx, h) })
	case err != nil:
		return text + ", whose holder cannot be looked up: " + err.Error()
	case isGroup:
		return text + ", in which none runs: another is ahead of it and has yet to start, or to end as replaced"
	case parsed.InDatabase():
		return text + ", which is held or awaited in another cluster; the database's table of lock states says by whom"
	}
	return text + ", which is about to change hands or is kept for a workflow ahead in the queue"
}

type holder struct {
	workflow *client.Stored
	nodeID   string
}

func (e *explanation) holders(ctx context.Context, namespace, lock string) (holders []holder, err error) {
	err = e.Workflows.In(namespace).Each(ctx, workflow.LabelCompleted+"!=true", func(stored *client.Stored) {
		for _, holding := range stored.Summary.Status.Synchronization.Holdings() {
			if id, own := holding.Node(stored.Summary); own && holding.Lock == lock {
				holders = append(holders, holder{stored, id})
			}
		}
	})
	// Other workflows come first, as they are of more interest than this one's own steps.
	own, others := partition(holders, func(h holder) bool { return h.workflow.Summary.UID == e.wf.UID })
	return append(others, own...), err
}

func (e *explanation) describeHolder(ctx context.Context, h holder) string {
	summary := h.workflow.Summary
	step := h.nodeID
	if wf, err := h.workflow.Decode(ctx); err == nil && wf.Status.Nodes[h.nodeID] != nil {
		step = nodename.Readable(wf.Name, wf.Status.Nodes[h.nodeID].Name)
	}
	text := "workflow " + summary.Name
	switch {
	case summary.UID == e.wf.UID && step != "":
		return "its own step " + step
	case summary.Namespace != e.wf.Namespace:
		text = "workflow " + summary.Namespace + "/" + summary.Name
	}
	if step != "" && step != summary.Name {
		text = "step " + step + " of " + text
	}
	if summary.Spec.Shutdown != "" {
		text += " (being stopped)"
	} else if summary.IsSuspended() {
		text += " (suspended" + with(": ", summary.SuspendReason()) + ")"
	}
	return text
}
