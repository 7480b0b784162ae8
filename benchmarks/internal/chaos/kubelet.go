package chaos

import (
	"context"
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tiphys-io/tiphys/benchmarks/internal/rig"
	"github.com/tiphys-io/tiphys/workflow"
)

// deleteOneIn is how many pods there are to each that is deleted as it finishes.
const deleteOneIn = 3

// kubelet stands in for every node. It runs each pod for a while, and ends it as its step's name says.
type kubelet struct {
	client  *rig.Client
	seed    uint64
	podTime time.Duration
	// deletesEarly makes it delete some pods the moment they finish.
	deletesEarly bool
	// onRunning is called once a pod runs, and may block.
	onRunning func(ctx context.Context, pod *corev1.Pod) error
	fail      func(error)
	// kill ends each pod that exists. Only the watch touches the map.
	kill map[types.UID]context.CancelFunc
}

// podChanged takes each version of each pod.
func (k *kubelet) podChanged(ctx context.Context, pod *corev1.Pod, gone bool) {
	if k.kill[pod.UID] == nil {
		var alive context.Context
		alive, k.kill[pod.UID] = context.WithCancel(ctx)
		go func() {
			if err := rig.IgnoreNotFound(k.run(ctx, alive, pod)); err != nil {
				k.fail(fmt.Errorf("simulated kubelet: pod %s: %w", pod.Name, err))
			}
		}()
	}
	if gone || pod.DeletionTimestamp != nil {
		k.kill[pod.UID]()
	}
	if gone {
		delete(k.kill, pod.UID)
	}
}

func (k *kubelet) run(ctx, alive context.Context, pod *corev1.Pod) error {
	hash := fnv.New64a()
	hash.Write([]byte(pod.Name))
	random := rand.New(rand.NewPCG(k.seed, hash.Sum64()))
	var running corev1.Pod
	if err := k.client.SetPhase(ctx, pod, corev1.PodRunning, &running); err != nil {
		return err
	}
	if err := k.onRunning(ctx, &running); err != nil {
		return err
	}
	phase := outcome(pod.Annotations[workflow.AnnotationNodeName])
	if phase == corev1.PodRunning {
		<-alive.Done()
	}
	if killed := rig.Sleep(alive, k.podTime/2+time.Duration(random.Int64N(int64(k.podTime)))) != nil; killed {
		phase = corev1.PodFailed
	}
	if err := k.client.SetPhase(ctx, &running, phase, nil); err != nil {
		return err
	}
	if k.deletesEarly && random.IntN(deleteOneIn) == 0 {
		return deletePod(ctx, k.client, pod.Name, pod.UID)
	}
	return nil
}

func deletePod(ctx context.Context, c *rig.Client, name string, uid types.UID) error {
	err := c.Pods.Delete(ctx, name, metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(uid))})
	if apierrors.IsConflict(err) { // another pod has taken the name
		return nil
	}
	return rig.IgnoreNotFound(err)
}
