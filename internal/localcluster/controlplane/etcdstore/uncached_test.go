package etcdstore

import (
	"context"
	"strconv"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/storage"
)

// fedStorage has one watch, whose events the test sends.
type fedStorage struct {
	storage.Interface
	source *watch.FakeWatcher
}

func (s fedStorage) Watch(context.Context, string, storage.ListOptions) (watch.Interface, error) {
	return s.source, nil
}

func (fedStorage) Versioner() storage.Versioner { return storage.APIObjectVersioner{} }

// laggingWatch returns a watch with two unread events, and their source. etcd's history begins after both.
func laggingWatch(t *testing.T) (watch.Interface, *watch.FakeWatcher) {
	t.Helper()
	etcd, err := Start(t.Context(), t.TempDir(), Options{SmallMemory: true})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(etcd.Close)
	source := watch.NewFakeWithOptions(watch.FakeOptions{ChannelSize: 2})
	watcher, err := uncached{fedStorage{source: source}, etcd}.Watch(t.Context(), "pods", storage.ListOptions{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(watcher.Stop)
	for i := range 3 {
		if _, err := etcd.client.Put(t.Context(), "key", "value"); err != nil {
			t.Fatal(err)
		}
		if i < 2 {
			source.Modify(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{ResourceVersion: strconv.FormatInt(etcd.revision(), 10)}})
		}
	}
	if err := etcd.compact(t.Context(), etcd.revision()); err != nil {
		t.Fatal(err)
	}
	return watcher, source
}

func TestAWatchThatNobodyReadsIsStoppedOnceItsEventsAreCompacted(t *testing.T) {
	t.Parallel()
	_, source := laggingWatch(t)
	stopped := func(context.Context) (bool, error) { return source.IsStopped(), nil }
	if err := wait.PollUntilContextTimeout(t.Context(), 10*time.Millisecond, time.Minute, true, stopped); err != nil {
		t.Fatal("etcd's client still queues events for the watch")
	}
}

func TestAWatchThatLaggedEndsThoughItsReaderWakes(t *testing.T) {
	t.Parallel()
	watcher, _ := laggingWatch(t)
	<-watcher.ResultChan() // The first event may have been on offer since before the compaction.
	if event, open := <-watcher.ResultChan(); open {
		t.Errorf("got %v, want the end of the watch", event)
	}
}
