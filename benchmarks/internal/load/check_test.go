package load

import (
	"errors"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tiphys-io/tiphys/workflow"
)

// story plays the events of one two-step workflow to a tracker.
type story struct {
	*tracker
	job  *job
	live []metav1.PartialObjectMetadata
}

func (s *story) create(step int, uid types.UID) *corev1.Pod {
	pod := workload{}.pod(s.job, step, nil)
	pod.UID = uid
	s.observePod(pod, false)
	return pod
}

func (s *story) runStep(step int, uid types.UID) {
	pod := s.create(step, uid)
	pod.Status.Phase = corev1.PodSucceeded
	s.observePod(pod, false)
	pod.Finalizers = nil
	s.observePod(pod, false)
	s.live = append(s.live, metav1.PartialObjectMetadata{ObjectMeta: pod.ObjectMeta})
}

func (s *story) succeed() {
	s.runStep(0, "a")
	s.runStep(1, "b")
	s.observePhase(s.job.name, workflow.Succeeded)
}

// outlast releases the first pod while its courier runs, and then gives the pod its last phase.
func (s *story) outlast(last corev1.PodPhase) {
	pod := s.create(0, "a")
	pod.Finalizers = nil
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{
		{State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{}}},
		{Name: workflow.CourierContainer, State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}},
	}
	for _, pod.Status.Phase = range []corev1.PodPhase{corev1.PodRunning, last} {
		s.observePod(pod, false)
	}
	s.runStep(1, "b")
	s.observePhase(s.job.name, workflow.Succeeded)
}

func TestChecksPassOnlyACorrectRun(t *testing.T) {
	for name, tc := range map[string]struct {
		play func(*story)
		want string
	}{
		"correct":                  {(*story).succeed, ""},
		"step doubled, same name":  {func(s *story) { s.runStep(0, "x"); s.succeed() }, "under a second UID"},
		"step doubled, other name": {func(s *story) { s.succeed(); s.runStep(2, "x") }, "one more than the 2 steps"},
		"step doubled, unwatched":  {func(s *story) { s.succeed(); s.live[0].UID = "x" }, "appeared after the last step"},
		"finalizer left": {func(s *story) {
			s.succeed()
			s.live[1].Finalizers = []string{workflow.PodFinalizer}
		}, "still has its finalizer"},
		"step skipped": {func(s *story) {
			s.runStep(0, "a")
			s.observePhase(s.job.name, workflow.Succeeded)
		}, "1 pods for 2 steps"},
		"success too early": {func(s *story) {
			s.runStep(0, "a")
			s.create(1, "b")
			s.observePhase(s.job.name, workflow.Succeeded)
		}, "1 of 2 pods finished"},
		"release too early":            {func(s *story) { s.observePod(s.create(0, "a"), true) }, "released before it finished"},
		"courier outlasts the release": {func(s *story) { s.outlast(corev1.PodSucceeded) }, ""},
		"courier fails its pod":        {func(s *story) { s.outlast(corev1.PodFailed) }, "failed"},
		"courier never ends":           {func(s *story) { s.outlast(corev1.PodRunning) }, "its pod did not"},
		"no finalizer": {func(s *story) {
			pod := workload{}.pod(s.job, 0, nil)
			pod.Finalizers = nil
			s.observePod(pod, false)
		}, "without the finalizer"},
		"semaphore respected":    {func(s *story) { s.job.slots = 1; s.succeed() }, ""},
		"semaphore exceeded":     {func(s *story) { s.job.slots = 1; s.create(0, "a"); s.create(1, "b") }, "semaphore was exceeded"},
		"exit handler skipped":   {func(s *story) { s.job.exitHandler = true; s.succeed() }, "2 pods for 3 steps"},
		"oversized, refused":     {func(s *story) { s.job.oversized = true; s.observePhase(s.job.name, workflow.Error) }, ""},
		"oversized, not refused": {func(s *story) { s.job.oversized = true; s.succeed() }, "was not refused"},
		"workflow failed":        {func(s *story) { s.observePhase(s.job.name, workflow.Failed) }, "ended in Failed"},
		"workflow hangs":         {func(s *story) { s.runStep(0, "a"); s.runStep(1, "b") }, "not Succeeded"},
	} {
		t.Run(name, func(t *testing.T) {
			var failure error
			s := &story{tracker: newTracker(func(err error) { failure = errors.Join(failure, err) })}
			s.job = s.expect("test", 1, shape{steps: 2}).jobs[0]
			tc.play(s)
			err := errors.Join(failure, s.verify(s.live, true))
			if (err == nil) != (tc.want == "") || err != nil && !strings.Contains(err.Error(), tc.want) {
				t.Errorf("verdict = %v, want %q", err, tc.want)
			}
		})
	}
}

func TestEveryOutputIsComparedWithWhatItsPodReported(t *testing.T) {
	for name, tc := range map[string]struct {
		damage func(workflow.Nodes)
		want   string
	}{
		"intact":          {func(workflow.Nodes) {}, ""},
		"node missing":    {func(n workflow.Nodes) { delete(n, "a") }, "1 of its 2 steps"},
		"output missing":  {func(n workflow.Nodes) { n["a"].Outputs = nil }, "lost its output"},
		"outputs swapped": {func(n workflow.Nodes) { n["a"].Outputs = n["b"].Outputs }, "another output"},
		"success lost":    {func(n workflow.Nodes) { n["a"].Phase = workflow.Error }, "though its pod succeeded"},
	} {
		nodes := workflow.Nodes{}
		for _, node := range []string{"a", "b"} {
			output := workflow.Parameter{Name: outputName, Value: new(workflow.Text(outputOf(node, smallOutput)))}
			nodes[node] = &workflow.Node{
				Name: node, Type: workflow.NodePod, TemplateName: stepName, Phase: workflow.Succeeded,
				Outputs: &workflow.Outputs{Parameters: []workflow.Parameter{output}},
			}
		}
		tc.damage(nodes)
		err := (&job{shape: shape{steps: 2, outputSize: smallOutput}}).verifyOutputs(nodes)
		if (err == nil) != (tc.want == "") || err != nil && !strings.Contains(err.Error(), tc.want) {
			t.Errorf("%s: verdict = %v, want %q", name, err, tc.want)
		}
	}
}
