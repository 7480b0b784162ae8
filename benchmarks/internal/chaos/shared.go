package chaos

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"syscall"

	"github.com/tiphys-io/tiphys/benchmarks/internal/rig"
	"github.com/tiphys-io/tiphys/internal/testing/dbserver"
)

// Shared is the size of the phase in which two instances share locks and an archive on PostgreSQL.
type Shared struct {
	// Workflows is zero to leave the phase out.
	Workflows int
	// Separate gives each instance a database of its own, so that the checks must fail.
	Separate bool
}

// MinSharedWorkflows is the fewest that give each instance a slot to hold in every fault.
func (f Faults) MinSharedWorkflows() int { return minShare * len(f.sharedEpisodes()) }

// instances are the instance IDs, and the controllers' names in the database.
var instances = []string{"east", "west"}

// sharedRun is a world with two instances, each of one replica.
type sharedRun struct {
	*world
	server   *dbserver.Server
	tally    *tally
	replicas map[string]*replica
	// databases has one, unless each instance has its own.
	databases []*rig.Database
}

// sharedEpisode is a fault that comes while an instance holds a slot.
type sharedEpisode struct {
	name, instance string
	run            func(s *sharedRun, ctx context.Context, instance string) error
}

// sharedEpisodes returns the rounds, from one to the next of which the instances change parts.
func (f Faults) sharedEpisodes() (all []sharedEpisode) {
	for i := range f.Rounds {
		one, other := instances[i%2], instances[(i+1)%2]
		all = append(all,
			sharedEpisode{"kill " + one, one, (*sharedRun).kill},
			sharedEpisode{"crash the database", one, func(s *sharedRun, ctx context.Context, _ string) error { return s.crash(ctx) }},
			sharedEpisode{"crash the database, and kill " + other + " while it is down", other,
				func(s *sharedRun, ctx context.Context, instance string) error { return s.crash(ctx, instance) }})
	}
	return all
}

func (w *world) share(ctx context.Context, server *dbserver.Server) (err error) {
	s := &sharedRun{world: w, server: server, tally: newTally(sharedOccurrences), replicas: map[string]*replica{}}
	w.newPlan, w.leavesPods = newSharedPlan, true
	alive, stop := context.WithCancel(ctx)
	var supervisors sync.WaitGroup
	defer func() {
		stop()
		supervisors.Wait()
		for _, r := range s.replicas {
			err = errors.Join(err, w.save(r.name+".log", []byte(r.log.String())))
		}
		for _, db := range s.databases {
			err = errors.Join(err, db.Close())
		}
	}()
	for _, instance := range instances {
		r, err := s.install(ctx, instance)
		if err != nil {
			return err
		}
		s.replicas[instance] = r
		supervisors.Go(func() {
			if err := r.supervise(alive); err != nil {
				w.fail(err)
			}
		})
	}
	faultsErr := s.setLimit(ctx)
	if faultsErr == nil {
		faultsErr = s.runEpisodes(ctx)
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	w.printf("\nTwo instances on PostgreSQL:")
	// The database is read first, since the judge deletes every workflow, and that would free the slots that were forgotten.
	ended := s.checkEnd(ctx)
	found, judgeErr := w.judge(ctx)
	tableErr := w.printFindings(ended, databaseInvariants)
	for what, count := range found.shared {
		s.tally.add(what, count)
	}
	table, tallyErr := s.tally.table()
	w.printf("\n%s", table)
	return errors.Join(faultsErr, judgeErr, tableErr, tallyErr)
}

// install gives an instance its config map. It takes no lease, so its next process starts at once.
func (s *sharedRun) install(ctx context.Context, instance string) (*replica, error) {
	if len(s.databases) == 0 || s.spec.Shared.Separate {
		db, err := s.client.CreateDatabase(ctx, s.server)
		if err != nil {
			return nil, err
		}
		s.databases = append(s.databases, db)
	}
	db := s.databases[len(s.databases)-1]
	command := s.controllerCommand(s.spec.Kubeconfig, "--configmap", instance, "--health-address=", "--metrics-address=")
	command.Env = []string{"LEADER_ELECTION_DISABLE=true"}
	return &replica{name: instance, command: command, tally: s.tally}, s.client.CreateConfigMap(ctx, instance, map[string]string{
		"instanceID":      instance,
		"persistence":     db.Persistence(),
		"synchronization": db.Connection() + "controllerName: " + instance + "\n",
	})
}

// setLimit waits for the controllers to make the table of limits.
func (s *sharedRun) setLimit(ctx context.Context) error {
	for _, db := range s.databases {
		var refusal error
		if err := s.await(ctx, "the table of limits", func() bool {
			_, refusal = db.ExecContext(ctx, "insert into sync_limit (name, sizelimit) values ($1, $2)",
				s.client.Namespace+"/"+sharedSemaphore, strconv.Itoa(semaphoreSlots))
			return refusal == nil
		}); err != nil {
			return errors.Join(err, refusal)
		}
	}
	return nil
}

func (s *sharedRun) runEpisodes(ctx context.Context) error {
	random := rand.New(rand.NewPCG(s.spec.Seed, 1))
	episodes := s.spec.Faults.sharedEpisodes()
	random.Shuffle(len(episodes), func(i, j int) { episodes[i], episodes[j] = episodes[j], episodes[i] })
	for i, e := range episodes {
		before := s.submitted()
		share := s.spec.Shared.Workflows*(i+1)/len(episodes) - before
		err := s.submit(ctx, share)
		// The fault comes once some of the work is done, with the rest holding slots or waiting for them.
		submitted, left := s.submitted(), share-random.IntN(share/minShare)
		if err == nil {
			err = s.await(ctx, e.instance+" to hold a slot", func() bool {
				c := s.snapshot()
				return c.idle(submitted) || c.seen == submitted && c.unfinished <= left && s.holdsSlot(e.instance)
			})
		}
		if err == nil {
			s.logf("two instances, %d/%d, with %d workflows under way: %s", i+1, len(episodes), s.snapshot().unfinished, e.name)
			err = e.run(s, ctx, e.instance)
		}
		if err == nil {
			err = s.await(ctx, "the instances to catch up", func() bool { return s.snapshot().unfinished <= share/4 })
		}
		if err != nil {
			return fmt.Errorf("two instances, episode %d, %s: %w", i+1, e.name, err)
		}
	}
	return nil
}

func (s *sharedRun) holdsSlot(instance string) bool {
	holders := s.selectWorkflows(func(wf *workflowState) bool { return wf.active() && len(wf.holdings) > 0 })
	return slices.ContainsFunc(holders, func(name string) bool { return s.planOf(name).instance == instance })
}

// sharesSemaphoreWith reports whether a pod of another instance runs under the semaphore.
func (w *world) sharesSemaphoreWith(instance string) bool {
	return slices.ContainsFunc(w.unfinishedPods(), func(pod *podState) bool {
		p := w.planOf(pod.workflow)
		return p.kind == kindSemaphore && p.instance != instance
	})
}

// kill returns when the instance's next process has started.
func (s *sharedRun) kill(ctx context.Context, instance string) error {
	r := s.replicas[instance]
	process, held := r.process.Load(), s.holdsSlot(instance)
	process.End(syscall.SIGKILL)
	if err := s.await(ctx, instance+" to start again", func() bool { return r.process.Load() != process }); err != nil {
		return err
	}
	if held && !process.State().Exited() {
		s.tally.add(holdersKilled, 1)
	}
	return nil
}

// crash keeps the database down for long enough that the holders' pods end, and kills some instances meanwhile.
func (s *sharedRun) crash(ctx context.Context, victims ...string) error {
	finished := func() int { c := s.snapshot(); return c.seen - c.unfinished }
	s.server.Kill()
	s.tally.add(databaseCrashes, 1)
	before := finished()
	for _, instance := range victims {
		if err := s.kill(ctx, instance); err != nil {
			return err
		}
	}
	if err := rig.Sleep(ctx, 6*s.spec.PodTime); err != nil {
		return err
	}
	s.tally.add(endedInOutage, finished()-before)
	return s.server.Restart(ctx)
}
