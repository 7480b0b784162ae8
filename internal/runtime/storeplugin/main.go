package storeplugin

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/tiphys-io/tiphys/internal/protocol/artifactplugin"
	"github.com/tiphys-io/tiphys/internal/runtime/pluginrpc"
	"github.com/tiphys-io/tiphys/internal/store/client"
	"github.com/tiphys-io/tiphys/workflow"
)

// Command is the agent's subcommand.
const Command = "serve-store"

const (
	storeService = "tiphys-store"
	storePort    = "2747"
	// caLife is how soon a new CA of the store's is noticed.
	caLife = time.Minute
)

// Main serves until a signal comes, with the arguments that follow Command, and returns the exit code.
func Main(args []string) int {
	var route route
	flags := flag.NewFlagSet(Command, flag.ExitOnError)
	socket := flags.String("socket", artifactplugin.Socket(artifactplugin.Dir, workflow.StoreName), "where to listen")
	flags.StringVar(&route.namespace, "store-namespace", "tiphys", "the namespace of the Service "+storeService)
	flags.StringVar(&route.url, "store-url", "", "the controller's --store-url, if it has one")
	flags.StringVar(&route.tokenFile, "token-file", "/var/run/tiphys-access/store-token", "a token for the audience tiphys-store-reader")
	_ = flags.Parse(args) // it exits on an error

	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	err := route.prepare()
	if err == nil {
		err = Serve(ctx, *socket, &Plugin{Store: route.client})
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", Command, err)
		return 1
	}
	return 0
}

// Serve listens until ctx ends, and then finishes the downloads in progress.
func Serve(ctx context.Context, socket string, plugin *Plugin) error {
	if err := os.Remove(socket); err != nil && !errors.Is(err, fs.ErrNotExist) { // a container that was killed leaves one
		return err
	}
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return err
	}
	// Argo's server is another user. The volume is what keeps the rest out.
	if err := os.Chmod(socket, 0o666); err != nil {
		return errors.Join(err, listener.Close())
	}
	server := pluginrpc.NewServer(plugin)
	defer context.AfterFunc(ctx, server.GracefulStop)()
	return server.Serve(listener)
}

// A route leads straight to the store. Only its CA comes through the API server, which lets any account ask for that.
type route struct {
	namespace, url, tokenFile string
	services                  corev1client.ServiceInterface

	mu      sync.Mutex
	current *client.Client
	expires time.Time
}

func (r *route) prepare() error {
	if _, err := os.Stat(r.tokenFile); err != nil {
		return fmt.Errorf("--token-file: %w", err)
	}
	if r.url == "" {
		r.url = "https://" + storeService + "." + r.namespace + ".svc:" + storePort
	}
	config, err := rest.InClusterConfig()
	if err != nil {
		return err
	}
	config.Timeout = 30 * time.Second
	core, err := corev1client.NewForConfig(config)
	if err == nil {
		r.services = core.Services(r.namespace)
	}
	return err
}

func (r *route) client(ctx context.Context) (*client.Client, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Now().Before(r.expires) {
		return r.current, nil
	}
	ca, err := r.services.ProxyGet("https", storeService, "https", "/v1/ca.crt", nil).DoRaw(ctx)
	if apierrors.IsNotFound(err) { // its certificate is a public one
		ca, err = nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("get the CA of the store in namespace %s (--store-namespace): %w", r.namespace, err)
	}
	if r.current, err = client.New(client.Options{URL: r.url, CA: string(ca), Token: client.TokenFile(r.tokenFile)}); err != nil {
		return nil, err
	}
	r.expires = time.Now().Add(caLife)
	return r.current, nil
}
