package agentlinks

import (
	"cmp"
	"context"
	"errors"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/tiphys-io/tiphys/internal/protocol/agentapi"
	"github.com/tiphys-io/tiphys/workflow"
)

const (
	// After a failure, connecting waits for a delay that grows by a quarter between these bounds.
	minBackoff = 50 * time.Millisecond
	maxBackoff = 5 * time.Second
	// maxSilence tells a connection that has died with no word from one that has nothing to say.
	maxSilence = 3 * agentapi.Heartbeat
	// linger is about how long a connection waits for the workflow's next step.
	linger = 30 * time.Second
)

var errSilent = errors.New("no answer")

// run connects, and does so again for as long as the link says.
func (l *link) run(ctx context.Context) {
	for backoff := minBackoff; ; backoff = min(backoff+backoff/4, maxBackoff) {
		start := time.Now()
		if err := l.connect(ctx); !l.disconnected(err) {
			return
		}
		if time.Since(start) > maxSilence {
			backoff = minBackoff
		}
		select {
		case <-ctx.Done():
			return
		case <-l.hasStarted:
			backoff = minBackoff
		case <-time.After(backoff):
		}
	}
}

// connect returns when the connection has ended, with nil if the link had no more use for it.
func (l *link) connect(ctx context.Context) error {
	ctx, cancel := context.WithCancelCause(ctx)
	stdin, orders := io.Pipe()
	var writer sync.WaitGroup
	writer.Go(func() { _ = orders.CloseWithError(l.write(ctx, orders)) })
	defer writer.Wait()
	defer func() { _ = stdin.Close() }()
	defer cancel(nil)

	silence := time.AfterFunc(maxSilence, func() { cancel(errSilent) })
	defer silence.Stop()
	read := func(stdout io.Reader) {
		if err := l.read(ctx, stdout, silence); !errors.Is(err, io.EOF) {
			cancel(err)
		}
	}
	result, err := l.client.Stream(ctx, l.pod.Namespace, l.pod.Name, workflow.MainContainer, agentapi.AttachCommand(), stdin, read)
	if err == nil && result.ExitCode != 0 {
		err = errors.New(cmp.Or(strings.TrimSpace(result.Stderr), "the agent has gone"))
	}
	return cmp.Or(context.Cause(ctx), err)
}

// write sends the link's orders. Its end ends the command's input, and so the command.
func (l *link) write(ctx context.Context, to io.Writer) error {
	ticker := time.NewTicker(linger)
	defer ticker.Stop()
	for lingered := false; ; {
		orders, closed, inUse := l.takeOrders()
		if err := agentapi.Write(to, orders); err != nil || closed || lingered && !inUse {
			return err
		}
		l.sent(orders)
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-l.hasOrders:
			lingered = false
			ticker.Reset(linger)
		case <-ticker.C:
			lingered = true
		}
	}
}

func (l *link) read(ctx context.Context, from io.Reader, silence *time.Timer) error {
	greeted := false
	return agentapi.ReadReports(from, func(report *agentapi.Report, size int) error {
		switch hello := report.Hello; {
		case greeted && report.Answer != nil:
			l.answered(report.Answer, size)
		case greeted:
		case hello == nil || hello.Pod != l.podUID: // a command goes to whichever pod has the name
			return errors.New("another pod has answered")
		default:
			greeted = true
			l.connected(ctx, hello.Held)
		}
		silence.Stop()
		for l.isFull() {
			select {
			case <-ctx.Done():
				return ctx.Err()
			case <-l.hasRoom:
			}
		}
		silence.Reset(maxSilence)
		return nil
	})
}
