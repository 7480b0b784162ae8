package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	storeconnect "github.com/tiphys-io/tiphys/internal/store/connect"
)

// storeFlags choose a cluster, a namespace in it, and its store.
type storeFlags struct {
	connection
	storeNamespace string
	output         format
}

// withOutput gives a command the flag --output.
func (f *storeFlags) withOutput(cmd *cobra.Command) *cobra.Command {
	f.output.addFlag(cmd)
	return cmd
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
	ref    storeapi.Ref
	output format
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
		call := &storeCall{printer: &printer{cmd: cmd}, ref: storeapi.Ref{Namespace: namespace}, output: f.output}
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

// hasVersion reports whether an argument names one version.
func hasVersion(text string) bool {
	return strings.Contains(text, "@") && !strings.HasSuffix(text, "@"+storeapi.Latest)
}

// exportValue prints what the store sent, as JSON or YAML.
func exportValue[T any](c *storeCall, value T) error {
	document, err := json.Marshal(value)
	if err == nil {
		document, err = c.output.render(document)
	}
	if err != nil {
		return err
	}
	return c.write(strings.TrimSuffix(string(document), "\n"))
}

func newListPackagesCommand(cluster *storeFlags) *cobra.Command {
	return cluster.withOutput(&cobra.Command{
		Use:   "list",
		Short: "List the packages of a namespace, each at its latest version",
		Args:  argumentCount(0, 0),
		RunE: cluster.run(func(ctx context.Context, call *storeCall, _ []string) error {
			return call.list(call.store.ListPackages(ctx, call.ref.Namespace))
		}),
	})
}

func newListVersionsCommand(cluster *storeFlags) *cobra.Command {
	return cluster.withOutput(&cobra.Command{
		Use:   "list-versions NAME",
		Short: "List the versions of a package, the latest first",
		Args: cobra.MatchAll(argumentCount(1, 1), func(_ *cobra.Command, args []string) error {
			if strings.Contains(args[0], "@") {
				return fmt.Errorf("%q: name the package without a version", args[0])
			}
			return nil
		}),
		RunE: cluster.run(func(ctx context.Context, call *storeCall, _ []string) error {
			return call.list(call.store.ListVersions(ctx, call.ref.Namespace, call.ref.Name))
		}),
	})
}

// list and show print the result of a call to the store.
func (c *storeCall) list(packages []storeapi.Package, err error) error {
	switch {
	case err != nil:
		return err
	case c.output != "" && c.output != "name":
		return exportValue(c, storeapi.List[storeapi.Package]{Items: packages})
	case len(packages) == 0:
		c.note("No packages found in namespace " + c.ref.Namespace + ".")
		return nil
	case c.output == "":
		return c.write(display.Packages(packages, time.Now())...)
	}
	names := make([]string, len(packages))
	for i := range packages {
		names[i] = display.Clean(packages[i].String())
	}
	return c.write(names...)
}

func (c *storeCall) show(p storeapi.Package, err error) error {
	switch {
	case err != nil:
		return err
	case c.output == "":
		return c.write(display.Package(p)...)
	case c.output == "name":
		return c.write(display.Clean(p.String()))
	}
	return exportValue(c, p)
}

func newGetMetadataCommand(cluster *storeFlags) *cobra.Command {
	return cluster.withOutput(&cobra.Command{
		Use:   "get-metadata NAME[@VERSION]",
		Short: "Describe a version of a package",
		Args:  argumentCount(1, 1),
		RunE: cluster.run(func(ctx context.Context, call *storeCall, _ []string) error {
			return call.show(call.store.GetMetadata(ctx, call.ref))
		}),
	})
}

// properties is the value of --property. Unlike pflag's map, it leaves commas and quotes alone.
type properties map[string]string

func (p properties) Type() string   { return "name=value" }
func (p properties) String() string { return "" }

func (p properties) Set(text string) error {
	name, value, ok := strings.Cut(text, "=")
	if !ok {
		return errors.New("want name=value")
	}
	p[name] = value
	return nil
}

func addMetadataFlags(cmd *cobra.Command, metadata *storeapi.Metadata) {
	metadata.Properties = map[string]string{}
	cmd.Flags().StringVar(&metadata.Description, "description", "", "what the package is")
	cmd.Flags().StringVar(&metadata.Contact, "contact", "", "whom to ask about it")
	cmd.Flags().VarP(properties(metadata.Properties), "property", "p", "set a property; may be repeated")
}

func newUpdateMetadataCommand(cluster *storeFlags) *cobra.Command {
	var metadata storeapi.Metadata
	var removed []string
	cmd := &cobra.Command{
		Use:     "update-metadata NAME[@VERSION]",
		Short:   "Change the description, contact or properties of a version",
		Example: `  tiphys package update-metadata model@1.2.0 -p stage=production --remove-property candidate`,
		Args:    argumentCount(1, 1),
		RunE: cluster.run(func(ctx context.Context, call *storeCall, _ []string) error {
			patch := storeapi.MetadataPatch{Properties: map[string]*string{}}
			if call.cmd.Flags().Changed("description") {
				patch.Description = &metadata.Description
			}
			if call.cmd.Flags().Changed("contact") {
				patch.Contact = &metadata.Contact
			}
			for _, name := range removed {
				patch.Properties[name] = nil
			}
			for name, value := range metadata.Properties {
				patch.Properties[name] = &value
			}
			if err := metadata.Check(); err != nil {
				return err
			}
			return call.show(call.store.UpdateMetadata(ctx, call.ref, patch))
		}),
	}
	addMetadataFlags(cmd, &metadata)
	cmd.Flags().StringArrayVar(&removed, "remove-property", nil, "remove the property of that name; may be repeated")
	cmd.MarkFlagsOneRequired("description", "contact", "property", "remove-property")
	return cluster.withOutput(cmd)
}

func newDeletePackageCommand(cluster *storeFlags) *cobra.Command {
	var all bool
	cmd := &cobra.Command{
		Use:   "delete NAME@VERSION | NAME --all-versions",
		Short: "Delete a version of a package, or all of them",
		Args: cobra.MatchAll(argumentCount(1, 1), func(_ *cobra.Command, args []string) error {
			if all && strings.Contains(args[0], "@") || !all && !hasVersion(args[0]) {
				return errors.New("say what to delete: NAME@VERSION, or NAME with --all-versions")
			}
			return nil
		}),
		RunE: cluster.run(func(ctx context.Context, call *storeCall, _ []string) (err error) {
			versions := []storeapi.Package{{Ref: call.ref}}
			if all {
				versions, err = call.store.ListVersions(ctx, call.ref.Namespace, call.ref.Name)
				if err != nil {
					return err
				}
			}
			// The oldest goes first, so that `latest` never falls back to it.
			for _, version := range slices.Backward(versions) {
				if err := call.store.DeletePackage(ctx, version.Ref); err != nil {
					return err
				}
				if err := call.write(version.String() + " deleted"); err != nil {
					return err
				}
			}
			return nil
		}),
	}
	cmd.Flags().BoolVar(&all, "all-versions", false, "delete every version")
	return cmd
}
