package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	storeconnect "github.com/tiphys-io/tiphys/internal/store/connect"
)

// storeFlags choose a cluster, a namespace in it, and its store.
type storeFlags struct {
	connection
	storeNamespace string
}

func newPackageCommand() *cobra.Command {
	var cluster storeFlags
	cmd := &cobra.Command{
		Use:   "package",
		Short: "Manage versioned packages in a cluster's built-in store",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	flags := cmd.PersistentFlags()
	cluster.register(flags, "namespace of the packages (default the context's)")
	flags.StringVar(&cluster.storeNamespace, "store-namespace", storeconnect.DefaultNamespace,
		"namespace in which the controller is installed")
	cmd.AddCommand(newUploadCommand(&cluster), newDownloadCommand(&cluster),
		newListPackagesCommand(&cluster), newListVersionsCommand(&cluster),
		newGetMetadataCommand(&cluster), newUpdateMetadataCommand(&cluster), newDeletePackageCommand(&cluster))
	return cmd
}

// A storeCall is one command's work on the store.
type storeCall struct {
	*printer
	store *storeconnect.Session
	// ref has the namespace, and what the command's first argument names.
	ref storeapi.Ref
}

// run makes the RunE of a command whose first argument, if it has any, is NAME[@VERSION].
func (f *storeFlags) run(
	work func(ctx context.Context, call *storeCall, args []string) error,
) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		config, namespace, err := f.load()
		if err != nil {
			return err
		}
		call := &storeCall{printer: &printer{cmd: cmd}, ref: storeapi.Ref{Namespace: namespace}}
		if len(args) > 0 {
			if call.ref, err = parsePackage(namespace, args[0], f.namespace != ""); err != nil {
				return err
			}
		}
		access, err := f.access()
		if err != nil {
			return err
		}
		ctx, stop := interruptible(cmd.Context())
		defer stop()
		options := storeconnect.Options{Config: config, Access: access, Namespace: f.storeNamespace}
		call.store, err = storeconnect.Open(ctx, options)
		if err == nil {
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
func parsePackage(namespace, text string, namespaceGiven bool) (storeapi.Ref, error) {
	if own, rest, ok := strings.Cut(text, "/"); ok && !strings.Contains(own, "@") {
		if namespaceGiven && own != namespace {
			return storeapi.Ref{}, fmt.Errorf("%q is not in namespace %s, which -n names", text, namespace)
		}
		namespace, text = own, rest
	}
	return storeapi.ParseRef(namespace, text)
}

func (f *storeFlags) access() (*storeapi.Access, error) {
	config, err := loadingRules(f.kubeconfig).Load()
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
	return strings.Contains(text, "@") && !strings.HasSuffix(text, "@"+storeapi.Latest)
}

// exportValue prints what the store sent, as JSON or YAML.
func exportValue[T any](c *storeCall, value T, f format) error {
	document, err := json.Marshal(value)
	if err == nil {
		document, err = f.render(document)
	}
	if err != nil {
		return err
	}
	return c.write(strings.TrimSuffix(string(document), "\n"))
}
