// Package stepserver is the main container of a workflow's agent pod. It runs the HTTP and plugin steps that
// the controller orders, each once, and holds their answers until they are stored. Package agentapi has the protocol.
package stepserver

import (
	"context"
	"io"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/tiphys-io/tiphys/internal/protocol/agentapi"
	"github.com/tiphys-io/tiphys/internal/protocol/artifactcreds"
)

const (
	// An agent with no plugins exits when it has held no step for idleTime, so that it takes up no quota while other
	// steps run. Until it has had a step it waits for longer than the controller takes to find it unreachable.
	idleTime      = 10 * time.Second
	firstIdleTime = time.Minute
)

// Server is the agent of one pod.
type Server struct {
	pod   types.UID
	board *board
}

// New returns a server that holds no step. The plugins' tokens are below dir. The log gets a line for each step's end.
func New(setup *agentapi.Setup, pod types.UID, dir string, secrets artifactcreds.Dir, log io.Writer) (*Server, error) {
	run, err := newRunner(setup, dir, secrets, log)
	return &Server{pod: pod, board: newBoard(run)}, err
}

// AwaitEnd returns once the server holds no step and will start none: after ctx has ended, or with no plugins
// after a while without work. The controller relies on that to give the steps that are left to the next pod.
func (s *Server) AwaitEnd(ctx context.Context) {
	idle := time.NewTimer(firstIdleTime)
	defer idle.Stop()
	for done := ctx.Done(); !s.board.hasEnded(); {
		select {
		case <-done:
			done = nil
			s.board.end(true)
		case <-idle.C:
			if len(s.board.runner.plugins) == 0 {
				s.board.end(false)
			}
		case <-s.board.emptied:
			idle.Reset(idleTime)
		}
	}
}

// Converse serves one connection, until its orders end or a later one takes its place.
func (s *Server) Converse(orders io.Reader, to io.Writer) {
	b := s.board
	out, held := b.subscribe()
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		defer cancel()
		// Whatever ends the orders, the controller connects again.
		_ = agentapi.ReadOrders(orders, func(order *agentapi.Order) error { return b.obey(out, order) })
	}()
	heartbeat := time.NewTicker(agentapi.Heartbeat)
	defer heartbeat.Stop()
	for reports := []agentapi.Report{{Hello: &agentapi.Hello{Pod: s.pod, Held: held}}}; agentapi.Write(to, reports) == nil; {
		select {
		case <-ctx.Done():
			return
		case <-out.displaced:
			return
		case <-heartbeat.C:
			reports = make([]agentapi.Report, 1)
		case <-out.hasNews:
			reports = b.takeNews(out)
		}
	}
}
