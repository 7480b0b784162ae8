package cli

import (
	"fmt"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/internal/client"
)

// remote holds the flags that choose a cluster and workflows in it, as kubectl's do.
type remote struct {
	kubeconfig, context, namespace string
	selector                       string
	all, allNamespaces             bool
	filter                         filter
	ignoreNotFound                 bool
}

// addConnectionFlags is for a command that works in one namespace.
func (r *remote) addConnectionFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&r.kubeconfig, "kubeconfig", "", "kubeconfig file (default $KUBECONFIG, or ~/.kube/config)")
	flags.StringVar(&r.context, "context", "", "kubeconfig context (default the current one)")
	flags.StringVarP(&r.namespace, "namespace", "n", "", "namespace (default the context's)")
}

// addFlags is for a command that takes any number of workflows.
func (r *remote) addFlags(cmd *cobra.Command) {
	r.addConnectionFlags(cmd)
	flags := cmd.Flags()
	flags.StringVarP(&r.selector, "selector", "l", "", "take the workflows whose labels match, as in team=data")
	flags.BoolVar(&r.all, "all", false, "take every workflow in the namespace")
	flags.BoolVarP(&r.allNamespaces, "all-namespaces", "A", false, "look in every namespace")
}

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
	core, err := corev1client.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	return &batch{remote: r, cmd: cmd, workflows: workflows, core: core, kind: workflowKind(workflows)}, nil
}

// with makes the RunE of a command that works on a cluster, and fails if any part of the work does.
func (r *remote) with(work func(b *batch, args []string)) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		b, err := r.connect(cmd)
		if err != nil {
			return err
		}
		work(b, args)
		return b.result()
	}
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
		return nil, "", fmt.Errorf("no cluster is configured: set KUBECONFIG or pass --kubeconfig; %s up starts a local one", display.Program())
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
	r.addConnectionFlags(cmd)
	cmd.Flags().Lookup("namespace").Usage = "namespace (default all)"
}
