// Package settings follows the controller's config map, and puts it together with the flags.
package settings

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"

	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/internal/config"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/platform"
)

// Flags are the settings that the controller was started with. A flag outranks the config map.
type Flags struct {
	// ConfigMap need not exist.
	ConfigMap        cache.ObjectName
	ManagedNamespace string
	WaivedKeys       []string
	Engine           platform.Settings
	// Store is nil if there is no built-in store.
	Store Store
	// Check refuses a configuration for what package config cannot know.
	Check func(*config.Config) error
}

// Store is what the engine is told of the built-in store.
type Store interface {
	// Endpoint returns where pods reach it, and the PEM that vouches for it if one is needed.
	Endpoint() (url, ca string)
	// Reserved names the PersistentVolumeClaims and the Secrets that no workflow may use.
	Reserved() (claims, secrets []string)
	// GrantKey returns the key for storeapi.Grant.
	GrantKey() []byte
}

// Source is the last good reading of the config map.
type Source struct {
	flags     Flags
	log       logrus.FieldLogger
	current   atomic.Pointer[config.Config]
	dirty     chan struct{}
	listeners []func()
	stale     atomic.Bool
	// read is the version of the map that was last read, well or not.
	read string
	uid  types.UID
}

// Warn reports why a config map is not in force.
type Warn func(about *corev1.ConfigMap, reason, message string)

// New returns a source that is empty until Load.
func New(flags Flags, log logrus.FieldLogger) *Source {
	s := &Source{flags: flags, log: log, dirty: make(chan struct{}, 1)}
	s.current.Store(&config.Config{})
	return s
}

// Get returns the configuration in force, which must not be changed.
func (s *Source) Get() *config.Config { return s.current.Load() }

// UID is that of the config map in force. It is for listeners, and whoever has called Load.
func (s *Source) UID() types.UID { return s.uid }

// Stale reports whether the configuration in force is not what the config map says.
func (s *Source) Stale() bool { return s.stale.Load() }

// OnReload adds a listener for each good reading but the first. It must come before Follow, and the listener must not block.
func (s *Source) OnReload(listener func()) { s.listeners = append(s.listeners, listener) }

// ManagedNamespace is the only one whose workflows are run, or "" for all. It does not change after Load.
func (s *Source) ManagedNamespace() string {
	return cmp.Or(s.flags.ManagedNamespace, s.Get().Namespace)
}

// InstanceSelector is the label selector of the objects that are this controller's.
func (s *Source) InstanceSelector() string {
	if id := s.Get().InstanceID; id != "" {
		return workflow.LabelInstanceID + "=" + id
	}
	return "!" + workflow.LabelInstanceID
}

// OtherInstances is the opposite of InstanceSelector.
func (s *Source) OtherInstances() string {
	if id := s.Get().InstanceID; id != "" {
		return workflow.LabelInstanceID + "!=" + id
	}
	return workflow.LabelInstanceID
}

// ForEngine puts the flags and the config map together.
func (s *Source) ForEngine() platform.Settings {
	current := s.Get()
	settings := s.flags.Engine
	settings.PullPolicy = cmp.Or(settings.PullPolicy, current.ExecutorPullPolicy)
	settings.Executor = current.Executor
	settings.ArtifactDrivers = current.ArtifactDrivers
	settings.MainContainer = current.MainContainer
	settings.Defaults = current.WorkflowDefaults
	settings.TemplateReferencing = current.WorkflowRestrictions.TemplateReferencing
	settings.NoAgentPod = current.DisableAgentPodCreation
	settings.FailedPodRestarts = current.FailedPodRestarts
	if p := current.Persistence; p != nil && p.Archive {
		settings.Archived, settings.LabelsArchived = p.Selector, true
	}
	if store := s.flags.Store; store != nil {
		settings.StoreURL, settings.StoreCA = store.Endpoint()
		settings.StoreClaims, settings.StoreSecrets = store.Reserved()
		settings.StoreGrantKey = store.GrantKey()
	}
	return settings
}

// Changed asks for a reload, and never blocks.
func (s *Source) Changed() {
	select {
	case s.dirty <- struct{}{}:
	default:
	}
}

// Load makes the first reading. With no good one to fall back on, a bad map stops the start.
func (s *Source) Load(configMap *corev1.ConfigMap) error {
	s.read, s.uid = configMap.ResourceVersion, configMap.UID
	parsed, err := s.parse(configMap)
	if err != nil {
		return fmt.Errorf("config map %s: %w", s.flags.ConfigMap, err)
	}
	s.current.Store(parsed)
	return nil
}

// Follow reads the latest map after each call of Changed, until ctx ends.
func (s *Source) Follow(ctx context.Context, latest func() *corev1.ConfigMap, warn Warn) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.dirty:
			s.reload(latest(), warn)
		}
	}
}

func (s *Source) reload(configMap *corev1.ConfigMap, warn Warn) {
	complain := func(reason, message string) {
		s.stale.Store(true)
		s.log.WithField("reason", reason).Error(message)
		warn(configMap, reason, message)
	}
	if configMap.ResourceVersion == s.read {
		return
	}
	s.read = configMap.ResourceVersion
	if s.read == "" { // a map that is deleted and made again must not lift its limits in between
		s.stale.Store(true)
		s.log.Warn("The config map was deleted; its configuration stays in force until a restart")
		return
	}
	parsed, err := s.parse(configMap)
	if err != nil {
		complain("ConfigRejected", "Keeping the last good configuration: "+err.Error())
		return
	}
	// The caches and the lease were chosen by these two, and pods are running under them.
	last := s.Get()
	if parsed.InstanceID == last.InstanceID && parsed.Namespace == last.Namespace {
		s.stale.Store(false)
	} else {
		complain("ConfigNeedsRestart",
			"A change of instanceID or namespace takes effect at the next start; the other keys are in force")
		parsed.InstanceID = last.InstanceID
		parsed.Namespace = last.Namespace
	}
	s.uid = configMap.UID
	s.current.Store(parsed)
	for _, listener := range s.listeners {
		listener()
	}
	s.log.Info("Reloaded the configuration")
}

// parse warns of whatever has no effect.
func (s *Source) parse(configMap *corev1.ConfigMap) (*config.Config, error) {
	parsed, findings, err := config.Parse(configMap.Data, s.flags.WaivedKeys...)
	for _, finding := range findings {
		s.log.WithField("key", finding.Key).Warn("A setting in the config map has no effect: " + finding.Reason)
	}
	if err == nil && s.flags.Check != nil {
		err = s.flags.Check(parsed)
	}
	return parsed, err
}
