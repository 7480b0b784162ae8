// Package injection finds out, by a dry run, whether the cluster would add a sidecar to a pod. It creates nothing.
package injection

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/singleflight"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/utils/lru"

	"github.com/tiphys-io/tiphys/workflow"
)

const (
	// freshness is how long it takes to notice that a namespace has joined a service mesh.
	freshness  = 30 * time.Second
	maxAnswers = 4096
)

// identifying are the labels and annotations that only say which step a pod is.
var identifying = []string{
	workflow.LabelWorkflow, workflow.LabelWorkflowUID,
	workflow.AnnotationNodeID, workflow.AnnotationNodeName, workflow.AnnotationRun,
}

// Detector asks once for all the pods that an injector could not tell apart. It is safe for concurrent use.
type Detector struct {
	answers *lru.Cache
	asking  singleflight.Group
}

type answer struct {
	injects bool
	at      time.Time
}

func NewDetector() *Detector { return &Detector{answers: lru.New(maxAnswers)} }

// Injects reports whether the pod would gain a long-lived container. If the dry run fails, an earlier answer stands.
func (d *Detector) Injects(ctx context.Context, client corev1client.PodsGetter, pod *corev1.Pod, now time.Time) (bool, error) {
	key := keyOf(pod)
	cached, known := d.answers.Get(key)
	last, _ := cached.(answer)
	if known && now.Sub(last.at) < freshness {
		return last.injects, nil
	}
	result, err, _ := d.asking.Do(key, func() (any, error) {
		admitted, err := client.Pods(pod.Namespace).Create(ctx, pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		if err != nil {
			return false, err
		}
		injects := longLived(admitted) > longLived(pod)
		d.answers.Add(key, answer{injects: injects, at: now})
		return injects, nil
	})
	if err != nil && known {
		return last.injects, nil
	}
	return result.(bool), err
}

func longLived(pod *corev1.Pod) int {
	count := len(pod.Spec.Containers)
	for i := range pod.Spec.InitContainers {
		if pod.Spec.InitContainers[i].RestartPolicy != nil {
			count++
		}
	}
	return count
}

// keyOf holds what injectors go by. A value with a digit in it is left out, as likely to differ from pod to pod.
func keyOf(pod *corev1.Pod) string {
	var key strings.Builder
	fmt.Fprintf(&key, "%q %q", pod.Namespace, pod.Spec.ServiceAccountName)
	for _, metadata := range []map[string]string{pod.Labels, pod.Annotations} {
		for _, name := range slices.Sorted(maps.Keys(metadata)) {
			switch value := metadata[name]; {
			case slices.Contains(identifying, name):
			case strings.ContainsAny(value, "0123456789"):
				fmt.Fprintf(&key, " %q", name)
			default:
				fmt.Fprintf(&key, " %q=%.100q", name, value)
			}
		}
		key.WriteString(";")
	}
	return key.String()
}
