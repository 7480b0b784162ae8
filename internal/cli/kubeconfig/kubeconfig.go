// Package kubeconfig reads one context of the user's kubeconfig, and keeps clients working when its credentials are
// replaced. It never writes a kubeconfig, and never leads a client to another cluster than the one that it began with.
package kubeconfig

import (
	"bytes"
	"cmp"
	"fmt"
	"net"
	"net/url"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	"github.com/tiphys-io/tiphys/internal/store/connect"
)

// localCluster is the name that `tiphys up` gives its cluster.
const localCluster = "tiphys"

// A Choice is what kubectl's flags of the same names say. Each may be empty.
type Choice struct {
	Kubeconfig, Context, Namespace string
}

// A Context is what the kubeconfig said of one context when it was read.
type Context struct {
	Config    *rest.Config
	Namespace string

	// choice names this context, even if it was chosen for being the current one.
	choice      Choice
	clusterName string
	cluster     *clientcmdapi.Cluster // nil in a pod that has no kubeconfig
	server      *url.URL
}

// LoadingRules finds kubeconfig files as kubectl does.
func LoadingRules(explicit string) *clientcmd.ClientConfigLoadingRules {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = explicit
	return rules
}

// Load reads the chosen context. If there is no kubeconfig, clientcmd.IsEmptyConfig is true of the error.
func Load(choice Choice) (*Context, error) {
	overrides := &clientcmd.ConfigOverrides{CurrentContext: choice.Context}
	overrides.Context.Namespace = choice.Namespace
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(LoadingRules(choice.Kubeconfig), overrides)
	config, err := loader.ClientConfig()
	if err != nil {
		return nil, err
	}
	// With their contents in the config, a rotated certificate makes it differ.
	if err := rest.LoadTLSFiles(config); err != nil {
		return nil, err
	}
	config.QPS = -1 // No client-side rate limit: few calls are in flight at once, so the server sets the pace.
	c := &Context{Config: config, choice: choice}
	if c.Namespace, _, err = loader.Namespace(); err != nil {
		return nil, err
	}
	if c.server, _, err = rest.DefaultServerUrlFor(config); err != nil {
		return nil, err
	}
	file, err := loader.RawConfig()
	if err != nil {
		return nil, err
	}
	c.choice.Context = cmp.Or(choice.Context, file.CurrentContext)
	if context := file.Contexts[c.choice.Context]; context != nil {
		c.clusterName, c.cluster = context.Cluster, file.Clusters[context.Cluster]
	}
	return c, nil
}

// StoreAccess returns what the context says of its cluster's store, or nil.
func (c *Context) StoreAccess() (*storeapi.Access, error) {
	return connect.AccessIn(c.cluster)
}

// checkSameCluster refuses a later version of the context that may be another cluster: people overwrite kubeconfigs, and
// many installers give every context the same name. Only a cluster on this machine may take a new port, as when it restarts.
func (c *Context) checkSameCluster(later *Context) error {
	if c.server.String() == later.server.String() {
		return nil
	}
	onThisMachine := isLoopback(c.server) && isLoopback(later.server) && c.server.Path == later.server.Path
	sameCA := len(c.Config.CAData) > 0 && bytes.Equal(c.Config.CAData, later.Config.CAData)
	if onThisMachine && (sameCA || c.clusterName == localCluster && later.clusterName == localCluster) {
		return nil
	}
	return fmt.Errorf("the context %q now leads to another server, %s: run the command again to use that",
		c.choice.Context, later.server.Redacted())
}

func isLoopback(server *url.URL) bool {
	return server.Hostname() == "localhost" || net.ParseIP(server.Hostname()).IsLoopback()
}
