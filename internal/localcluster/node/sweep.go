package node

import (
	"context"
	"os"
	"path/filepath"

	"github.com/sirupsen/logrus"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/internal/localcluster/sandbox"
)

// sweep removes the entries of dir, which are named by UID, whose owner no longer exists.
func sweep(ctx context.Context, dir string, entries []os.DirEntry, owners cache.SharedInformer) {
	if len(entries) == 0 || !cache.WaitForCacheSync(ctx.Done(), owners.HasSynced) {
		return
	}
	owned := map[string]bool{}
	for _, obj := range owners.GetStore().List() {
		owned[string(uidOf(obj))] = true
	}
	for _, entry := range entries {
		if !owned[entry.Name()] {
			remove(filepath.Join(dir, entry.Name()))
		}
	}
}

func remove(dir string) {
	if err := sandbox.RemoveAll(dir); err != nil {
		logrus.WithError(err).Warn("Cannot remove a pod's files")
	}
}
