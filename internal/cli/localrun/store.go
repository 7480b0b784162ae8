//go:build linux

package localrun

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing/fstest"

	"github.com/tiphys-io/tiphys/internal/cli/stub"
	"github.com/tiphys-io/tiphys/internal/localcluster"
	"github.com/tiphys-io/tiphys/internal/localcluster/standin"
	"github.com/tiphys-io/tiphys/internal/protocol/artifactcreds"
	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	"github.com/tiphys-io/tiphys/internal/runtime/artifact"
	"github.com/tiphys-io/tiphys/internal/runtime/artifact/archive"
	storeclient "github.com/tiphys-io/tiphys/internal/store/client"
	"github.com/tiphys-io/tiphys/workflow"
)

// Store is the local cluster's store, in the workflow's namespace.
type Store struct {
	cluster   *localcluster.Cluster
	client    *storeclient.Client
	namespace string
	// files has the localFile of each path that a stub has named.
	files sync.Map
}

// NewStore connects to a cluster's store.
func NewStore(cluster *localcluster.Cluster, namespace string) (*Store, error) {
	client, err := cluster.Store()
	return &Store{cluster: cluster, client: client, namespace: namespace}, err
}

func inStore(a *workflow.Artifact) bool {
	return a.Plugin != nil && a.Plugin.Name == workflow.StoreName
}

// A localFile is a file or a directory of this machine.
type localFile struct {
	dir    fs.FS
	name   string
	isDir  bool
	digest string
}

func readLocal(path string) (*localFile, error) {
	path, err := filepath.Abs(path)
	if err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	if err != nil {
		return nil, errors.New(strings.TrimPrefix(err.Error(), "lstat "))
	}
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	} else if !info.IsDir() && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file or a directory", path)
	}
	f := &localFile{dir: os.DirFS(filepath.Dir(path)), name: filepath.Base(path), isDir: info.IsDir()}
	const uncompressed = 0
	hash, source := sha256.New(), archive.Source{FS: f.dir, Name: f.name, Top: "content", Reproducible: true}
	if err := source.WriteTar(hash, uncompressed); err != nil {
		return nil, err
	}
	f.digest = hex.EncodeToString(hash.Sum(nil))
	return f, nil
}

// save marks what it stores with an owner, by which remove finds it.
func (s *Store) save(ctx context.Context, owner string, a *workflow.Artifact, f *localFile) error {
	mover := &artifact.Mover{Store: s.client, Namespace: s.namespace, WorkflowUID: owner}
	return mover.Save(ctx, a, f.dir, f.name, nil)
}

func (s *Store) remove(ctx context.Context, owner string, location *workflow.PluginArtifact) error {
	if isPackage, _ := location.IsPackage(); !isPackage {
		deletion := storeapi.Deletion{Key: artifactcreds.StoreKey(location.Key), Loose: true, Mark: storeapi.Mark(owner, location.Key)}
		return s.cluster.DeleteArtifact(ctx, s.namespace, deletion)
	}
	ref, err := storeapi.ParseRef(s.namespace, location.Key)
	if err == nil {
		err = s.client.DeletePackage(ctx, ref)
	}
	if errors.Is(err, storeclient.ErrNotFound) {
		return nil
	}
	return err
}

// saveStubbed returns a digest of the content.
func (s *Store) saveStubbed(ctx context.Context, wf *workflow.Workflow, a *workflow.Artifact, content stub.Content) (string, error) {
	if !inStore(a) {
		return "", fmt.Errorf("it would go to %s, and a stub writes only to the local cluster's store", a.Kind())
	}
	text := fstest.MapFS{"text": {Data: []byte(content.Text), Mode: 0o644}}
	f := &localFile{dir: text, name: "text", digest: standin.Digest(content.Text)}
	if content.Path != "" {
		read, _ := s.files.LoadOrStore(content.Path, sync.OnceValues(func() (*localFile, error) { return readLocal(content.Path) }))
		var err error
		if f, err = read.(func() (*localFile, error))(); err != nil {
			return "", err
		}
	}
	return f.digest, s.save(ctx, string(wf.UID), a, f)
}

// clear removes what an earlier run of a step may have saved. Otherwise a directory would keep files that the step no longer
// makes, and a package's version could not be published again. A key that the author chose may be shared, and is left alone.
func (s *Store) clear(ctx context.Context, wf *workflow.Workflow, node *workflow.Node, outputs []workflow.Artifact, published bool) error {
	for _, output := range outputs {
		if !inStore(&output) {
			continue
		}
		isPackage, _ := output.Plugin.IsPackage()
		if isPackage && published || !isPackage && strings.Contains(output.Key(), workflow.PodName(&wf.ObjectMeta, node)+"/") {
			if err := s.remove(ctx, string(wf.UID), output.Plugin); err != nil {
				return fmt.Errorf("remove the earlier artifact %q of %s: %w", output.Name, node.DisplayName, err)
			}
		}
	}
	return nil
}
