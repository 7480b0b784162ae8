package e2e

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/tiphys-io/tiphys/internal/base/logging"
	"github.com/tiphys-io/tiphys/internal/cli"
	"github.com/tiphys-io/tiphys/internal/localcluster"
	"github.com/tiphys-io/tiphys/internal/localcluster/sandbox"
	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	"github.com/tiphys-io/tiphys/internal/store/connect"
)

var (
	// config reaches the cluster under test, and comes from kubeconfigFiles.
	config          *rest.Config
	kubeconfigFiles string
	// storeAccess is the direct way to its store, if the kubeconfig has one.
	storeAccess *storeapi.Access
)

// TestMain lets the test binary stand in for tiphys when it is called by that name.
func TestMain(m *testing.M) {
	if os.Args[0] == "tiphys" {
		os.Exit(cli.Main(os.Args[1:]))
	}
	run := runEmbedded
	if kubeconfig() != "" {
		run = func(m *testing.M) error { return useCluster(m, kubeconfig()) }
	}
	err := logging.Configure("error", "text")
	if err == nil {
		err = run(m)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "e2e:", err)
		os.Exit(1)
	}
}

func kubeconfig() string { return cmp.Or(os.Getenv("TIPHYS_E2E_KUBECONFIG"), os.Getenv("KUBECONFIG")) }

// useCluster runs the tests against the current context of a list of kubeconfig files.
func useCluster(m *testing.M, files string) error {
	// These rules name no default file, and this client config has no in-cluster fallback.
	loaded, err := (&clientcmd.ClientConfigLoadingRules{Precedence: filepath.SplitList(files)}).Load()
	if err != nil {
		return fmt.Errorf("load %s: %w", files, err)
	}
	config, err = clientcmd.NewDefaultClientConfig(*loaded, nil).ClientConfig()
	if current := loaded.Contexts[loaded.CurrentContext]; err == nil && current != nil {
		storeAccess, err = connect.AccessIn(loaded.Clusters[current.Cluster])
	}
	if err != nil {
		return fmt.Errorf("load %s: %w", files, err)
	}
	config.QPS, kubeconfigFiles = -1, files
	m.Run()
	return nil
}

func runEmbedded(m *testing.M) (err error) {
	dir, err := os.MkdirTemp("", "tiphys-e2e-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, sandbox.RemoveAll(dir)) }()
	unconfined := os.Getenv("TIPHYS_E2E_UNCONFINED") == "1" || sandbox.Check() != nil
	local, err := localcluster.Start(context.Background(), localcluster.Options{Dir: dir, Unconfined: unconfined, History: true})
	if err != nil {
		return err
	}
	return errors.Join(useCluster(m, local.Kubeconfig()), local.Close())
}
