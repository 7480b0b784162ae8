package ui

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/tiphys-io/tiphys/internal/base/logging"
	"github.com/tiphys-io/tiphys/internal/localcluster"
	"github.com/tiphys-io/tiphys/internal/localcluster/sandbox"
	"github.com/tiphys-io/tiphys/internal/testing/clienttest"
	"github.com/tiphys-io/tiphys/internal/testing/clustertest"
	"github.com/tiphys-io/tiphys/workflow"
)

const patience = 2 * time.Minute

// admin reaches the cluster that all tests share.
var admin *rest.Config

func TestMain(m *testing.M) {
	if err := run(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(m *testing.M) (err error) {
	dir, err := os.MkdirTemp("", "tiphys-ui-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, sandbox.RemoveAll(dir)) }()
	if err := logging.Configure("error", "text"); err != nil {
		return err
	}
	// Steps wait for files that the tests make, so they are not confined.
	local, err := localcluster.Start(context.Background(), localcluster.Options{Dir: dir, Unconfined: true})
	if err != nil {
		return err
	}
	admin = local.Config()
	m.Run()
	return local.Close()
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A site is a namespace, and a server that shows it.
type site struct {
	testing.TB
	namespace string
	workflows *clienttest.Workflows
	server    *Server
	stop      func()
}

func newSite(t testing.TB) *site {
	s := &site{TB: t, namespace: clustertest.Namespace(t, admin)}
	var err error
	s.workflows, err = clienttest.New(admin, s.namespace)
	must(t, err)
	s.serve(admin)
	return s
}

// serve starts a server with those credentials, and makes it the site's.
func (s *site) serve(config *rest.Config) { s.serveOn(config, 0) }

// restart replaces the server by one on the same port, which has another token.
func (s *site) restart() {
	s.stop()
	s.serveOn(s.server.config, s.server.listener.Addr().(*net.TCPAddr).Port)
}

func (s *site) serveOn(config *rest.Config, port int) {
	server, err := Listen(config, s.namespace, port)
	must(s, err)
	ctx, cancel := context.WithCancel(s.Context())
	served := make(chan error, 1)
	go func() { served <- server.Serve(ctx) }()
	s.server, s.stop = server, sync.OnceFunc(func() {
		cancel()
		must(s, <-served)
	})
	s.Cleanup(s.stop)
}

// submit takes the inside of the metadata in flow style, and a spec whose entrypoint is main, indented by two spaces.
func (s *site) submit(metadata, spec string) {
	s.Helper()
	manifest, err := yaml.YAMLToJSON(fmt.Appendf(nil, "apiVersion: argoproj.io/v1alpha1\nkind: Workflow\nmetadata: {%s}\nspec:\n  entrypoint: main%s", metadata, spec))
	must(s, err)
	_, err = s.workflows.Submit(s.Context(), manifest, false)
	must(s, err)
}

func (s *site) await(name string, phase workflow.Phase) {
	s.Helper()
	ctx, cancel := context.WithTimeout(s.Context(), patience)
	defer cancel()
	_, err := s.workflows.Watch(ctx, name, func(wf *workflow.Workflow) bool { return wf.Status.Phase == phase })
	must(s, err)
}

func (s *site) eventually(condition func() bool) {
	s.Helper()
	must(s, wait.PollUntilContextTimeout(s.Context(), 50*time.Millisecond, patience, true, func(context.Context) (bool, error) {
		return condition(), nil
	}))
}

const waitingSpec = "\n  templates: [{name: main, suspend: {}}]"
