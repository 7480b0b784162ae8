// Package ui is the page that `tiphys ui` serves, and the routes that it calls. It acts with
// its user's credentials, so it listens on loopback, demands a token, and answers no other site.
package ui

import (
	"context"
	"crypto/rand"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"time"

	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/tiphys-io/tiphys/internal/cli/client"
	"github.com/tiphys-io/tiphys/internal/cli/download"
	"github.com/tiphys-io/tiphys/internal/cli/kubeconfig"
	"github.com/tiphys-io/tiphys/internal/cli/steer"
)

//go:embed page
var files embed.FS

// A Server serves the page.
type Server struct {
	// ReadOnly refuses every action. It is set before Serve.
	ReadOnly bool

	listener         net.Listener
	token, namespace string
	config           *rest.Config
	workflows        *client.Objects
	core             corev1client.CoreV1Interface
	tickets          tickets
}

// Listen opens a loopback port, or with 0 a free one, which Serve closes. The namespace is shown first; "" is all of them.
func Listen(config *rest.Config, namespace string, port int) (*Server, error) {
	s := &Server{token: rand.Text(), config: config, namespace: namespace}
	var err error
	if s.workflows, err = client.New(config, ""); err != nil {
		return nil, err
	}
	if s.core, err = corev1client.NewForConfig(config); err != nil {
		return nil, fmt.Errorf("set up the client: %w", err)
	}
	if s.listener, err = net.Listen("tcp", net.JoinHostPort("127.0.0.1", strconv.Itoa(port))); err != nil {
		return nil, err
	}
	return s, nil
}

// History returns the way to the logs of pods that have gone, and to nodes in a database. The caller closes it.
func (s *Server) History() *client.History { return s.workflows.History() }

func (s *Server) downloads() download.Cluster {
	return download.Cluster{Config: kubeconfig.Current(s.config), Core: s.core, History: s.History()}
}

func (s *Server) steering() steer.Cluster {
	return steer.Cluster{Config: s.config, Workflows: s.workflows, Core: s.core, Archive: true}
}

// URL returns the address of a workflow in the namespace, or with "" of the list. It holds the
// token in its fragment, which a browser never sends.
func (s *Server) URL(workflow string) string {
	path := "/*"
	if s.namespace != "" {
		path = "/" + url.PathEscape(s.namespace)
	}
	if workflow != "" {
		path += "/" + url.PathEscape(workflow)
	}
	return "http://" + s.listener.Addr().String() + "/#" + path + "?token=" + s.token
}

// Serve returns when ctx ends.
func (s *Server) Serve(ctx context.Context) error {
	page, _ := fs.Sub(files, "page") // It fails only for an invalid path.
	api := http.NewServeMux()
	api.HandleFunc("GET /api/token", func(http.ResponseWriter, *http.Request) {}) // It says only that the token is good.
	api.Handle("GET /api/session", route(s.session))
	api.Handle("GET /api/workflows", route(s.followList))
	api.Handle("GET /api/workflow", route(s.followWorkflow))
	api.Handle("GET /api/step", route(s.step))
	api.Handle("GET /api/log", route(s.followLog))
	api.Handle("GET /api/archive", route(s.listArchive))
	api.Handle("GET /api/crons", route(s.followCrons))
	api.Handle("GET /api/artifact", route(s.fetchArtifact))
	api.Handle("GET /api/rights", route(s.rights))
	api.Handle("GET /api/form", route(s.form))
	api.HandleFunc("POST /api/act", s.act)
	all := http.NewServeMux()
	all.Handle("POST /api/", withToken(s.token, api))
	all.Handle("GET /api/", withToken(s.token, api))
	all.Handle("GET /download/{ticket}", &s.tickets)
	all.Handle("GET /", http.FileServerFS(page))

	server := &http.Server{
		Handler: guarded(all), ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute,
		BaseContext: func(net.Listener) context.Context { return ctx }, // Close does not end WebSockets.
	}
	defer s.tickets.removeAll()
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(s.listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
