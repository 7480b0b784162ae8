package createguard

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tiphys-io/tiphys/internal/kube/apicall"
)

// ConfigMap is the name of the record, through which a leader tells the next one of the creates that it repeated.
// That cannot be kept in a workflow, because the pods of one that is deleted must be kept too.
const ConfigMap = "tiphys-repeated-creates"

const (
	// everyWorkflow is the key that stands for all UIDs once there are maxEntries of them.
	everyWorkflow = "all"
	maxEntries    = 100
	loadTimeout   = 10 * time.Second
)

// record has, by workflow UID, a time after which no repeated create of its pods can land.
type record map[string]time.Time

func (r record) until(owner types.UID) time.Time {
	if own := r[string(owner)]; own.After(r[everyWorkflow]) {
		return own
	}
	return r[everyWorkflow]
}

// parse leaves out what has expired or cannot be read.
func parse(configMap *corev1.ConfigMap) record {
	r := record{}
	for key, value := range configMap.Data {
		if until, err := time.Parse(time.RFC3339, value); err == nil && until.After(time.Now()) {
			r[key] = until
		}
	}
	return r
}

// Load reads what earlier leaders have recorded, and must come before the first release.
// If that fails with a retryable error, every pod is kept for one window.
func (g *Guard) Load(ctx context.Context) error {
	latest := time.Now().Add(g.Window) // those leaders have stopped waiting by now
	ctx, cancel := context.WithTimeout(ctx, loadTimeout)
	defer cancel()
	configMap, err := g.configMaps.Get(ctx, ConfigMap, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || apicall.Denied(err) { // no leader has written it, or could have
		return nil
	}
	inherited := record{everyWorkflow: latest}
	if err == nil {
		inherited = parse(configMap)
	}
	for key, until := range inherited {
		if until.After(latest) {
			inherited[key] = latest
		}
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.inherited = inherited
	return err
}

// Record stores that creates of a workflow's pods are about to be repeated, and will be waited for until the deadline at most.
func (g *Guard) Record(ctx context.Context, owner types.UID, deadline time.Time) error {
	select {
	case g.recording <- struct{}{}:
		defer func() { <-g.recording }()
	case <-ctx.Done():
		return ctx.Err()
	}
	needed := deadline.Add(g.Window)
	if g.recorded.until(owner).After(needed) {
		return nil
	}
	configMap, err := g.configMaps.Get(ctx, ConfigMap, metav1.GetOptions{})
	isNew := apierrors.IsNotFound(err)
	if isNew {
		configMap = &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{
			Name: ConfigMap, Labels: map[string]string{"app.kubernetes.io/part-of": "tiphys"},
		}}
	} else if err != nil {
		return fmt.Errorf("reading ConfigMap %s: %w", ConfigMap, err)
	}
	next := parse(configMap)
	key := string(owner)
	if len(next) >= maxEntries {
		key = everyWorkflow
	}
	next[key] = needed.Add(g.Window) // with one more window, the reconciles that follow need no write
	configMap.Data = make(map[string]string, len(next))
	for key, until := range next {
		configMap.Data[key] = until.UTC().Format(time.RFC3339Nano)
	}
	if isNew {
		_, err = g.configMaps.Create(ctx, configMap, metav1.CreateOptions{})
	} else {
		_, err = g.configMaps.Update(ctx, configMap, metav1.UpdateOptions{})
	}
	if err != nil {
		return fmt.Errorf("writing ConfigMap %s: %w", ConfigMap, err)
	}
	g.recorded = next
	return nil
}
