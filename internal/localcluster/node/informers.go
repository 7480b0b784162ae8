package node

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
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
