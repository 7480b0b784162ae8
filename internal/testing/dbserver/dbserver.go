// Package dbserver runs a real PostgreSQL or MariaDB on loopback, in a directory of its own, for tests and benchmarks.
package dbserver

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

const startTimeout = 2 * time.Minute

// A Server is a database server that this process started.
type Server struct {
	Kind Kind

	program   program
	dir       string
	port      int
	owner     *syscall.Credential // nil for this process's own user
	process   *os.Process
	exited    chan struct{}
	databases atomic.Int64
}

// Start makes an empty server, and returns when it answers.
func Start(ctx context.Context, kind Kind) (*Server, error) {
	program, known := programs[kind]
	if !known {
		return nil, fmt.Errorf("%q is neither %s nor %s", kind, PostgreSQL, MariaDB)
	}
	dir, err := os.MkdirTemp("", "tiphys-"+string(kind)+"-")
	if err != nil {
		return nil, err
	}
	s := &Server{Kind: kind, program: program, dir: dir}
	if err := s.install(ctx); err != nil {
		return nil, errors.Join(err, s.Stop())
	}
	return s, nil
}

func (s *Server) install(ctx context.Context) (err error) {
	if s.owner, err = giveAway(s.dir); err != nil {
		return err
	}
	if s.port, err = freePort(ctx); err != nil {
		return err
	}
	command, err := s.command(ctx, s.program.install(s.dir))
	if err != nil {
		return err
	}
	if output, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", command.Path, err, output)
	}
	return s.Restart(ctx)
}

// giveAway makes a directory nobody's if this process is root's, since neither server runs as root.
func giveAway(dir string) (*syscall.Credential, error) {
	if os.Geteuid() != 0 {
		return nil, nil
	}
	nobody, err := user.Lookup("nobody")
	if err != nil {
		return nil, err
	}
	uid, badUID := strconv.ParseUint(nobody.Uid, 10, 32)
	gid, badGID := strconv.ParseUint(nobody.Gid, 10, 32)
	if err := errors.Join(badUID, badGID); err != nil {
		return nil, err
	}
	return &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}, os.Chown(dir, int(uid), int(gid))
}

func freePort(ctx context.Context) (int, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return 0, err
	}
	return portOf(listener), listener.Close()
}

func portOf(listener net.Listener) int {
	address, _ := listener.Addr().(*net.TCPAddr)
	return address.Port
}

func (s *Server) command(ctx context.Context, line []string) (*exec.Cmd, error) {
	path, err := s.program.find(line[0])
	if err != nil {
		return nil, fmt.Errorf("%s is not installed: %w", s.Kind, err)
	}
	command := exec.CommandContext(ctx, path, line[1:]...)
	command.Dir = s.dir
	command.SysProcAttr = &syscall.SysProcAttr{Credential: s.owner}
	dieWithParent(command.SysProcAttr, s.program.crash)
	return command, nil
}

// Restart starts the server on its files and its port, after a Kill if it runs, and returns when it answers.
func (s *Server) Restart(ctx context.Context) error {
	s.Kill()
	command, err := s.command(context.WithoutCancel(ctx), s.program.serve(s.dir, strconv.Itoa(s.port)))
	if err != nil {
		return err
	}
	log, err := os.Create(filepath.Join(s.dir, "log"))
	if err != nil {
		return err
	}
	command.Stdout, command.Stderr = log, log
	if err := errors.Join(command.Start(), log.Close()); err != nil {
		return err
	}
	exited := make(chan struct{})
	s.process, s.exited = command.Process, exited
	go func() {
		_ = command.Wait() // it never ends by itself, and its log says why if it does
		close(exited)
	}()
	err = wait.PollUntilContextTimeout(ctx, 20*time.Millisecond, startTimeout, true, func(ctx context.Context) (bool, error) {
		select {
		case <-exited:
			return false, errors.New("it exited")
		default:
			return s.administer(ctx, "select 1") == nil, nil
		}
	})
	if err != nil {
		said, _ := os.ReadFile(log.Name())
		return fmt.Errorf("start %s: %w\n%s", s.Kind, err, said)
	}
	return nil
}

// Kill ends the server as a crash does: it writes nothing more, and must recover when it next starts.
func (s *Server) Kill() {
	if s.process != nil {
		_ = s.process.Signal(s.program.crash) // it fails if the process has ended
		<-s.exited
		s.process = nil
	}
}

// Stop ends the server and deletes its files.
func (s *Server) Stop() error {
	s.Kill()
	return os.RemoveAll(s.dir)
}

func (s *Server) administer(ctx context.Context, statements ...string) error {
	pool, err := sql.Open(s.program.driver, s.program.administrator(s.dir, strconv.Itoa(s.port)))
	if err != nil {
		return err
	}
	for _, statement := range statements {
		if _, err := pool.ExecContext(ctx, statement); err != nil {
			return errors.Join(fmt.Errorf("%s: %w", statement, err), pool.Close())
		}
	}
	return pool.Close()
}
