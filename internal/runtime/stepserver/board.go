package stepserver

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tiphys-io/tiphys/internal/protocol/agentapi"
)

// board has the steps that the agent holds.
type board struct {
	runner *runner
	// emptied is raised whenever the last step has gone.
	emptied chan struct{}

	mu    sync.Mutex
	steps map[string]*heldStep
	// subscriber is the latest connection's, or nil.
	subscriber *subscriber
	// ending is set once no more steps may start.
	ending bool
}

type heldStep struct {
	cancel context.CancelFunc
	// sending is set once an HTTP step's request may be on its way. Until then the next pod can run the step as well.
	sending bool
	// answer is the latest, or nil.
	answer *agentapi.Answer
}

// subscriber is what one connection has yet to report.
type subscriber struct {
	news               sets.Set[string]
	hasNews, displaced chan struct{}
}

func newBoard(runner *runner) *board {
	return &board{runner: runner, emptied: make(chan struct{}, 1), steps: map[string]*heldStep{}}
}

func raise(signal chan struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}

// subscribe displaces the last connection, which may be that of a leader who has been replaced.
func (b *board) subscribe() (s *subscriber, held []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.subscriber != nil {
		close(b.subscriber.displaced)
	}
	held = slices.Collect(maps.Keys(b.steps))
	b.subscriber = &subscriber{news: sets.New(held...), hasNews: make(chan struct{}, 1), displaced: make(chan struct{})}
	raise(b.subscriber.hasNews)
	return b.subscriber, held
}

func (b *board) takeNews(s *subscriber) (reports []agentapi.Report) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for id := range s.news {
		if step := b.steps[id]; step != nil && step.answer != nil {
			reports = append(reports, agentapi.Report{Answer: step.answer})
		}
	}
	clear(s.news)
	return reports
}

func (b *board) obey(from *subscriber, order *agentapi.Order) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch start := order.Start; {
	case from != b.subscriber:
		return errors.New("a later connection has taken over")
	case start == nil:
		b.drop(order.Drop)
	case b.steps[start.ID] == nil && !b.ending:
		ctx, cancel := context.WithCancel(context.Background())
		step := &heldStep{cancel: cancel}
		b.steps[start.ID] = step
		go b.runner.run(ctx, start, func() bool { return b.beginSending(ctx, step) }, func(a agentapi.Answer) { b.post(start.ID, step, a) })
	}
	return nil
}

func (b *board) drop(id string) {
	if step := b.steps[id]; step != nil {
		step.cancel()
		delete(b.steps, id)
	}
	if len(b.steps) == 0 {
		raise(b.emptied)
	}
}

// beginSending reports false for a step that has been dropped.
func (b *board) beginSending(ctx context.Context, step *heldStep) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	step.sending = ctx.Err() == nil
	return step.sending
}

func (b *board) post(id string, step *heldStep, answer agentapi.Answer) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.steps[id] == step {
		answer.ID = id
		step.answer = &answer
		b.subscriber.news.Insert(id)
		raise(b.subscriber.hasNews)
	}
}

// end lets no more steps start, if there are none or it is forced to. Then it keeps only those that
// the next pod could not run instead: the requests that are on their way, and the answers that are final.
func (b *board) end(forced bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !forced && len(b.steps) > 0 {
		return
	}
	b.ending = true
	for id, step := range b.steps {
		if !step.sending && (step.answer == nil || !step.answer.Phase.Finished()) {
			b.drop(id)
		}
	}
}

func (b *board) hasEnded() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.ending && len(b.steps) == 0
}
