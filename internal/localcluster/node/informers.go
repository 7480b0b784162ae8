package node

import (
	"context"
	"os"
	"path/filepath"

	"github.com/sirupsen/logrus"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/internal/localcluster/sandbox"
)

// handle subscribes to an informer. A name that is reused between two lists arrives as an update,
// and counts as the end of the old object.
func handle(informer cache.SharedInformer, changed func(any), gone func(types.UID)) error {
	_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: changed,
		UpdateFunc: func(old, obj any) {
			if uidOf(old) != uidOf(obj) {
				gone(uidOf(old))
			}
			changed(obj)
		},
		DeleteFunc: func(obj any) {
			if uid := uidOf(obj); uid != "" {
				gone(uid)
			}
		},
	})
	return err
}

func uidOf(obj any) types.UID {
	if tombstone, ok := obj.(cache.DeletedFinalStateUnknown); ok {
		obj = tombstone.Obj
	}
	if object, ok := obj.(metav1.Object); ok {
		return object.GetUID()
	}
	return ""
}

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
