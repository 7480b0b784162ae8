package controller

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/controller/internal/config"
	"github.com/tiphys-io/tiphys/workflow"
)

// settings is the last good reading of the controller's config map, which need not exist.
type settings struct {
	log     logrus.FieldLogger
	current atomic.Pointer[config.Config]
	dirty   chan struct{}
	// listeners are called after each good reading. They are added before the controller runs, and must not block.
	listeners []func()

	mu sync.Mutex
	// read is the version of the map that was last read, well or not.
	read string
}

func newSettings(log logrus.FieldLogger) *settings {
	s := &settings{log: log, dirty: make(chan struct{}, 1)}
	s.current.Store(&config.Config{})
	return s
}

func (s *settings) get() *config.Config { return s.current.Load() }

// instanceSelector is the label selector of the objects that are this controller's.
func (s *settings) instanceSelector() string {
	if id := s.get().InstanceID; id != "" {
		return workflow.LabelInstanceID + "=" + id
	}
	return "!" + workflow.LabelInstanceID
}

// changed asks for a reload, and never blocks.
func (s *settings) changed() {
	select {
	case s.dirty <- struct{}{}:
	default:
	}
}

func (s *settings) run(ctx context.Context, store cache.Store) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.dirty:
			s.reload(store)
		}
	}
}

func (s *settings) reload(store cache.Store) {
	s.mu.Lock()
	defer s.mu.Unlock()
	configMap := &corev1.ConfigMap{}
	for _, item := range store.List() { // at most one
		configMap = item.(*corev1.ConfigMap)
	}
	if configMap.ResourceVersion == s.read {
		return
	}
	s.read = configMap.ResourceVersion
	parsed, ignored, err := config.Parse(configMap.Data)
	if err != nil {
		s.log.WithError(err).Error("The config map is invalid; keeping the last good configuration")
		return
	}
	if len(ignored) > 0 {
		s.log.WithField("keys", ignored).Warn("The config map has keys that Tiphys does not act on")
	}
	s.current.Store(parsed)
	for _, listener := range s.listeners {
		listener()
	}
	s.log.Info("Loaded the configuration")
}
