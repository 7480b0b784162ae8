package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/internal/store/api"
	storeconnect "github.com/tiphys-io/tiphys/internal/store/connect"
)

// storeFlags choose a cluster, a namespace in it, and its store.
type storeFlags struct {
	remote
	storeNamespace string
}

func newPackageCommand() *cobra.Command {
	var where storeFlags
	cmd := &cobra.Command{
		Use:   "package",
		Short: "Manage versioned packages in a cluster's built-in store",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	flags := cmd.PersistentFlags()
	flags.StringVar(&where.kubeconfig, "kubeconfig", "", "kubeconfig file (default $KUBECONFIG, or ~/.kube/config)")
	flags.StringVar(&where.context, "context", "", "kubeconfig context (default the current one)")
	flags.StringVarP(&where.namespace, "namespace", "n", "", "namespace of the packages (default the context's)")
	flags.StringVar(&where.storeNamespace, "store-namespace", storeconnect.DefaultNamespace, "namespace in which the controller is installed")
	cmd.AddCommand(newUploadCommand(&where), newDownloadCommand(&where), newListPackagesCommand(&where), newListVersionsCommand(&where),
		newGetMetadataCommand(&where), newUpdateMetadataCommand(&where), newDeletePackageCommand(&where))
	return cmd
}

// A storeCall is one command's work on the store.
type storeCall struct {
	cmd   *cobra.Command
	store *storeconnect.Session
	// ref has the namespace, and what the command's first argument names.
	ref api.Ref
}

// run makes the RunE of a command whose first argument, if it has any, is NAME[@VERSION].
func (f *storeFlags) run(work func(ctx context.Context, call *storeCall, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		config, namespace, err := f.load()
		if err != nil {
			return err
		}
		call := &storeCall{cmd: cmd, ref: api.Ref{Namespace: namespace}}
		if len(args) > 0 {
			if call.ref, err = parsePackage(namespace, args[0], f.namespace != ""); err != nil {
				return err
			}
		}
		access, err := f.access()
		if err != nil {
			return err
		}
		ctx, cancel := context.WithCancelCause(cmd.Context())
		defer cancel(nil)
		defer catchSignals(cancel)()
		if call.store, err = storeconnect.Open(ctx, storeconnect.Options{Config: config, Access: access, Namespace: f.storeNamespace}); err == nil {
			defer call.store.Close()
			err = work(ctx, call, args)
		}
		if err != nil {
			return causeOr(ctx, err)
		}
		return nil
	}
}

// parsePackage also takes NAMESPACE/NAME@VERSION, which is how packages are printed.
func parsePackage(namespace, text string, namespaceGiven bool) (api.Ref, error) {
	if own, rest, ok := strings.Cut(text, "/"); ok && !strings.Contains(own, "@") {
		if namespaceGiven && own != namespace {
			return api.Ref{}, fmt.Errorf("%q is not in namespace %s, which -n names", text, namespace)
		}
		namespace, text = own, rest
	}
	return api.ParseRef(namespace, text)
}

func (f *storeFlags) access() (*api.Access, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = f.kubeconfig
	config, err := rules.Load()
	if err != nil {
		return nil, fmt.Errorf("load the kubeconfig: %w", err)
	}
	chosen := config.Contexts[cmp.Or(f.context, config.CurrentContext)]
	if chosen == nil {
		return nil, nil
	}
	return storeconnect.AccessIn(config.Clusters[chosen.Cluster])
}

// hasVersion reports whether an argument names one version.
func hasVersion(text string) bool {
	return strings.Contains(text, "@") && !strings.HasSuffix(text, "@"+api.Latest)
}

// print writes lines, which must be clean, on stdout.
func (c *storeCall) print(lines ...string) error {
	_, err := fmt.Fprintln(c.cmd.OutOrStdout(), strings.Join(lines, "\n"))
	return err
}

func (c *storeCall) note(line string) { c.cmd.PrintErrln(display.Clean(line)) }

// exportValue prints what the store sent, as JSON or YAML.
func exportValue[T any](c *storeCall, value T, f format) error {
	document, err := json.Marshal(value)
	if err == nil {
		document, err = f.render(document)
	}
	if err != nil {
		return err
	}
	return c.print(strings.TrimSuffix(string(document), "\n"))
}
