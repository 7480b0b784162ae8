package load

import (
	"context"
	"fmt"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/benchmarks/internal/rig"
	"github.com/tiphys-io/tiphys/workflow"
)

// driver is how a scenario starts and deletes workflows.
type driver interface {
	submit(ctx context.Context, j *job) error
	remove(ctx context.Context, j *job) error
}

// user submits workflows and leaves the rest to a controller.
type user struct {
	workload
	client *rig.Client
}

func (u user) submit(ctx context.Context, j *job) error {
	_, err := u.create(ctx, j)
	return err
}

func (u user) create(ctx context.Context, j *job) (*metav1.ObjectMeta, error) {
	return u.client.Write(ctx, http.MethodPost, u.client.Path("workflows"), u.workflow(j))
}

func (u user) remove(ctx context.Context, j *job) error {
	return u.client.Workflows().Delete(ctx, j.name, metav1.DeleteOptions{})
}

// standIn makes the writes of a perfect controller, with no controller. As the
// floor it writes pods only. As the ledger it also keeps the Workflow, with the
// fewest and smallest updates there can be.
type standIn struct {
	user   user
	ledger bool
	// client is not the user's, so these writes are counted as a controller's would be.
	client            *rig.Client
	tracker           *tracker
	advance, releases *pool
	semaphore         memorySemaphore
}

func (s *standIn) submit(ctx context.Context, j *job) error {
	if s.ledger {
		stored, err := s.user.create(ctx, j)
		if err != nil {
			return err
		}
		j.stored = stored
		j.owners = []metav1.OwnerReference{*metav1.NewControllerRef(stored, workflow.GroupVersion.WithKind(workflow.Kind))}
	}
	if j.slots > 0 && !s.semaphore.enter(j) {
		return nil
	}
	return s.start(ctx, j)
}

func (s *standIn) start(ctx context.Context, j *job) error {
	if err := s.record(ctx, j, 0); err != nil {
		return err
	}
	if j.chain || j.steps == 1 {
		return s.createPod(ctx, j, 0)
	}
	return rig.Each(ctx, j.steps, func(ctx context.Context, i int) error { return s.createPod(ctx, j, i) })
}

func (s *standIn) remove(ctx context.Context, j *job) error {
	if s.ledger {
		if err := s.user.remove(ctx, j); err != nil {
			return err
		}
	}
	s.release(j, j.runningPod)
	return nil
}

// finished records a pod's outcome, releases the pod and starts the next step.
func (s *standIn) finished(j *job, pod *corev1.Pod, nth int) {
	if !j.chain && nth < j.steps {
		s.release(j, &pod.ObjectMeta)
		return
	}
	s.advance.add(j, func(ctx context.Context) error {
		if err := s.record(ctx, j, nth); err != nil {
			return err
		}
		s.release(j, &pod.ObjectMeta)
		if nth < j.steps {
			return s.createPod(ctx, j, nth)
		}
		if j.slots > 0 {
			if next := s.semaphore.leave(); next != nil {
				return s.start(ctx, next)
			}
		}
		return nil
	})
}

// record notes that done steps have finished: in the Workflow, or for the floor in the tracker alone.
func (s *standIn) record(ctx context.Context, j *job, done int) error {
	phase := workflow.Running
	if done == j.steps {
		phase = workflow.Succeeded
	}
	if !s.ledger {
		s.tracker.observePhase(j.name, phase)
		return nil
	}
	wf := s.user.workflow(j)
	wf.ResourceVersion = j.stored.ResourceVersion
	wf.Labels = map[string]string{workflow.LabelPhase: string(phase), workflow.LabelCompleted: fmt.Sprint(done == j.steps)}
	wf.Status = workflow.Status{Phase: phase, StartedAt: j.stored.CreationTimestamp}
	wf.Status.Progress = fmt.Sprintf("%d/%d", done, j.steps)
	var err error
	j.stored, err = s.client.Write(ctx, http.MethodPut, s.client.Path("workflows/"+j.name), wf)
	return err
}

func (s *standIn) createPod(ctx context.Context, j *job, n int) error {
	pod, err := s.client.Pods.Create(ctx, s.user.pod(j, n, j.owners), metav1.CreateOptions{})
	if err != nil {
		return fmt.Errorf("create a pod for %s: %w", j.name, err)
	}
	if j.keepRunning {
		j.runningPod = &metav1.ObjectMeta{Name: pod.Name, UID: pod.UID}
	}
	return nil
}

func (s *standIn) release(j *job, pod *metav1.ObjectMeta) {
	name, uid := pod.Name, pod.UID
	s.releases.add(j, func(ctx context.Context) error { return s.client.Release(ctx, name, uid) })
}
