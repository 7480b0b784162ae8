package sim

import (
	"encoding/json"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/internal/testing/sim/kube"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/clientedit"
)

// users are the people and programs that submit workflows and interfere with them.
type users struct {
	submitted int
	intents   []intent
}

// intent is an action that a user takes from a given move on, once there is an object that allows it.
type intent struct {
	act  event
	from int
}

func (u *users) plan(random *rand.Rand, moves int) {
	for range random.IntN(4) {
		from := random.IntN(min(moves, 150))
		for _, act := range oneOf(random, [][]event{
			{userDeletes}, {userForeground}, {userDeletes, userRecreates}, {userForeground, userRecreates},
			{userDeletes, userForces}, {userForeground, userForces},
			{userSuspends}, {userSuspends, userResumes}, {userStops}, {userTerminates},
			{userRetries}, {userRetries, userRetries}, {userStops, userRetries}, {userTerminates, userRetries},
			{userDeletesPod}, {userDeletesPod, userRetries}, {userDeletesEndedPod, userDeletesEndedPod},
		}...) {
			u.intents = append(u.intents, intent{act, from})
			from += oneOf(random, 0, 3, 20)
		}
	}
}

func (s *simulation) offerSubmissions() {
	if s.users.submitted == len(s.scenario.plans) || s.scenario.awaitsController && !s.process.working() {
		return
	}
	next := s.scenario.plans[s.users.submitted]
	if next.follows {
		if last := s.checker.history[len(s.checker.history)-1]; last.status.Phase == "" && !last.over() {
			return
		}
	}
	s.offer(s.mix.submissions, func() {
		s.submit(next)
		s.users.submitted++
	})
}

func (s *simulation) submit(p *plan) {
	s.logf("user: submit: %s", p.object.Name)
	s.must(s.api.Create(p.object.Copy()))
}

// actAsUser takes the first action that is due and possible, if any. When all is idle, every action is due.
func (s *simulation) actAsUser(idle bool) bool {
	for i, intent := range s.users.intents {
		if !idle && (s.step < intent.from || oneIn(s.random, 2)) {
			continue
		}
		try := s.actOnWorkflow
		if intent.act == userDeletesPod || intent.act == userDeletesEndedPod {
			try = s.deletePod
		}
		if try(intent.act) {
			s.users.intents = slices.Delete(s.users.intents, i, i+1)
			return true
		}
	}
	return false
}

func (s *simulation) deletePod(act event) bool {
	pods := slices.DeleteFunc(s.api.All(), func(obj *kube.Object) bool {
		return !hasFinalizer(obj) || obj.DeletionTimestamp != nil || obj.Ended() != (act == userDeletesEndedPod)
	})
	if len(pods) == 0 {
		return false
	}
	pod := oneOf(s.random, pods...)
	s.note(act, pod.Name)
	// A pod that failed may read as ended by its deletion.
	if record := s.checker.pods[pod.UID]; act == userDeletesPod || record.work.exitCode != 0 {
		record.owner.disturbed = true
	}
	s.must(s.api.Delete(pod.Key(), metav1.DeleteOptions{}))
	return true
}

// offerInspection deletes a pod that is kept because it did not shut down cleanly, as its workflow asks a person to.
func (s *simulation) offerInspection(pod *kube.Object) {
	record := s.checker.pods[pod.UID]
	node := record.node()
	if node == nil || !strings.HasPrefix(node.Message, "shutdown failed") || hasFinalizer(pod) || pod.DeletionTimestamp != nil ||
		record.owner.status.FindCondition(workflow.ConditionDrainFailed) == nil {
		return
	}
	s.offerAct(s.mix.collector, "user: inspects and deletes", pod, func() {
		s.must(s.api.Delete(pod.Key(), metav1.DeleteOptions{}))
	})
}

func (s *simulation) actOnWorkflow(act event) bool {
	workflows := slices.DeleteFunc(s.checker.latestWorkflows(), func(w *workflowRecord) bool { return !w.allows(act) })
	if len(workflows) == 0 {
		return false
	}
	w := oneOf(s.random, workflows...)
	s.note(act, w.object.Name)
	w.disturbed = w.disturbed || act != userSuspends && act != userResumes
	switch act {
	case userDeletes:
		s.must(s.api.Delete(w.object.Key(), metav1.DeleteOptions{}))
	case userForeground:
		s.must(s.api.Delete(w.object.Key(), metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationForeground)}))
	case userForces:
		s.edit(w, func(wf *workflow.Workflow) {
			metav1.SetMetaDataAnnotation(&wf.ObjectMeta, workflow.AnnotationForceDelete, string(wf.UID))
		})
	case userRecreates:
		s.submit(w.plan)
	case userSuspends, userResumes:
		s.suspend(w, act == userSuspends)
	case userStops:
		s.edit(w, func(wf *workflow.Workflow) { wf.Spec.Shutdown = workflow.ShutdownStop })
	case userTerminates:
		s.edit(w, func(wf *workflow.Workflow) { wf.Spec.Shutdown = workflow.ShutdownTerminate })
	case userRetries:
		s.retry(w)
	}
	return true
}

func (w *workflowRecord) allows(act event) bool {
	switch deleting := w.object.DeletionTimestamp != nil; {
	case act == userRecreates || w.gone:
		return act == userRecreates && w.gone
	case act == userForces:
		return deleting && workflow.HasFinalizer(&w.object.ObjectMeta)
	case act == userDeletes || act == userForeground:
		return !deleting
	case act == userResumes:
		return w.suspended
	case act == userRetries:
		return !deleting && w.status.Phase.Unsuccessful()
	}
	return !w.status.Phase.Finished()
}

func (s *simulation) suspend(w *workflowRecord, on bool) {
	w.suspended = on
	s.edit(w, func(wf *workflow.Workflow) { wf.Spec.Suspend = &on })
}

func (s *simulation) resumeAll() {
	for _, w := range s.checker.latestWorkflows() {
		if w.allows(userResumes) {
			s.note(userResumes, w.object.Name)
			s.suspend(w, false)
		}
	}
}

// retry deletes the pods that are to run again, as `argo retry` does, or leaves them as if it had not found them.
func (s *simulation) retry(w *workflowRecord) {
	s.edit(w, func(wf *workflow.Workflow) {
		next, pods, err := clientedit.Retry(wf, clientedit.RetryOptions{}, time.Now())
		if err != nil {
			s.checker.fail(sound, "a client cannot retry %s: %v", wf.Name, err)
			return
		}
		*wf = *next
		w.retries++
		for _, name := range pods {
			key := kube.Key{Resource: kube.Pods, Namespace: namespace, Name: name}
			if s.api.Get(key) != nil && !oneIn(s.random, 4) {
				s.must(s.api.Delete(key, metav1.DeleteOptions{}))
			}
		}
	})
}

func (s *simulation) edit(w *workflowRecord, change func(*workflow.Workflow)) {
	next := w.object.Copy()
	wf := &workflow.Workflow{ObjectMeta: next.ObjectMeta, Status: *w.status.DeepCopy()}
	s.must(nil, json.Unmarshal(next.Spec, &wf.Spec))
	change(wf)
	s.must(nil, w.offloadEdit(&wf.Status))
	next.ObjectMeta = wf.ObjectMeta
	next.Spec, next.Status = []byte(asJSON(&wf.Spec)), []byte(asJSON(&wf.Status))
	s.must(s.api.Update(next))
}
