// Command tiphys-controller runs argoproj.io/v1alpha1 workflows on a Kubernetes cluster.
package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/pprof"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	_ "golang.org/x/crypto/x509roots/fallback" // the image has no CA bundle, and registries need one
	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/rest"

	"github.com/tiphys-io/tiphys/controller"
	"github.com/tiphys-io/tiphys/internal/base/logging"
	"github.com/tiphys-io/tiphys/internal/base/version"
	"github.com/tiphys-io/tiphys/internal/kube/argoinstall"
	"github.com/tiphys-io/tiphys/internal/kube/injection"
	"github.com/tiphys-io/tiphys/internal/store"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	if err := newCommand(filepath.Base(os.Args[0])).ExecuteContext(ctx); err != nil {
		fmt.Fprintln(os.Stderr, "tiphys-controller:", err)
		os.Exit(1)
	}
}

func newCommand(name string) *cobra.Command {
	command := &cobra.Command{
		Use:   "tiphys-controller",
		Short: "Run argoproj.io/v1alpha1 workflows on a Kubernetes cluster",
		Long: "Run argoproj.io/v1alpha1 workflows on a Kubernetes cluster.\n\n" +
			"Each flag may also be set in the environment, as ARGO_<FLAG>: ARGO_WORKFLOW_WORKERS=64.\n" +
			"LEADER_ELECTION_DISABLE=true turns leader election off.",
		Version: version.String(), Args: cobra.NoArgs, SilenceUsage: true, SilenceErrors: true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
	}
	command.AddCommand(newClaimVolumeCommand())
	flags := addFlags(command.Flags())
	if name == argoinstall.Program {
		flags.addArgoFlags(command.Flags())
	}
	command.RunE = func(command *cobra.Command, _ []string) error {
		if err := readEnvironment(command.Flags()); err != nil {
			return err
		}
		return run(command.Context(), flags)
	}
	return command
}

func run(ctx context.Context, flags *flags) error {
	if err := logging.Configure(flags.logLevel, flags.logFormat); err != nil {
		return err
	}
	config, options, err := flags.resolve()
	if err != nil {
		return err
	}
	keepHeadroom()
	if !flags.pprof {
		runtime.MemProfileRate = 0
	}
	options.Log.WithField("version", version.String()).Info("Starting")
	if flags.argo != nil {
		pod, err := readOwnPod(ctx, config, options.Namespace, options.Log)
		if err != nil {
			return err
		}
		flags.argo.adopt(pod, &options)
	}
	if flags.handBack {
		return handBack(ctx, config, options)
	}
	return flags.runController(ctx, config, options)
}

func handBack(ctx context.Context, config *rest.Config, options controller.Options) error {
	options.History.File = "" // it is the leader's
	c, err := controller.New(config, options)
	if err != nil {
		return err
	}
	return c.HandBack(ctx)
}

func (f *flags) runController(ctx context.Context, config *rest.Config, options controller.Options) error {
	storeOptions, err := f.resolveStore(config, options.Namespace)
	if err != nil {
		return err
	}
	// Every replica serves the store, whether it leads or not.
	var server *store.Server
	var storeFailed <-chan error
	if storeOptions != nil {
		if server, err = store.Start(ctx, *storeOptions); err != nil {
			return withVolumeAdvice(err)
		}
		defer func() { _ = server.Close() }() // all that was published is on disk already
		storeFailed = server.Failed()
		if !storeOptions.HistoryOnly {
			options.Store = server
			options.Log.WithField("url", storeOptions.URL).Info("Serving the store")
		}
	}
	registry := newRegistry()
	options.Registerer = registry
	options.Injection = injection.NewDetector()
	c, err := controller.New(config, options)
	if err != nil {
		return err
	}
	if server != nil {
		server.ServeHistory(c.History())
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		return serve(ctx, "--health-address", &http.Server{Addr: f.healthAddress, Handler: healthHandler(c.Ready, f.pprof)})
	})
	group.Go(func() error { return f.serveMetrics(ctx, c.Config, registry) })
	group.Go(func() error { return c.Run(ctx) })
	group.Go(func() error {
		select {
		case err := <-storeFailed:
			return err
		case <-ctx.Done():
			return nil
		}
	})
	return group.Wait()
}

// healthHandler's liveness says only that the process answers: a backlog is no reason to restart it.
func healthHandler(ready func() bool, profiling bool) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if !ready() {
			http.Error(w, "waiting for the lease or for the caches to fill", http.StatusServiceUnavailable)
			return
		}
		_, _ = fmt.Fprintln(w, "ok")
	})
	if profiling {
		mux.HandleFunc("/debug/pprof/", pprof.Index)
		mux.HandleFunc("/debug/pprof/profile", pprof.Profile)
		mux.HandleFunc("/debug/pprof/trace", pprof.Trace)
	}
	return mux
}

// serve answers on the server's address, if it has one, until ctx ends. The setting is what gave that address.
func serve(ctx context.Context, setting string, server *http.Server) error {
	if server.Addr == "" {
		return nil
	}
	server.ReadHeaderTimeout = 10 * time.Second
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	listen := server.ListenAndServe
	if server.TLSConfig != nil {
		listen = func() error { return server.ListenAndServeTLS("", "") }
	}
	if err := listen(); !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("%s: %w", setting, err)
	}
	return nil
}
