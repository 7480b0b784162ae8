package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tiphys-io/tiphys/internal/base/nearmiss"
	"github.com/tiphys-io/tiphys/internal/cli/client"
	"github.com/tiphys-io/tiphys/workflow"
)

const (
	// namePrefix is what kubectl puts before a workflow's name.
	namePrefix = "workflow.argoproj.io/"
	// latest stands for the workflow that was created last.
	latest = "@latest"
)

// What may come before the slash in a name, for each kind.
var (
	workflowNames        = []string{"wf", "workflow", "workflows", "workflow.argoproj.io", "workflows.argoproj.io"}
	cronNames            = []string{"cron", "cwf", "cronwf", "cronworkflow", "cronworkflows", "cronworkflow.argoproj.io"}
	templateNames        = []string{"wftmpl", "workflowtemplate", "workflowtemplates", "workflowtemplate.argoproj.io"}
	clusterTemplateNames = []string{
		"cwft", "clusterwftmpl", "clusterworkflowtemplate", "clusterworkflowtemplates", "clusterworkflowtemplate.argoproj.io",
	}
)

// A kind is workflows or CronWorkflows.
type kind struct {
	*client.Objects
	prefix, plural string
	// names may come before the slash in a name.
	names []string
}

func workflowKind(c *client.Objects) kind { return kind{c, namePrefix, "workflows", workflowNames} }

func cronKind(c *client.Objects) kind {
	return kind{c.Crons(), "cron" + namePrefix, "CronWorkflows", cronNames}
}

// A finder reads workflows, or CronWorkflows, by the names that people type.
type finder struct {
	ctx       context.Context
	workflows *client.Objects
	kind      kind
	// namespace is "" for all.
	namespace string
	// terseNotFound saves the list that explains a NotFound, for a caller that ignores the error.
	terseNotFound bool
	archive       archiveFlags
}

// objects returns the client for a workflow that was found in any namespace.
func (f *finder) objects(wf *workflow.Workflow) *client.Objects { return f.kind.In(wf.Namespace) }

// find reads the workflow that a name stands for.
func (f *finder) find(name string) (*client.Stored, error) {
	if prefix, rest, ok := strings.Cut(name, "/"); ok && slices.Contains(f.kind.names, prefix) {
		name = rest
	} else if ok && slices.Contains(cronNames, prefix) {
		return nil, fmt.Errorf("%s is no workflow; cron get and cron why show a CronWorkflow", name)
	}
	if f.archive.only {
		return f.onlyArchived(name)
	}
	if name == latest {
		return f.newest()
	}
	stored, err := f.kind.Read(f.ctx, name)
	if apierrors.IsNotFound(err) && !f.terseNotFound {
		return f.orArchived(name, func() error { return f.explainNotFound(f.kind.Objects, name, err) })
	}
	return stored, err
}

// explainNotFound adds the namespace to a NotFound error, and a name that may have been meant.
func (f *finder) explainNotFound(objects *client.Objects, name string, notFound error) error {
	var names []string
	err := objects.Metadata().Each(f.ctx, "", func(other *client.Stored) { names = append(names, other.Summary.Name) })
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

func (f *finder) newest() (*client.Stored, error) {
	// Times are stored in whole seconds. Within one, the resource version at each one's start gives the order.
	firstVersion := func(wf *workflow.Workflow) uint64 {
		version, _ := strconv.ParseUint(cmp.Or(wf.Annotations[workflow.AnnotationRun], wf.ResourceVersion), 10, 64)
		return version
	}
	compare := func(a, b *workflow.Workflow) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(firstVersion(a), firstVersion(b)))
	}
	var newest *workflow.Workflow
	err := f.kind.Metadata().Each(f.ctx, "", func(stored *client.Stored) {
		wf := stored.Summary
		if newest == nil || compare(wf, newest) > 0 {
			newest = wf
		}
	})
	switch {
	case err != nil:
		return nil, err
	case newest == nil:
		return f.orArchived(latest, func() error {
			return fmt.Errorf("%s: there are no %s in namespace %s", latest, f.kind.plural, f.namespace)
		})
	}
	return f.kind.Read(f.ctx, newest.Name)
}
