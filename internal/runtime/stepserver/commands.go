package stepserver

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/tiphys-io/tiphys/internal/protocol/agentapi"
	"github.com/tiphys-io/tiphys/internal/protocol/artifactcreds"
)

const (
	// socket is in the working directory, since a socket's path must be short. No container's name begins with a dot.
	socket = ".agent"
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

func serve(ctx context.Context, args []string) error {
	setup, err := agentapi.ReadSetup(os.Getenv)
	if err != nil {
		return err
	}
	var secrets artifactcreds.Dir
	if len(args) > 0 {
		secrets = artifactcreds.Dir(args[0])
	}
	server, err := New(setup, types.UID(os.Getenv(agentapi.PodUIDVariable)), ".", secrets, os.Stdout)
	if err != nil {
		return err
	}
	// The socket stays, so an agent that is restarted, and has forgotten what it has sent, cannot listen again.
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return fmt.Errorf("cannot listen; has the agent run in this pod before? %w", err)
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func(conn net.Conn) {
				server.Converse(conn, conn)
				_ = conn.Close()
			}(conn)
		}
	}()
	server.AwaitEnd(ctx)
	return nil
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

// makeTokens writes the token that each plugin is to expect.
func makeTokens(context.Context, []string) error {
	setup, err := agentapi.ReadSetup(os.Getenv)
	if err != nil {
		return err
	}
	for _, p := range setup.Plugins {
		token := make([]byte, 16)
		_, _ = rand.Read(token) // it never fails
		// The plugin may be any user, and the directory is mounted for it alone.
		if err := os.MkdirAll(p.Container, 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(p.Container, tokenFile), hex.AppendEncode(nil, token), 0o644); err != nil {
			return err
		}
	}
	return nil
}
