// Package stepserver is the main container of a workflow's agent pod. It runs the HTTP and plugin steps that
// the controller orders, each once, and holds their answers until they are stored. Package agentapi has the protocol.
package stepserver

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/tiphys-io/tiphys/internal/protocol/agentapi"
	"github.com/tiphys-io/tiphys/internal/protocol/artifactcreds"
)

const (
	// socket is in the working directory, since a socket's path must be short. No container's name begins with a dot.
	socket = ".agent"
	// An agent with no plugins exits when it has held no step for idleTime, so that it takes up no quota while other
	// steps run. Until it has had a step it waits for longer than the controller takes to find it unreachable.
	idleTime      = 10 * time.Second
	firstIdleTime = time.Minute
	// socketPatience is how long Attach waits for a Serve that has only just been started.
	socketPatience = 2 * time.Second
)

// Commands has those that this package carries out. Each takes the directory that the pod's containers share.
var Commands = map[string]func(ctx context.Context, args []string) error{
	agentapi.Tokens: inDir(makeTokens),
	agentapi.Serve:  inDir(serve),
	agentapi.Attach: inDir(attach),
}

func inDir(command func(context.Context, []string) error) func(context.Context, []string) error {
	return func(ctx context.Context, args []string) error {
		if len(args) == 0 {
			return errors.New("no directory given")
		}
		if err := os.Chdir(args[0]); err != nil {
			return err
		}
		return command(ctx, args[1:])
	}
}

// serve returns nil only while it holds no step. The controller relies on that to give the rest to the next pod.
func serve(ctx context.Context, args []string) error {
	setup, err := agentapi.ReadSetup(os.Getenv)
	if err != nil {
		return err
	}
	run, err := newRunner(setup)
	if err != nil {
		return err
	}
	if len(args) > 0 {
		run.secrets = artifactcreds.Dir(args[0])
	}
	// The socket stays, so an agent that is restarted, and has forgotten what it has sent, cannot listen again.
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return fmt.Errorf("the agent has run in this pod before: %w", err)
	}
	b := newBoard(run)
	pod := types.UID(os.Getenv(agentapi.PodUIDVariable))
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go converse(b, pod, conn)
		}
	}()
	b.awaitEnd(ctx, len(setup.Plugins) == 0)
	return nil
}

// converse serves one connection, until it ends or a later one takes its place.
func converse(b *board, pod types.UID, conn net.Conn) {
	defer func() { _ = conn.Close() }()
	out, held := b.subscribe()
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		defer cancel()
		_ = agentapi.Read(conn, func(order *agentapi.Order, _ int) error { return b.obey(out, order) }) // the controller connects again
	}()
	heartbeat := time.NewTicker(agentapi.Heartbeat)
	defer heartbeat.Stop()
	for reports := []agentapi.Report{{Hello: &agentapi.Hello{Pod: pod, Held: held}}}; agentapi.Write(conn, reports) == nil; {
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

// attach ends when the agent has closed the connection, which it does at the end of the input.
func attach(context.Context, []string) error {
	dial := func() (*net.UnixConn, error) { return net.DialUnix("unix", nil, &net.UnixAddr{Name: socket}) }
	conn, err := dial()
	for deadline := time.Now().Add(socketPatience); err != nil && time.Now().Before(deadline); conn, err = dial() {
		time.Sleep(10 * time.Millisecond)
	}
	if err != nil {
		return err
	}
	go func() {
		_, _ = io.Copy(conn, os.Stdin) // either way there is no more input
		_ = conn.CloseWrite()
	}()
	_, err = io.Copy(os.Stdout, conn)
	return err
}
