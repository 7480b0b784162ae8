package localcluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tiphys-io/tiphys/internal/base/filetree"
	"github.com/tiphys-io/tiphys/internal/localcluster/controlplane/etcdstore"
	"github.com/tiphys-io/tiphys/internal/localcluster/node"
	"github.com/tiphys-io/tiphys/workflow"
)

// A snapshot is a directory with what steps have made: objects, the store's content and the files of
// PersistentVolumeClaims. Unlike the cluster's own directory it has no pod, no log and nothing that was deleted.

const objectsFile = "objects.json"

// snapshotDirs are the same in a snapshot and in a cluster's directory.
var snapshotDirs = []string{storeDir(""), node.ClaimsDir(nodeDir(""))}

// leftOut begin the paths of the objects that a snapshot lacks. The last is for the controller's own ConfigMaps.
var leftOut = []string{"pods/", "events/", "coordination.k8s.io/", "configmaps/tiphys/tiphys-"}

func inSnapshot(path string) bool {
	ownCRD := strings.HasPrefix(path, "apiextensions.k8s.io/") && strings.HasSuffix(path, "."+workflow.GroupVersion.Group)
	return !ownCRD && !slices.ContainsFunc(leftOut, func(prefix string) bool { return strings.HasPrefix(path, prefix) })
}

// SnapshotSize returns the size of the files that Snapshot would take.
func (c *Cluster) SnapshotSize() (size int64) {
	for _, dir := range snapshotDirs {
		size += filetree.Size(filepath.Join(c.dir, dir))
	}
	return size
}

// Snapshot closes the cluster, and moves what Options.Restore needs into a directory.
func (c *Cluster) Snapshot(ctx context.Context, into string) error {
	c.StopSteps()
	objects, err := c.plane.Dump(ctx, inSnapshot)
	if err := errors.Join(err, c.Close()); err != nil {
		return err
	}
	for _, dir := range snapshotDirs {
		if err := filetree.Move(filepath.Join(c.dir, dir), filepath.Join(into, dir)); err != nil {
			return err
		}
	}
	data, err := json.Marshal(objects)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(into, objectsFile), data, 0o600)
}

// restore copies the files of a snapshot, if there is one, to a new cluster's directory, and returns its objects.
func restore(snapshot, to string) (objects etcdstore.Dump, err error) {
	if snapshot == "" {
		return nil, nil
	}
	data, err := os.ReadFile(filepath.Join(snapshot, objectsFile))
	if err == nil {
		err = json.Unmarshal(data, &objects)
	}
	for i := 0; err == nil && i < len(snapshotDirs); i++ {
		err = filetree.Copy(filepath.Join(snapshot, snapshotDirs[i]), filepath.Join(to, snapshotDirs[i]))
	}
	if err != nil {
		return nil, fmt.Errorf("restore the cluster from %s: %w", snapshot, err)
	}
	return objects, nil
}
