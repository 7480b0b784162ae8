package createguard

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
)

// oneMap holds the record in memory, so that these tests can run on a simulated clock. Those of the controller use an API server.
type oneMap struct {
	corev1client.ConfigMapInterface
	stored *corev1.ConfigMap
	err    error
	writes int
}

func (m *oneMap) Get(_ context.Context, name string, _ metav1.GetOptions) (*corev1.ConfigMap, error) {
	if m.err == nil && m.stored == nil {
		return nil, apierrors.NewNotFound(corev1.Resource("configmaps"), name)
	}
	return m.stored.DeepCopy(), m.err
}

func (m *oneMap) Create(ctx context.Context, next *corev1.ConfigMap, _ metav1.CreateOptions) (*corev1.ConfigMap, error) {
	return m.Update(ctx, next, metav1.UpdateOptions{})
}

func (m *oneMap) Update(_ context.Context, next *corev1.ConfigMap, _ metav1.UpdateOptions) (*corev1.ConfigMap, error) {
	m.stored = next
	m.writes++
	return next, nil
}

func TestRecordStaysSmallAndCoversEveryWorkflowForOneWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const workflows = 3 * maxEntries
		maps := &oneMap{}
		first := New(maps)
		for i := range workflows {
			if err := first.Record(t.Context(), types.UID(fmt.Sprint(i)), time.Now().Add(time.Minute)); err != nil {
				t.Fatal(err)
			}
		}
		if maps.writes != maxEntries+1 {
			t.Errorf("%d workflows took %d writes", workflows, maps.writes)
		}
		for _, test := range []struct{ after, want time.Duration }{{0, defaultWindow}, {3 * time.Minute, 0}} {
			time.Sleep(test.after)
			next := New(maps)
			if err := next.Load(t.Context()); err != nil {
				t.Fatal(err)
			}
			for i := range workflows {
				if got := next.Delay(types.UID(fmt.Sprint(i)), "pod"); got != test.want {
					t.Fatalf("%s later, the pods of workflow %d wait for %s, want %s", test.after, i, got, test.want)
				}
			}
		}
	})
}

func TestRecordThatCannotBeReadKeepsEveryPodForOneWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := New(&oneMap{err: errors.New("the connection was lost")})
		if err := g.Load(t.Context()); err == nil || g.Delay("any", "pod") != defaultWindow {
			t.Errorf("got %v and a delay of %s", err, g.Delay("any", "pod"))
		}
		time.Sleep(defaultWindow)
		if delay := g.Delay("any", "pod"); delay != 0 {
			t.Errorf("the delay is still %s", delay)
		}
	})
}

func TestLeaderThatMayNotWriteTheRecordKeepsEveryPodForOneWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		guard := New(&oneMap{})
		guard.Unrecorded = true
		if err := guard.Load(t.Context()); err != nil {
			t.Fatal(err)
		}
		if got := guard.Delay("any", "pod"); got != defaultWindow {
			t.Errorf("a pod waits for %s", got)
		}
	})
}
