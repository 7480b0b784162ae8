package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/internal/config"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine"
)

// settings is the last good reading of the controller's config map, which need not exist.
type settings struct {
	options *Options
	current atomic.Pointer[config.Config]
	dirty   chan struct{}
	// listeners are called after each good reading but the first. They are added before the controller runs, and must not block.
	listeners []func()
	// warn tells of a map that is not in force, and stale is set while that is so.
	warn  func(about *corev1.ConfigMap, reason, message string)
	stale atomic.Bool
	// read is the version of the map that was last read, well or not.
	read string
}

func newSettings(options *Options) *settings {
	s := &settings{options: options, dirty: make(chan struct{}, 1)}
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

// forEngine puts the flags and the config map together. A flag outranks the map.
func (s *settings) forEngine() engine.Settings {
	current := s.get()
	settings := engine.Settings{
		ExecutorImage: s.options.ExecutorImage, AgentImage: s.options.AgentImage,
		PullPolicy: cmp.Or(s.options.ExecutorPullPolicy, current.ExecutorPullPolicy),
		Executor:   current.Executor, MainContainer: current.MainContainer,
		Defaults: current.WorkflowDefaults, TemplateReferencing: current.WorkflowRestrictions.TemplateReferencing,
		FailedPodRestarts: current.FailedPodRestarts, TransientErrors: s.options.TransientErrors,
		OwnAccount: types.NamespacedName{Namespace: s.options.Namespace, Name: s.options.ServiceAccount},
	}
	if s.options.Store != nil {
		settings.StoreURL, settings.StoreCA = s.options.Store.Endpoint()
		settings.StoreClaims, settings.StoreSecrets = s.options.Store.Reserved()
	}
	return settings
}

// changed asks for a reload, and never blocks.
func (s *settings) changed() {
	select {
	case s.dirty <- struct{}{}:
	default:
	}
}

// load makes the first reading. With no good one to fall back on, a bad map stops the start.
func (s *settings) load(store cache.Store) error {
	configMap := onlyConfigMap(store)
	s.read = configMap.ResourceVersion
	parsed, err := s.parse(configMap)
	if err != nil {
		return fmt.Errorf("config map %s/%s: %w", s.options.Namespace, s.options.ConfigMap, err)
	}
	s.options.ManagedNamespace = cmp.Or(s.options.ManagedNamespace, parsed.Namespace)
	s.current.Store(parsed)
	return nil
}

func (s *settings) follow(ctx context.Context, store cache.Store) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.dirty:
			s.reload(onlyConfigMap(store))
		}
	}
}

func onlyConfigMap(store cache.Store) *corev1.ConfigMap {
	if items := store.List(); len(items) > 0 {
		return items[0].(*corev1.ConfigMap)
	}
	return &corev1.ConfigMap{}
}

func (s *settings) reload(configMap *corev1.ConfigMap) {
	if configMap.ResourceVersion == s.read {
		return
	}
	s.read = configMap.ResourceVersion
	if s.read == "" { // a map that is deleted and made again must not lift its limits in between
		s.stale.Store(true)
		s.options.Log.Warn("The config map was deleted; its configuration stays in force until a restart")
		return
	}
	parsed, err := s.parse(configMap)
	if err != nil {
		s.complain(configMap, "ConfigRejected", "Keeping the last good configuration: "+err.Error())
		return
	}
	// The caches and the lease were chosen by these two, and pods are running under them.
	last := s.get()
	if parsed.InstanceID == last.InstanceID && parsed.Namespace == last.Namespace {
		s.stale.Store(false)
	} else {
		s.complain(configMap, "ConfigNeedsRestart", "A change of instanceID or namespace takes effect at the next start; the other keys are in force")
		parsed.InstanceID, parsed.Namespace = last.InstanceID, last.Namespace
	}
	s.current.Store(parsed)
	for _, listener := range s.listeners {
		listener()
	}
	s.options.Log.Info("Reloaded the configuration")
}

func (s *settings) complain(configMap *corev1.ConfigMap, reason, message string) {
	s.stale.Store(true)
	s.options.Log.WithField("reason", reason).Error(message)
	s.warn(configMap, reason, message)
}

// parse refuses a map that has a blocking key, unless that is waived, and warns of whatever else has no effect.
func (s *settings) parse(configMap *corev1.ConfigMap) (*config.Config, error) {
	parsed, findings, err := config.Parse(configMap.Data)
	for _, finding := range findings {
		if finding.Blocking && !slices.Contains(s.options.WaivedConfigKeys, finding.Key) {
			err = errors.Join(err, fmt.Errorf("key %q: %s; remove it, or accept that with --waive-config-keys=%[1]s", finding.Key, finding.Reason))
		} else {
			s.options.Log.WithField("key", finding.Key).Warn("A setting in the config map has no effect: " + finding.Reason)
		}
	}
	return parsed, err
}
