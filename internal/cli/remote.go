package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/internal/client"
	"github.com/tiphys-io/tiphys/workflow"
)

// namePrefix is what kubectl puts before a workflow's name.
const namePrefix = "workflow.argoproj.io/"

// remote holds the flags that choose a cluster and workflows in it, as kubectl's do.
type remote struct {
	kubeconfig, context, namespace string
	selector                       string
	all, allNamespaces             bool
}

func (r *remote) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&r.kubeconfig, "kubeconfig", "", "kubeconfig file (default $KUBECONFIG, or ~/.kube/config)")
	flags.StringVar(&r.context, "context", "", "kubeconfig context (default the current one)")
	flags.StringVarP(&r.namespace, "namespace", "n", "", "namespace (default the context's)")
	flags.StringVarP(&r.selector, "selector", "l", "", "take the workflows whose labels match, as in team=data")
	flags.BoolVar(&r.all, "all", false, "take every workflow in the namespace")
}

// checkSelection wants exactly one way of choosing, so that an empty variable in a script selects nothing.
func (r *remote) checkSelection(_ *cobra.Command, names []string) error {
	ways := 0
	for _, used := range []bool{len(names) > 0, r.all, strings.TrimSpace(r.selector) != ""} {
		if used {
			ways++
		}
	}
	if ways != 1 {
		return errors.New("choose workflows in one way: by name, with --all or with -l SELECTOR")
	}
	return nil
}

// A batch is one command's work on several workflows. It goes on after a failure.
type batch struct {
	*remote
	cmd       *cobra.Command
	workflows *client.Workflows
	// kind is what each and change work on.
	kind   kind
	failed bool
}

// A kind is workflows or CronWorkflows.
type kind struct {
	*client.Objects
	prefix, plural string
}

func workflowKind(c *client.Workflows) kind { return kind{c.Objects, namePrefix, "workflows"} }

func cronKind(c *client.Workflows) kind { return kind{c.Crons(), "cron" + namePrefix, "CronWorkflows"} }

func (r *remote) connect(cmd *cobra.Command) (*batch, error) {
	if _, err := labels.Parse(r.selector); err != nil {
		return nil, fmt.Errorf("--selector %q: %w", r.selector, err)
	}
	config, namespace, err := r.load()
	if err != nil {
		return nil, err
	}
	r.namespace = namespace
	if r.allNamespaces {
		r.namespace = ""
	}
	workflows, err := client.New(config, r.namespace)
	if err != nil {
		return nil, err
	}
	return &batch{remote: r, cmd: cmd, workflows: workflows, kind: workflowKind(workflows)}, nil
}

// load finds the cluster, and the namespace that -n or else the context names.
func (r *remote) load() (config *rest.Config, namespace string, err error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = r.kubeconfig
	overrides := &clientcmd.ConfigOverrides{CurrentContext: r.context}
	overrides.Context.Namespace = r.namespace
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides)
	config, err = loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, "", errors.New("no cluster is configured: set KUBECONFIG or pass --kubeconfig; tiphys up starts a local one")
	}
	if err == nil {
		namespace, _, err = loader.Namespace()
	}
	if err != nil {
		return nil, "", fmt.Errorf("load the kubeconfig: %w", err)
	}
	config.QPS = -1 // Writes go one at a time, so the server sets the pace.
	return config, namespace, nil
}

// addClusterFlags is for a command that takes every namespace unless it is given one.
func (r *remote) addClusterFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&r.kubeconfig, "kubeconfig", "", "kubeconfig file (default $KUBECONFIG, or ~/.kube/config)")
	flags.StringVar(&r.context, "context", "", "kubeconfig context (default the current one)")
	flags.StringVarP(&r.namespace, "namespace", "n", "", "namespace (default all)")
}

// flags returns what a suggested command needs to reach the same place.
func (r *remote) flags() string {
	var flags string
	if r.kubeconfig != "" {
		flags += "--kubeconfig " + shellQuote(r.kubeconfig) + " "
	}
	if r.context != "" {
		flags += "--context " + shellQuote(r.context) + " "
	}
	return flags + "-n " + shellQuote(r.namespace)
}

// each visits the named workflows, or with no names the selected ones.
func (b *batch) each(names []string, visit func(*client.Stored)) {
	for _, name := range names {
		if stored, err := b.kind.Read(b.cmd.Context(), strings.TrimPrefix(name, b.kind.prefix)); b.check(err) {
			visit(stored)
		}
	}
	if len(names) > 0 {
		return
	}
	found := false
	err := b.kind.Each(b.cmd.Context(), b.selector, func(stored *client.Stored) {
		found = true
		visit(stored)
	})
	switch {
	case !b.check(err) || found:
	case b.allNamespaces:
		b.note("No " + b.kind.plural + " found.")
	default:
		b.note("No " + b.kind.plural + " found in namespace " + b.namespace + ".")
	}
}

// change calls act on each workflow's summary, and prints what it says it did, if anything.
// It reads them all first, as a list's pages expire.
func (b *batch) change(names []string, act func(*workflow.Workflow) (outcome string, err error)) {
	var chosen []*workflow.Workflow
	b.each(names, func(stored *client.Stored) { chosen = append(chosen, stored.Summary) })
	for _, wf := range chosen {
		outcome, err := act(wf)
		if err != nil {
			b.check(fmt.Errorf("%s: %w", wf.Name, err))
		} else if outcome != "" {
			b.print(display.Clean(b.kind.prefix + wf.Name + " " + outcome))
		}
	}
}

// check reports an error, and returns whether there was none.
func (b *batch) check(err error) bool {
	if err != nil {
		b.failed = true
		b.note("tiphys: " + err.Error())
	}
	return err == nil
}

// print writes lines, which must be clean, on stdout.
func (b *batch) print(lines ...string) {
	_, err := fmt.Fprintln(b.cmd.OutOrStdout(), strings.Join(lines, "\n"))
	b.check(err)
}

func (b *batch) note(line string) { b.cmd.PrintErrln(display.Clean(line)) }

func (b *batch) result() error {
	if b.failed {
		return errReported
	}
	return nil
}
