// Package store is the built-in store: versioned packages and plain artifacts, served over
// HTTP to callers that Kubernetes authenticates. It never looks inside what it keeps.
// It serves the controller's archived workflows too.
package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"
	"k8s.io/apimachinery/pkg/util/waitgroup"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"

	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	"github.com/tiphys-io/tiphys/internal/store/auth"
	"github.com/tiphys-io/tiphys/internal/store/provider"
)

// Options configure a store.
type Options struct {
	// Either Dir or S3 keeps the content, unless HistoryOnly says that there is none.
	HistoryOnly bool
	Dir         string
	S3          provider.S3
	// Volatile does not wait for the disk, for a directory that need not survive a crash of the machine.
	Volatile bool

	// MaxSize limits one package or artifact, and Quota all those of a namespace, in bytes. Zero is no limit.
	MaxSize, Quota int64

	// Address is where to listen, unless there is a Listener, which the store then owns.
	Address  string
	Listener net.Listener
	// URL is where pods reach the store. If it is empty, that is the listener's address.
	URL string
	// TLSDir, if set, holds tls.crt, tls.key and perhaps ca.crt, as a mounted Secret does.
	TLSDir string
	// SelfSigned has a store with no TLSDir issue its own certificate. PlainHTTP is then PlainAuto by default.
	SelfSigned bool
	PlainHTTP  PlainHTTP

	// Cluster reviews tokens and rights, and tells namespaces of one name apart.
	Cluster *rest.Config
	// Namespace is the controller's, and Pod its pod, if it runs in one.
	Namespace, Pod string
	// InheritBefore gives each namespace that was created before it what was last stored under its name.
	InheritBefore time.Time

	// Log is the standard logger if it is nil.
	Log logrus.FieldLogger
}

// HistoryFile returns where the built-in history is kept, in a store's directory.
func HistoryFile(dir string) string { return filepath.Join(dir, "history", "history.db") }

// Server is a running store. It is a controller.Store.
type Server struct {
	// catalog is nil if it serves only the history.
	catalog       *catalog
	history       atomic.Pointer[storeapi.History]
	inheritBefore time.Time
	guard         *auth.Guard
	keys          *keyPair
	url           string
	plain         PlainHTTP
	log           logrus.FieldLogger
	// claims and secrets are what Reserved returns.
	claims, secrets []string

	requests waitgroup.SafeWaitGroup
	failed   chan error
	close    func() error
}

// Start returns once the store listens. ctx bounds the start only: it serves until Close.
func Start(ctx context.Context, options Options) (_ *Server, err error) {
	listener := options.Listener
	if listener == nil {
		if listener, err = net.Listen("tcp", cmp.Or(options.Address, "127.0.0.1:0")); err != nil {
			return nil, fmt.Errorf("the store's address: %w", err)
		}
	}
	defer func() {
		if err != nil {
			_ = listener.Close()
		}
	}()
	s := &Server{plain: cmp.Or(options.PlainHTTP, PlainAuto), inheritBefore: options.InheritBefore, failed: make(chan error, 1)}
	s.log = cmp.Or[logrus.FieldLogger](options.Log, logrus.StandardLogger())
	if options.Cluster == nil {
		return nil, errors.New("the store needs a cluster to review its callers")
	}
	if s.guard, err = auth.New(options.Cluster, clock.RealClock{}); err != nil {
		return nil, err
	}
	cluster, err := auth.NewClient(options.Cluster)
	if err != nil {
		return nil, err
	}
	if err := s.inspectOwnPod(ctx, cluster.CoreV1(), options); err != nil {
		return nil, err
	}
	if !options.HistoryOnly {
		if err := s.openCatalog(ctx, options, cluster.CoordinationV1().Leases(options.Namespace)); err != nil {
			return nil, err
		}
	}
	secured, err := s.secure(ctx, listener, options)
	if err != nil {
		return nil, errors.Join(err, s.closeCatalog())
	}
	s.serve(secured)
	return s, nil
}

func (s *Server) openCatalog(ctx context.Context, options Options, leases coordinationclient.LeaseInterface) error {
	files, err := openProvider(ctx, options)
	if err != nil {
		return err
	}
	s.catalog = newCatalog(files, options, s.log)
	s.catalog.leases = leases
	if err := s.catalog.loadOrigin(ctx); err != nil {
		return errors.Join(err, files.Close())
	}
	if err := s.catalog.loadGrantKey(ctx); err != nil {
		return errors.Join(err, files.Close())
	}
	return nil
}

func (s *Server) closeCatalog() error {
	if s.catalog == nil {
		return nil
	}
	return s.catalog.files.Close()
}

func openProvider(ctx context.Context, options Options) (provider.Provider, error) {
	switch {
	case (options.Dir == "") == (options.S3.URL == ""):
		return nil, errors.New("the store needs either a directory or a bucket")
	case options.Dir != "":
		return provider.OpenDir(ctx, options.Dir, !options.Volatile)
	}
	return provider.OpenS3(ctx, options.S3)
}

func (s *Server) serve(listener net.Listener) {
	httpLog := s.log.WithField("component", "store").WriterLevel(logrus.DebugLevel)
	ctx, cancel := context.WithCancel(context.Background())
	server := &http.Server{
		Handler: s.routes(), ReadHeaderTimeout: 30 * time.Second, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 128 << 10,
		BaseContext: func(net.Listener) context.Context { return ctx }, ConnContext: withConn, ErrorLog: log.New(httpLog, "", 0),
	}
	var serving sync.WaitGroup
	serving.Go(func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			s.failed <- fmt.Errorf("the store stopped: %w", err)
		}
	})
	s.close = sync.OnceValue(func() error {
		_ = server.Close() // the listener is gone either way
		cancel()
		serving.Wait()
		s.requests.Wait()
		return errors.Join(s.closeCatalog(), httpLog.Close())
	})
}

// Failed delivers the error if the store stops by itself.
func (s *Server) Failed() <-chan error { return s.failed }

// Close cuts off the transfers in progress and unlocks the directory. It may be called more than once.
func (s *Server) Close() error { return s.close() }

// Endpoint returns where pods reach the store, and its CA in PEM if one is needed.
func (s *Server) Endpoint() (url, ca string) {
	if s.keys == nil {
		return s.url, ""
	}
	return s.url, s.keys.current().ca
}

// Latest returns the version of a package that was uploaded last, or "" if it has none.
func (s *Server) Latest(ctx context.Context, namespace, name string) (string, error) {
	if err := cmp.Or(storeapi.CheckNamespace(namespace), storeapi.CheckName(name)); err != nil {
		return "", err
	}
	t, err := s.tenantOf(ctx, nil, namespace, false)
	if err != nil {
		return "", err
	}
	versions, err := t.versions(ctx, name)
	if err != nil || len(versions) == 0 {
		return "", err
	}
	return versions[0].Version, nil
}

// DeleteArtifact removes the files of one artifact of a workflow, if there are any. It never removes a package.
func (s *Server) DeleteArtifact(ctx context.Context, namespace string, d storeapi.Deletion) error {
	d.Key = directory(d.Key)
	if err := cmp.Or(storeapi.CheckNamespace(namespace), storeapi.CheckKey(d.Key)); err != nil {
		return err
	}
	t, err := s.countedTenant(ctx, namespace)
	if err != nil {
		return err
	}
	return t.collect(ctx, d)
}

// DeleteMarked removes the files in a folder that a workflow has saved, and that chosen accepts by their keys.
func (s *Server) DeleteMarked(ctx context.Context, namespace, folder, workflowUID string, chosen func(key string) bool) error {
	if err := cmp.Or(storeapi.CheckNamespace(namespace), storeapi.CheckKey(folder)); err != nil {
		return err
	}
	t, err := s.countedTenant(ctx, namespace)
	if err != nil {
		return err
	}
	dir, _ := t.artifactDir(folder)
	return t.eachStem(ctx, dir, t.removeIf(func(r *record) bool {
		key := r.Artifact.Key
		return strings.HasPrefix(key, folder+"/") && storeapi.MarkedBy(r.Mark, workflowUID) && chosen(key)
	}))
}

// countedTenant is tenantOf for a deletion by the controller.
func (s *Server) countedTenant(ctx context.Context, namespace string) (*tenant, error) {
	t, err := s.tenantOf(ctx, nil, namespace, false)
	if err != nil {
		return nil, err
	}
	return t, t.count(ctx)
}

// tenantOf returns the part of the store that belongs to the namespace which has that name at present.
func (s *Server) tenantOf(ctx context.Context, caller *auth.Caller, name string, storing bool) (*tenant, error) {
	namespace, err := s.guard.Namespace(ctx, caller, name)
	if err != nil {
		return nil, err
	}
	return s.catalog.tenantOf(ctx, namespace, storing)
}
