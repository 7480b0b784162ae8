package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tiphys-io/tiphys/internal/client"
	"github.com/tiphys-io/tiphys/internal/nearmiss"
	"github.com/tiphys-io/tiphys/workflow"
)

// workflowNames are what may come before the slash in the name of a workflow.
var workflowNames = []string{"wf", "workflow", "workflows", "workflow.argoproj.io", "workflows.argoproj.io"}

// find reads the workflow that a name stands for.
func (b *batch) find(name string) (*client.Stored, error) {
	if prefix, rest, ok := strings.Cut(name, "/"); ok && slices.Contains(workflowNames, prefix) {
		name = rest
	}
	if name == latest {
		return b.newest()
	}
	stored, err := b.kind.Read(b.cmd.Context(), name)
	if apierrors.IsNotFound(err) && !b.ignoreNotFound {
		return nil, b.explainAbsence(b.kind.Objects, name, err)
	}
	return stored, err
}

// explainAbsence adds to NotFound where the object was sought, and what may have been meant.
func (b *batch) explainAbsence(objects *client.Objects, name string, notFound error) error {
	var names []string
	err := objects.Metadata().Each(b.cmd.Context(), "", func(other *client.Stored) { names = append(names, other.Summary.Name) })
	if apierrors.IsNotFound(err) {
		return err
	}
	hint := nearmiss.Hint(name, slices.Values(names))
	if i := slices.IndexFunc(names, func(other string) bool { return strings.HasPrefix(other, name+"-") }); i >= 0 {
		hint = fmt.Sprintf("; did you mean %q?", names[i])
	}
	if slices.Contains(workflowNames, name) { // as in kubectl get wf
		hint = "; leave the kind out, or use list"
	}
	if objects.Namespace() == "" {
		return fmt.Errorf("%w%s", notFound, hint)
	}
	return fmt.Errorf("%w in namespace %s%s", notFound, objects.Namespace(), hint)
}

func (b *batch) newest() (*client.Stored, error) {
	// Times are stored in whole seconds. Within one, the version that each was started from tells the order.
	firstVersion := func(wf *workflow.Workflow) uint64 {
		version, _ := strconv.ParseUint(cmp.Or(wf.Annotations[workflow.AnnotationRun], wf.ResourceVersion), 10, 64)
		return version
	}
	var newest *workflow.Workflow
	err := b.kind.Metadata().Each(b.cmd.Context(), "", func(stored *client.Stored) {
		wf := stored.Summary
		if newest == nil || cmp.Or(wf.CreationTimestamp.Compare(newest.CreationTimestamp.Time), cmp.Compare(firstVersion(wf), firstVersion(newest))) > 0 {
			newest = wf
		}
	})
	switch {
	case err != nil:
		return nil, err
	case newest == nil:
		return nil, fmt.Errorf("%s: there are no %s in namespace %s", latest, b.kind.plural, b.namespace)
	}
	return b.kind.Read(b.cmd.Context(), newest.Name)
}
