package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
)

func newListPackagesCommand(cluster *storeFlags) *cobra.Command {
	var output format
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List the packages of a namespace, each at its latest version",
		Args:  argumentCount(0, 0),
		RunE: cluster.run(func(ctx context.Context, call *storeCall, _ []string) error {
			packages, err := call.store.ListPackages(ctx, call.ref.Namespace)
			if err != nil {
				return err
			}
			return call.list(packages, output)
		}),
	}
	output.addFlag(cmd)
	return cmd
}

func newListVersionsCommand(cluster *storeFlags) *cobra.Command {
	var output format
	cmd := &cobra.Command{
		Use:   "list-versions NAME",
		Short: "List the versions of a package, the latest first",
		Args: cobra.MatchAll(argumentCount(1, 1), func(_ *cobra.Command, args []string) error {
			if strings.Contains(args[0], "@") {
				return fmt.Errorf("%q: name the package without a version", args[0])
			}
			return nil
		}),
		RunE: cluster.run(func(ctx context.Context, call *storeCall, _ []string) error {
			versions, err := call.store.ListVersions(ctx, call.ref.Namespace, call.ref.Name)
			if err != nil {
				return err
			}
			return call.list(versions, output)
		}),
	}
	output.addFlag(cmd)
	return cmd
}

func (c *storeCall) list(packages []storeapi.Package, output format) error {
	switch {
	case output != "" && output != "name":
		return exportValue(c, storeapi.List[storeapi.Package]{Items: packages}, output)
	case len(packages) == 0:
		c.note("No packages found in namespace " + c.ref.Namespace + ".")
		return nil
	case output == "":
		return c.write(display.Packages(packages, time.Now())...)
	}
	names := make([]string, len(packages))
	for i := range packages {
		names[i] = display.Clean(packages[i].String())
	}
	return c.write(names...)
}

func (c *storeCall) show(p storeapi.Package, output format) error {
	switch output {
	case "":
		return c.write(display.Package(p)...)
	case "name":
		return c.write(display.Clean(p.String()))
	}
	return exportValue(c, p, output)
}

func newGetMetadataCommand(cluster *storeFlags) *cobra.Command {
	var output format
	cmd := &cobra.Command{
		Use:   "get-metadata NAME[@VERSION]",
		Short: "Describe a version of a package",
		Args:  argumentCount(1, 1),
		RunE: cluster.run(func(ctx context.Context, call *storeCall, _ []string) error {
			p, err := call.store.GetMetadata(ctx, call.ref)
			if err != nil {
				return err
			}
			return call.show(p, output)
		}),
	}
	output.addFlag(cmd)
	return cmd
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
	var output format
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
			p, err := call.store.UpdateMetadata(ctx, call.ref, patch)
			if err != nil {
				return err
			}
			return call.show(p, output)
		}),
	}
	addMetadataFlags(cmd, &metadata)
	cmd.Flags().StringArrayVar(&removed, "remove-property", nil, "remove the property of that name; may be repeated")
	cmd.MarkFlagsOneRequired("description", "contact", "property", "remove-property")
	output.addFlag(cmd)
	return cmd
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
