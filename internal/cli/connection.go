package cli

import (
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/tiphys-io/tiphys/internal/cli/client"
	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/internal/cli/hint"
	"github.com/tiphys-io/tiphys/internal/cli/kubeconfig"
	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
)

// connection holds the flags that choose a cluster and a namespace, as kubectl's do.
type connection struct {
	kubeconfig, context, namespace string
}

func (c *connection) register(flags *pflag.FlagSet, namespaceUsage string) {
	flags.StringVar(&c.kubeconfig, "kubeconfig", "", "kubeconfig file (default $KUBECONFIG, or ~/.kube/config)")
	flags.StringVar(&c.context, "context", "", "kubeconfig context (default the current one)")
	flags.StringVarP(&c.namespace, "namespace", "n", "", namespaceUsage)
}

// addFlags is for a command that works in one namespace.
func (c *connection) addFlags(cmd *cobra.Command) {
	c.register(cmd.Flags(), "namespace (default the context's)")
}

// addAllNamespacesFlags is for a command that works in every namespace unless it is given one.
func (c *connection) addAllNamespacesFlags(cmd *cobra.Command) {
	c.register(cmd.Flags(), "namespace (default all)")
}

func (c *connection) loadContext() (*kubeconfig.Context, error) {
	context, err := kubeconfig.Load(kubeconfig.Choice{Kubeconfig: c.kubeconfig, Context: c.context, Namespace: c.namespace})
	if clientcmd.IsEmptyConfig(err) {
		return nil, fmt.Errorf("no cluster is configured: set KUBECONFIG or pass --kubeconfig; %s up starts a local one", display.Program())
	}
	if err != nil {
		return nil, fmt.Errorf("load the kubeconfig: %w", err)
	}
	return context, nil
}

// load finds the cluster, and the namespace that -n or else the context names.
func (c *connection) load() (config *rest.Config, namespace string, err error) {
	context, err := c.loadContext()
	if err != nil {
		return nil, "", err
	}
	return context.Config, context.Namespace, nil
}

// access returns what the kubeconfig says of the cluster's store, or nil.
func (c *connection) access() (*storeapi.Access, error) {
	context, err := c.loadContext()
	if err != nil {
		return nil, err
	}
	return context.StoreAccess()
}

// clusterFlags choose a cluster, and workflows in it.
type clusterFlags struct {
	connection
	selection
	archiveFlags
}

// addFlags is for a command that takes any number of workflows.
func (c *clusterFlags) addFlags(cmd *cobra.Command) {
	c.addUnfilteredFlags(cmd)
	c.filter.addFlags(cmd)
}

func (c *clusterFlags) addUnfilteredFlags(cmd *cobra.Command) {
	c.connection.addFlags(cmd)
	c.selection.addFlags(cmd)
}

// offline returns a batch that has no clients.
func (c *clusterFlags) offline(cmd *cobra.Command) *batch {
	return &batch{
		printer:   &printer{cmd: cmd},
		finder:    &finder{ctx: cmd.Context(), namespace: c.namespace, terseNotFound: c.ignoreNotFound, archive: c.archiveFlags},
		selection: c.selection,
		hints:     hint.Hints{Kubeconfig: c.kubeconfig, Context: c.context},
	}
}

func (c *clusterFlags) connect(cmd *cobra.Command) (b *batch, err error) {
	if _, err := labels.Parse(c.selector); err != nil {
		return nil, fmt.Errorf("--selector %q: %w", c.selector, err)
	}
	context, err := c.loadContext()
	if err != nil {
		return nil, err
	}
	b = c.offline(cmd)
	b.namespace = context.Namespace
	if b.config, err = context.Follow(); err != nil {
		return nil, err
	}
	if c.allNamespaces {
		b.namespace = metav1.NamespaceAll
	}
	if b.workflows, err = client.New(b.config, b.namespace); err != nil {
		return nil, err
	}
	b.workflows.History().Namespace = c.storeNamespace
	if b.core, err = corev1client.NewForConfig(b.config); err != nil {
		return nil, err
	}
	b.kind = workflowKind(b.workflows)
	return b, nil
}

// with makes the RunE of a command that works on a cluster, and fails if any part of the work does.
func (c *clusterFlags) with(work func(b *batch, args []string)) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		b, err := c.connect(cmd)
		if err != nil {
			return err
		}
		work(b, args)
		return b.result()
	}
}
