package chaos

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/benchmarks/internal/rig"
)

// minShare is the fewest workflows to an episode that are sure to make each call that it may wait for.
const minShare = 8

// Faults is how much goes wrong.
type Faults struct {
	// The Workflows are shared out among the Kills, and as many Rounds of each other episode. With none, that phase is left out.
	Workflows, Kills, Rounds int
	Lease                    time.Duration
}

// MinWorkflows is the fewest that keep the controllers busy through every fault.
func (f Faults) MinWorkflows() int { return minShare * len(f.episodes()) }

func (f Faults) episodes() []episode {
	var all []episode
	for i := range f.Kills {
		all = append(all, kill(fatalCalls[i%len(fatalCalls)]))
	}
	for range f.Rounds {
		all = append(all, round...)
	}
	return all
}

// faultRun is a world with two replicas, and faults between them and the API server.
type faultRun struct {
	*world
	tally    *tally
	replicas []*replica
	// pending is how many of the episode's workflows are still to be submitted.
	pending int
}

func (w *world) injectFaults(ctx context.Context) (err error) {
	dir, err := os.MkdirTemp("", "tiphys-chaos-")
	if err != nil {
		return err
	}
	s := &faultRun{world: w, tally: newTally(occurrences)}
	alive, stop := context.WithCancel(ctx)
	var supervisors sync.WaitGroup
	defer func() {
		stop()
		supervisors.Wait()
		for _, r := range s.replicas {
			r.close()
			err = errors.Join(err, w.save(r.name+".log", []byte(r.log.String())))
		}
		err = errors.Join(err, os.RemoveAll(dir))
	}()
	for _, name := range []string{"replica-1", "replica-2"} {
		proxy, err := newProxy(w.client.Config, s.tally)
		if err != nil {
			return err
		}
		kubeconfig := filepath.Join(dir, name)
		r := &replica{proxy: proxy, tally: s.tally, name: name, command: w.controllerCommand(kubeconfig,
			"--lease-duration", w.spec.Faults.Lease.String(), "--health-address=", "--metrics-address=",
			"--max-workflow-size", strconv.Itoa(maxWorkflowSize))}
		s.replicas = append(s.replicas, r)
		if err := proxy.writeKubeconfig(kubeconfig); err != nil {
			return err
		}
		supervisors.Go(func() {
			if err := r.supervise(alive); err != nil {
				w.fail(err)
			}
		})
	}
	// After an episode that went wrong, the checks still say where things stand.
	faultsErr := s.runEpisodes(ctx)
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	_, judgeErr := w.judge(ctx)
	return errors.Join(faultsErr, judgeErr, s.reportFaults(ctx))
}

func (s *faultRun) runEpisodes(ctx context.Context) error {
	random := rand.New(rand.NewPCG(s.spec.Seed, 0))
	episodes := s.spec.Faults.episodes()
	random.Shuffle(len(episodes), func(i, j int) { episodes[i], episodes[j] = episodes[j], episodes[i] })
	for i, e := range episodes {
		// Half of its workflows are in mid-course when the fault comes, and the others start with it.
		share := s.spec.Faults.Workflows*(i+1)/len(episodes) - s.submitted()
		s.pending = share / 2
		if err := s.submit(ctx, share-s.pending); err != nil {
			return err
		}
		if err := s.awaitWork(ctx); err != nil {
			return err
		}
		if err := rig.Sleep(ctx, time.Duration(random.Int64N(int64(3*s.spec.PodTime)))); err != nil {
			return err
		}
		s.logf("%d/%d, with %d workflows under way: %s", i+1, len(episodes), s.snapshot().unfinished, e.name)
		episodeCtx, end := context.WithCancel(ctx)
		err := e.run(s, episodeCtx)
		end()
		if err == nil {
			err = s.await(ctx, "the controllers to catch up", func() bool { return s.snapshot().unfinished <= share })
		}
		if err != nil {
			return fmt.Errorf("episode %d, %s: %w", i+1, e.name, err)
		}
	}
	return nil
}

// submitPending submits the rest of the episode's workflows.
func (s *faultRun) submitPending(ctx context.Context) error { return s.submit(ctx, s.pending) }

// awaitWork waits until one of the replicas writes, unless nothing is left to do.
func (s *faultRun) awaitWork(ctx context.Context) error {
	writes := func() (sum int64) {
		for _, r := range s.replicas {
			sum += r.writes.Load()
		}
		return sum
	}
	before, submitted := writes(), s.submitted()
	return s.await(ctx, "a leader to do some work", func() bool { return writes() > before || s.snapshot().idle(submitted) })
}

func (s *faultRun) reportFaults(ctx context.Context) error {
	lease, err := s.client.Lease(ctx)
	if err != nil {
		return err
	}
	s.tally.add(failovers, int(ptr.Deref(lease.Spec.LeaseTransitions, 0)))
	s.tally.add(podsDeletedEarly, s.snapshot().deletedEarly)
	s.tally.add(versionsOffloaded, s.snapshot().offloaded)
	table, err := s.tally.table()
	s.printf("\n%s", table)
	return err
}
