package why

import (
	"context"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/internal/cli/client"
	"github.com/tiphys-io/tiphys/workflow"
)

// limit explains a workflow that a limit on running workflows holds back. Only a namespace's label is within most users' sight.
func (e *explanation) limit(ctx context.Context) {
	wf := e.wf
	var running []*workflow.Workflow
	err := e.Workflows.In(wf.Namespace).Each(ctx, workflow.LabelPhase+"="+string(workflow.Running), func(stored *client.Stored) {
		running = append(running, stored.Summary)
	})
	cause := "the controller's parallelism, or its namespace's, lets no more workflows run"
	switch limit, labelled := e.namespaceLimit(ctx); {
	case err != nil:
	case labelled && limit > 0 && len(running) >= limit:
		cause = "its namespace's label " + workflow.LabelParallelismLimit + " lets " + strconv.Itoa(limit) + " run at once"
	case len(running) == 0:
		cause = "the controller's parallelism is used up by other namespaces, or a workflow ahead of it is about to start"
	}
	names := list(running, func(other *workflow.Workflow) string {
		if other.IsSuspended() { // It keeps its place.
			return other.Name + " (suspended" + with(": ", other.SuspendReason()) + ")"
		}
		return other.Name
	})
	e.say(nil, "%s waits for its turn: %s%s", wf.Name, cause, with(". Running in namespace "+wf.Namespace+": ", names))
}

func (e *explanation) namespaceLimit(ctx context.Context) (limit int, ok bool) {
	namespace, err := e.Core.Namespaces().Get(ctx, e.wf.Namespace, metav1.GetOptions{})
	if err != nil {
		return 0, false
	}
	limit, err = strconv.Atoi(namespace.Labels[workflow.LabelParallelismLimit])
	return limit, err == nil
}
