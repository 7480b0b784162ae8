package cli

import (
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tiphys-io/tiphys/internal/cli/ui"
)

func newUICommand() *cobra.Command {
	var opts clusterFlags
	var port int
	var readOnly bool
	cmd := &cobra.Command{
		Use:   "ui [NAME|LINK]",
		Short: "Serve a page with workflows, their live graphs, timelines and logs",
		Long: `Serve a page on loopback until interrupted, and print its address. The page reads the
cluster with your credentials, and can approve, suspend, stop, retry and resubmit with
them. The address holds a token that keeps other users of this machine out.
A LINK is an address from the page's address bar, yours or a colleague's, which has no
token. The address that is printed then opens the same workflow and step.`,
		Example: `  tiphys ui
  tiphys ui @latest
  tiphys ui -A --port 2746
  tiphys ui 'http://127.0.0.1:2746/#/default/nightly?step=nightly-1372583931'`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: completeNameAndSteps(&opts, nil, nil),
		RunE: func(cmd *cobra.Command, names []string) error {
			if err := checkPort(port); err != nil {
				return err
			}
			if len(names) > 0 && opts.allNamespaces {
				return errors.New("a workflow is in one namespace: use -n in place of -A")
			}
			return serveUI(cmd, &opts, names, port, readOnly)
		},
	}
	opts.connection.addFlags(cmd)
	cmd.Flags().BoolVarP(&opts.allNamespaces, "all-namespaces", "A", false, "start with the workflows of every namespace")
	cmd.Flags().IntVar(&port, "port", 0, "loopback port of the page (default a free one)")
	cmd.Flags().BoolVar(&readOnly, "read-only", false, "let the page change nothing, as when you share it")
	return cmd
}

func serveUI(cmd *cobra.Command, opts *clusterFlags, names []string, port int, readOnly bool) error {
	b, err := opts.connect(cmd)
	if err != nil {
		return err
	}
	var name string
	var link ui.Link
	isLink := len(names) > 0 && strings.Contains(names[0], "://")
	if isLink {
		if link, err = ui.ParseLink(names[0]); err != nil {
			return err
		}
	} else if len(names) > 0 {
		stored, err := b.find(names[0])
		if err != nil {
			return err
		}
		name = stored.Summary.Name
	}
	ctx, stop := interruptible(cmd.Context())
	defer stop()
	server, err := ui.Listen(b.config, b.namespace, port)
	if err != nil {
		return err
	}
	server.ReadOnly = readOnly
	server.History().Namespace = b.workflows.History().Namespace
	defer server.History().Close()
	b.note("The page is served until you press Ctrl-C. Open this address, and keep it to yourself:")
	if isLink {
		b.print(server.URLOf(link))
	} else {
		b.print(server.URL(name))
	}
	if b.failed {
		stop()
	}
	return errors.Join(server.Serve(ctx), b.result())
}
