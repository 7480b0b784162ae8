// Package etcdstore runs a single-member etcd inside the process and offers it as
// storage for an API server. It listens on nothing: calls go straight to the server,
// so there is no socket to protect and no limit on the length of the directory's path.
package etcdstore

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/sirupsen/logrus"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3client"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/feature"
)

// Options configures etcd.
type Options struct {
	// Durable makes it call fsync.
	Durable bool
	// SmallMemory leaves out the watch caches, and keeps a short history.
	SmallMemory bool
}

// Etcd is a running etcd.
type Etcd struct {
	opts         Options
	server       *embed.Etcd
	client       *clientv3.Client
	stopTrimming func()
	trimming     sync.WaitGroup
}

// Start opens or creates the database in dir.
func Start(ctx context.Context, dir string, opts Options) (*Etcd, error) {
	if err := beginCreation(dir); err != nil {
		return nil, fmt.Errorf("prepare etcd's directory: %w", err)
	}
	server, err := embed.StartEtcd(newConfig(dir, opts.Durable))
	if err != nil {
		return nil, fmt.Errorf("start etcd in %s: %w", dir, err)
	}
	select {
	case <-server.Server.ReadyNotify():
	case <-server.Server.StopNotify():
		server.Close()
		return nil, errors.New("etcd stopped while starting")
	case <-ctx.Done():
		server.Close()
		return nil, fmt.Errorf("wait for etcd: %w", ctx.Err())
	}

	running, stop := context.WithCancel(context.Background())
	e := &Etcd{opts: opts, server: server, client: v3client.New(server.Server), stopTrimming: stop}
	if err := endCreation(dir); err != nil {
		e.Close()
		return nil, fmt.Errorf("mark etcd's directory as complete: %w", err)
	}
	if err := e.detectFeatures(ctx, dir); err != nil {
		e.Close()
		return nil, fmt.Errorf("detect etcd's features: %w", err)
	}
	if err := e.shrink(ctx); err != nil {
		logrus.WithField("component", "etcd").WithError(err).Warn("Cannot shrink the database")
	}
	history := int64(largeHistory)
	if opts.SmallMemory {
		history = smallHistory
	}
	e.trimming.Go(func() { e.trimHistory(running, history) })
	return e, nil
}

// Close stops etcd. Every storage made from it must have been destroyed.
func (e *Etcd) Close() {
	e.stopTrimming()
	e.trimming.Wait()
	_ = e.client.Close() // It only ever reports its own cancellation.
	e.server.Close()
}

func newConfig(dir string, durable bool) *embed.Config {
	cfg := embed.NewConfig()
	cfg.Dir = dir
	cfg.ListenClientUrls, cfg.ListenPeerUrls = nil, nil
	cfg.UnsafeNoFsync = !durable
	cfg.QuotaBackendBytes = 8 << 30
	// A lone member has nobody to wait for, and no follower to keep log entries for.
	cfg.TickMs, cfg.ElectionMs = 10, 50
	cfg.SnapshotCount, cfg.SnapshotCatchUpEntries = 2000, 1
	// Keeps idle watches fresh enough to survive a compaction.
	cfg.WatchProgressNotifyInterval = 5 * time.Second

	encoder := zapcore.NewConsoleEncoder(zapcore.EncoderConfig{MessageKey: "msg"})
	cfg.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.New(zapcore.NewTee(
		zapcore.NewCore(encoder, zapcore.AddSync(logWriter(logrus.DebugLevel)), zapcore.WarnLevel),
		// etcd ends the process at these levels, which must not happen silently.
		zapcore.NewCore(encoder, zapcore.AddSync(logWriter(logrus.ErrorLevel)), zapcore.PanicLevel),
	)))
	return cfg
}

// detectFeatures lets the API server find out that this etcd reports watch progress,
// which streaming lists need. Its own check skips a client that has no endpoints.
func (e *Etcd) detectFeatures(ctx context.Context, name string) error {
	checker := feature.DefaultFeatureSupportChecker
	checker.CheckClient(e.client.Ctx(), namedClient{e.client, name}, storage.RequestWatchProgress)
	return wait.PollUntilContextCancel(ctx, time.Millisecond, true, func(context.Context) (bool, error) {
		return checker.Supports(storage.RequestWatchProgress), nil
	})
}

type namedClient struct {
	*clientv3.Client
	name string
}

func (c namedClient) Endpoints() []string { return []string{c.name} }

// logWriter logs each write at one level.
type logWriter logrus.Level

func (w logWriter) Write(line []byte) (int, error) {
	logrus.WithField("component", "etcd").Log(logrus.Level(w), string(bytes.TrimSpace(line)))
	return len(line), nil
}

// An etcd that is interrupted during its very first start never elects itself again. This
// file marks a directory in that state, which holds no data yet and can be started over.
const incompleteMarker = "incomplete"

func beginCreation(dir string) error {
	member, marker := filepath.Join(dir, "member"), filepath.Join(dir, incompleteMarker)
	if _, err := os.Stat(marker); err == nil {
		return os.RemoveAll(member)
	}
	if _, err := os.Stat(member); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return os.WriteFile(marker, nil, 0o600)
}

func endCreation(dir string) error {
	err := os.Remove(filepath.Join(dir, incompleteMarker))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	// The marker must not come back after a crash, once there is data to lose.
	d, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(d.Sync(), d.Close())
}
