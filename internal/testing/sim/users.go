package sim

import (
	"encoding/json"
	"errors"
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

// intent is an act that is made once its move has come and there is something to make it on.
type intent struct {
	act  event
	from int
}

func (u *users) plan(random *rand.Rand, moves int) {
	for range random.IntN(4) {
		from := random.IntN(min(moves, 150))
		for _, act := range oneOf(random, [][]event{
			{userDeletes}, {userForeground}, {userDeletes, userRecreates}, {userForeground, userRecreates}, {userDeletes, userForces}, {userForeground, userForces},
			{userSuspends}, {userSuspends, userResumes}, {userStops}, {userTerminates},
			{userRetries}, {userRetries, userRetries}, {userStops, userRetries}, {userTerminates, userRetries},
			{userDeletesPod}, {userDeletesPod, userRetries}, {userReapsPod, userReapsPod},
		}...) {
			u.intents = append(u.intents, intent{act, from})
			from += oneOf(random, 0, 3, 20)
		}
	}
}

func (s *simulation) offerSubmissions() {
	if s.users.submitted < len(s.scenario.plans) {
		s.offer(s.weather.submissions, func() {
			s.submit(s.scenario.plans[s.users.submitted])
			s.users.submitted++
		})
	}
}

func (s *simulation) submit(p *plan) {
	s.logf("user: submit: %s", p.object.Name)
	s.must(s.api.Create(p.object.Copy()))
}

// actAsUser makes the first act that is due and possible, if any. When all is idle, every act is due.
func (s *simulation) actAsUser(idle bool) bool {
	for i, intent := range s.users.intents {
		if !idle && (s.step < intent.from || oneIn(s.random, 2)) {
			continue
		}
		if intent.act == userDeletesPod || intent.act == userReapsPod {
			if !s.deletePod(intent.act) {
				continue
			}
		} else if !s.actOnWorkflow(intent.act) {
			continue
		}
		s.users.intents = slices.Delete(s.users.intents, i, i+1)
		return true
	}
	return false
}

func (s *simulation) deletePod(act event) bool {
	pods := slices.DeleteFunc(s.api.All(), func(obj *kube.Object) bool {
		return !held(obj) || obj.DeletionTimestamp != nil || obj.Ended() != (act == userReapsPod)
	})
	if len(pods) == 0 {
		return false
	}
	pod := oneOf(s.random, pods...)
	s.note(act, pod.Name)
	if record := s.checker.pods[pod.UID]; act == userDeletesPod || record.work.exitCode != 0 { // it may read as ended by its deletion
		record.life.disturbed = true
	}
	s.must(s.api.Delete(pod.Key(), metav1.DeleteOptions{}))
	return true
}

// offerInspection deletes a pod that is kept because it did not shut down cleanly, as its workflow asks a person to.
func (s *simulation) offerInspection(pod *kube.Object) {
	record := s.checker.pods[pod.UID]
	node := record.node()
	if node == nil || !strings.HasPrefix(node.Message, "shutdown failed") || held(pod) || pod.DeletionTimestamp != nil ||
		record.life.status.FindCondition(workflow.ConditionDrainFailed) == nil {
		return
	}
	s.offer(s.weather.collector, func() {
		s.logf("user: inspects and deletes %s", pod.Name)
		s.must(s.api.Delete(pod.Key(), metav1.DeleteOptions{}))
	})
}

func (s *simulation) actOnWorkflow(act event) bool {
	lives := slices.DeleteFunc(s.checker.latestLives(), func(l *life) bool { return !l.allows(act) })
	if len(lives) == 0 {
		return false
	}
	l := oneOf(s.random, lives...)
	s.note(act, l.object.Name)
	l.disturbed = l.disturbed || act != userSuspends && act != userResumes
	switch act {
	case userDeletes:
		s.must(s.api.Delete(l.object.Key(), metav1.DeleteOptions{}))
	case userForeground:
		s.must(s.api.Delete(l.object.Key(), metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationForeground)}))
	case userForces:
		s.edit(l, func(wf *workflow.Workflow) {
			metav1.SetMetaDataAnnotation(&wf.ObjectMeta, workflow.AnnotationForceDelete, string(wf.UID))
		})
	case userRecreates:
		s.submit(l.plan)
	case userSuspends, userResumes:
		s.suspend(l, act == userSuspends)
	case userStops:
		s.edit(l, func(wf *workflow.Workflow) { wf.Spec.Shutdown = workflow.ShutdownStop })
	case userTerminates:
		s.edit(l, func(wf *workflow.Workflow) { wf.Spec.Shutdown = workflow.ShutdownTerminate })
	case userRetries:
		s.retry(l)
	}
	return true
}

func (l *life) allows(act event) bool {
	switch deleting := l.object.DeletionTimestamp != nil; {
	case act == userRecreates || l.gone:
		return act == userRecreates && l.gone
	case act == userForces:
		return deleting && workflow.HasFinalizer(&l.object.ObjectMeta)
	case act == userDeletes || act == userForeground:
		return !deleting
	case act == userResumes:
		return l.suspended
	case act == userRetries:
		return !deleting && l.status.Phase.Unsuccessful()
	}
	return !l.status.Phase.Finished()
}

func (s *simulation) suspend(l *life, on bool) {
	l.suspended = on
	s.edit(l, func(wf *workflow.Workflow) { wf.Spec.Suspend = &on })
}

func (s *simulation) resumeAll() {
	for _, l := range s.checker.latestLives() {
		if l.allows(userResumes) {
			s.note(userResumes, l.object.Name)
			s.suspend(l, false)
		}
	}
}

// retry deletes the pods that are to run again, as `argo retry` does, or leaves them as if it had not found them.
func (s *simulation) retry(l *life) {
	s.edit(l, func(wf *workflow.Workflow) {
		next, pods, err := clientedit.Retry(wf, clientedit.RetryOptions{}, time.Now())
		if err != nil {
			s.checker.fail(sound, "a client cannot retry %s: %v", wf.Name, err)
			return
		}
		*wf = *next
		l.retries++
		for _, name := range pods {
			if key := (kube.Key{Resource: kube.Pods, Namespace: namespace, Name: name}); s.api.Get(key) != nil && !oneIn(s.random, 4) {
				s.must(s.api.Delete(key, metav1.DeleteOptions{}))
			}
		}
	})
}

func (s *simulation) edit(l *life, change func(*workflow.Workflow)) {
	next := l.object.Copy()
	wf := &workflow.Workflow{ObjectMeta: next.ObjectMeta, Status: *l.status.DeepCopy()}
	if err := json.Unmarshal(next.Spec, &wf.Spec); err != nil {
		s.must(nil, err)
	}
	change(wf)
	var errs [2]error
	next.ObjectMeta = wf.ObjectMeta
	next.Spec, errs[0] = json.Marshal(&wf.Spec)
	next.Status, errs[1] = json.Marshal(&wf.Status)
	s.must(nil, errors.Join(errs[:]...))
	s.must(s.api.Update(next))
}
