package controlplane_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/tiphys-io/tiphys/internal/localcluster/controlplane"
)

// rewrite stores so many versions of the ConfigMap "big", each of 900 KB.
func (f *fixture) rewrite(versions int) {
	f.t.Helper()
	configMaps := f.client.CoreV1().ConfigMaps(f.namespace)
	for i := range versions {
		big := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "big"}, Data: map[string]string{"text": bigText(i)}}
		_, err := configMaps.Update(f.ctx, big, metav1.UpdateOptions{})
		if apierrors.IsNotFound(err) {
			_, err = configMaps.Create(f.ctx, big, metav1.CreateOptions{})
		}
		f.check(err)
	}
}

func bigText(version int) string { return fmt.Sprint(version, strings.Repeat("x", 900_000)) }

func startIn(t *testing.T, opts controlplane.Options) (*controlplane.ControlPlane, *fixture) {
	plane, err := controlplane.Start(t.Context(), opts)
	if err != nil {
		t.Fatal(err)
	}
	f := connect(t, plane, metav1.NamespaceDefault)
	t.Cleanup(func() { f.check(plane.Close()) })
	return plane, f
}

func TestSmallMemoryDropsOldVersionsAndTheWatchersThatLag(t *testing.T) {
	t.Parallel()
	_, f := startIn(t, controlplane.Options{Dir: t.TempDir(), SmallMemory: true})
	configMaps := f.client.CoreV1().ConfigMaps(f.namespace)
	f.rewrite(1)
	first, err := configMaps.List(f.ctx, metav1.ListOptions{})
	f.check(err)
	unread, err := configMaps.Watch(f.ctx, metav1.ListOptions{ResourceVersion: first.ResourceVersion})
	f.check(err)
	defer unread.Stop()
	idle, err := f.pods.Watch(f.ctx, metav1.ListOptions{AllowWatchBookmarks: true})
	f.check(err)
	defer idle.Stop()

	// The unread watch is stuck by now, with its connection's buffers full.
	f.rewrite(20)
	stuck, err := configMaps.List(f.ctx, metav1.ListOptions{})
	f.check(err)
	then := metav1.ListOptions{ResourceVersion: stuck.ResourceVersion, ResourceVersionMatch: metav1.ResourceVersionMatchExact}
	f.eventually("old versions are dropped", func() bool {
		f.rewrite(10)
		_, err := configMaps.List(f.ctx, then)
		return apierrors.IsResourceExpired(err)
	})
	if event := <-idle.ResultChan(); event.Type != watch.Bookmark {
		t.Errorf("an idle watch got %v, want a bookmark", event)
	}
	events := 0
	for range unread.ResultChan() {
		if events++; events == 20 {
			t.Fatal("the events of a watch that nobody read were kept for it")
		}
	}
}

func TestStartGivesBackTheDiskThatOldVersionsTake(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	size := func() int64 {
		info, err := os.Stat(filepath.Join(dir, "etcd", "member", "snap", "db"))
		if err != nil {
			t.Fatal(err)
		}
		return info.Size() >> 20
	}
	plane, f := startIn(t, controlplane.Options{Dir: dir})
	f.rewrite(80)
	f.check(plane.Close())
	before := size()

	_, f = startIn(t, controlplane.Options{Dir: dir, SmallMemory: true})
	if after := size(); after > before/4 {
		t.Errorf("the database went from %d MiB to %d MiB", before, after)
	}
	big, err := f.client.CoreV1().ConfigMaps(f.namespace).Get(f.ctx, "big", metav1.GetOptions{})
	f.check(err)
	if big.Data["text"] != bigText(79) {
		t.Errorf("the last version is lost: the text begins %.10q", big.Data["text"])
	}
}
