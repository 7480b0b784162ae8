package localcluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/tiphys-io/tiphys/internal/localcluster/controlplane"
	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	"github.com/tiphys-io/tiphys/internal/store"
	"github.com/tiphys-io/tiphys/internal/store/client"
)

func storeDir(dir string) string { return filepath.Join(dir, "store") }

// startStore serves the store on loopback, and adds its address and token to the kubeconfig.
func startStore(ctx context.Context, opts Options, plane *controlplane.ControlPlane) (*store.Server, error) {
	listener, err := listenOnSavedPort(filepath.Join(opts.Dir, "store-port"))
	if err != nil {
		return nil, fmt.Errorf("open the store's port: %w", err)
	}
	server, err := store.Start(ctx, store.Options{
		Dir: storeDir(opts.Dir), Volatile: !opts.Durable, Listener: listener, Cluster: plane.Config(),
	})
	if err != nil {
		return nil, fmt.Errorf("start the store: %w", err)
	}
	if err := advertise(plane, server); err != nil {
		return nil, errors.Join(fmt.Errorf("add the store to the kubeconfig: %w", err), server.Close())
	}
	return server, nil
}

// listenOnSavedPort prefers the port saved in file, since a pod created before a restart has that port in its arguments.
func listenOnSavedPort(file string) (net.Listener, error) {
	remembered, _ := os.ReadFile(file) // Without it, any port will do.
	if port, err := strconv.ParseUint(strings.TrimSpace(string(remembered)), 10, 16); err == nil {
		if listener, err := net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", port)); err == nil {
			return listener, nil
		}
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	if err := os.WriteFile(file, fmt.Appendln(nil, listener.Addr().(*net.TCPAddr).Port), 0o600); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

// sparingStore is the store as artifact GC sees it if that is to delete nothing.
type sparingStore struct{ *store.Server }

func (sparingStore) DeleteArtifact(context.Context, string, storeapi.Deletion) error { return nil }

// DeleteArtifact removes the files of one artifact of a workflow from the store, if there are any.
func (c *Cluster) DeleteArtifact(ctx context.Context, namespace string, deletion storeapi.Deletion) error {
	return c.store.DeleteArtifact(ctx, namespace, deletion)
}

// Store returns a client of the store with full rights.
func (c *Cluster) Store() (*client.Client, error) {
	access, err := storeAccess(c.plane, c.store)
	if err != nil {
		return nil, err
	}
	return client.New(client.Options{URL: access.URL, CA: access.CA, Token: client.Token(access.Token)})
}

func storeAccess(plane *controlplane.ControlPlane, server *store.Server) (access storeapi.Access, err error) {
	access.URL, access.CA = server.Endpoint()
	access.Token, err = plane.Token(storeapi.Audience)
	return access, err
}

func advertise(plane *controlplane.ControlPlane, server *store.Server) error {
	access, err := storeAccess(plane, server)
	if err != nil {
		return err
	}
	value, err := json.Marshal(access)
	if err != nil {
		return err
	}
	return plane.Advertise(storeapi.KubeconfigExtension, value)
}
