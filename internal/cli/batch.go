package cli

import (
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/tiphys-io/tiphys/internal/cli/client"
	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/internal/cli/download"
	"github.com/tiphys-io/tiphys/internal/cli/hint"
	"github.com/tiphys-io/tiphys/internal/cli/kubeconfig"
	"github.com/tiphys-io/tiphys/internal/cli/steer"
	"github.com/tiphys-io/tiphys/workflow"
)

// A batch is one command's work on the workflows that it names or selects. It goes on after a failure.
type batch struct {
	*printer
	*finder
	selection selection
	hints     hint.Hints
	config    *rest.Config
	core      corev1client.CoreV1Interface

	userOnce sync.Once
	userName string
	// more is the token for the archived workflows that a limit has left out.
	more string
}

// result ends the batch.
func (b *batch) result() error {
	if b.more != "" {
		b.note("There are more. To go on, add: --continue " + display.ShellQuote(b.more))
	}
	if b.workflows != nil {
		b.workflows.History().Close()
	}
	return b.printer.result()
}

func (b *batch) downloads() download.Cluster {
	return download.Cluster{Config: kubeconfig.Current(b.config), Core: b.core, History: b.workflows.History()}
}

func (b *batch) steering() steer.Cluster {
	return steer.Cluster{Config: b.config, Workflows: b.workflows, Core: b.core, Archive: b.archive.enabled}
}

// user asks the cluster only once who the caller is.
func (b *batch) user() string {
	b.userOnce.Do(func() { b.userName = b.steering().User(b.ctx) })
	return b.userName
}

// withNodes reads the whole of a workflow. If that fails, it returns the summary.
func (b *batch) withNodes(summary *workflow.Workflow) *workflow.Workflow {
	if _, wf, err := b.steering().Read(b.ctx, summary); err == nil {
		return wf
	}
	return summary
}

// each visits the named workflows, or with no names the selected ones.
func (b *batch) each(names []string, visit func(*client.Stored)) {
	for _, name := range names {
		stored, err := b.find(name)
		ignored := b.selection.ignoreNotFound && apierrors.IsNotFound(err)
		if !ignored && b.check(err) {
			visit(stored)
		}
	}
	if len(names) > 0 {
		return
	}
	found := false
	now := time.Now()
	consider := func(stored *client.Stored) {
		if b.selection.filter.matches(stored.Summary, now) {
			found = true
			visit(stored)
		}
	}
	var err error
	plural := b.kind.plural
	if b.archive.only {
		plural, err = "archived "+plural, b.eachArchived(now, consider)
	} else {
		err = b.kind.Each(b.ctx, b.selection.selector, consider)
	}
	switch {
	case !b.check(err) || found:
	case b.selection.allNamespaces:
		b.note("No " + plural + " found.")
	default:
		b.note("No " + plural + " found in namespace " + b.namespace + ".")
	}
}

// summaries reads all that each would visit at once, since a list's continue token expires during slow work.
func (b *batch) summaries(names []string) (chosen []*workflow.Workflow) {
	b.each(names, func(stored *client.Stored) { chosen = append(chosen, stored.Summary) })
	return chosen
}

// change calls act on each workflow's summary, and prints the outcome that it returns, if any.
func (b *batch) change(names []string, act func(*workflow.Workflow) (outcome string, err error)) {
	for _, wf := range b.summaries(names) {
		if outcome, err := act(wf); b.checkFor(wf, err) && outcome != "" {
			b.print(display.Clean(b.kind.prefix + wf.Name + " " + outcome))
		}
	}
}
