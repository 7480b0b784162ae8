package config

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/yaml"

	"github.com/tiphys-io/tiphys/workflow"
)

// keys has a reader for each key that Argo knows.
var keys = map[string]func(*reading) error{
	"instanceID":           func(r *reading) error { return readName(r, &r.config.InstanceID, validation.IsValidLabelValue) },
	"namespace":            func(r *reading) error { return readName(r, &r.config.Namespace, validation.IsDNS1123Label) },
	"parallelism":          func(r *reading) error { return readCount(r, &r.config.Parallelism) },
	"namespaceParallelism": func(r *reading) error { return readCount(r, &r.config.NamespaceParallelism) },
	"resourceRateLimit":    readRateLimit,
	"initialDelay":         func(r *reading) error { return exactly(r, &r.config.InitialDelay) },

	"workflowDefaults":     readDefaults,
	"workflowRestrictions": readRestrictions,
	"artifactRepository":   readRepository,
	"artifactDrivers":      readArtifactDrivers,
	"executor":             readExecutor,
	"mainContainer":        func(r *reading) error { return tolerantly(r, &r.config.MainContainer) },
	"images":               func(r *reading) error { return tolerantly(r, &r.config.Images) },

	"failedPodRestart":         readPodRestarts,
	"retentionPolicy":          readRetention,
	"podGCGracePeriodSeconds":  readGracePeriod,
	"podGCDeleteDelayDuration": func(r *reading) error { return exactly(r, &r.config.PodGCDeleteDelayDuration) },
	"nodeEvents":               readNodeEvents,
	"workflowEvents":           func(r *reading) error { return tolerantly(r, &r.config.WorkflowEvents) },
	"metricsConfig":            readMetrics,
	"telemetryConfig":          func(r *reading) error { return readEndpoint(r, &r.config.Telemetry) },

	"persistence":     readPersistence,
	"synchronization": readSynchronization,

	"disableAgentPodCreation": func(r *reading) error { return exactly(r, &r.config.DisableAgentPodCreation) },

	"initlessPod":        unsupported("Tiphys lays its pods out in its own way"),
	"kubeConfig":         unsupported("steps report their results without the API server"),
	"podSpecLogStrategy": unsupported("pod specs are not logged, as they may hold secrets"),

	"columns": forTheServer, "links": forTheServer, "navColor": forTheServer, "sso": forTheServer,
}

func readPodRestarts(r *reading) error {
	setting := struct {
		Enabled     bool  `json:"enabled"`
		MaxRestarts int32 `json:"maxRestarts"`
	}{MaxRestarts: 3}
	if err := tolerantly(r, &setting); err != nil {
		return err
	}
	if setting.MaxRestarts < 0 {
		return errors.New("maxRestarts must not be negative")
	}
	if setting.Enabled {
		r.config.FailedPodRestarts = setting.MaxRestarts
	}
	return nil
}

func forTheServer(*reading) error { return nil }

// unsupported is quiet about a feature that is switched off.
func unsupported(reason string) func(*reading) error {
	return func(r *reading) error {
		var on bool
		var feature struct {
			Enabled *bool `json:"enabled"`
		}
		off := yaml.Unmarshal(r.value, &on) == nil && !on ||
			yaml.Unmarshal(r.value, &feature) == nil && feature.Enabled != nil && !*feature.Enabled
		if !off {
			r.note("", reason)
		}
		return nil
	}
}

func readName(r *reading, into *string, check func(string) []string) error {
	if err := exactly(r, into); err != nil || *into == "" {
		return err
	}
	if faults := check(*into); len(faults) > 0 {
		return errors.New(faults[0])
	}
	return nil
}

var errNegative = errors.New("must not be negative")

func readCount[T int | int64](r *reading, into *T) error {
	if err := exactly(r, into); err != nil || *into >= 0 {
		return err
	}
	return errNegative
}

func readGracePeriod(r *reading) error {
	r.config.PodGCGracePeriodSeconds = new(int64)
	return readCount(r, r.config.PodGCGracePeriodSeconds)
}

func readRetention(r *reading) error {
	policy := &Retention{}
	if err := exactly(r, policy); err != nil {
		return err
	}
	if min(policy.Completed, policy.Failed, policy.Errored) < 0 {
		return errNegative
	}
	r.config.RetentionPolicy = policy
	return nil
}

func readRateLimit(r *reading) error {
	limit := &r.config.ResourceRateLimit
	if err := exactly(r, limit); err != nil {
		return err
	}
	if limit.Limit <= 0 || limit.Burst < 1 {
		return errors.New("limit and burst must both be positive, or no pod could be created")
	}
	return nil
}

func readRestrictions(r *reading) error {
	if err := exactly(r, &r.config.WorkflowRestrictions); err != nil {
		return err
	}
	if mode := r.config.WorkflowRestrictions.TemplateReferencing; mode != "" && mode != "Strict" && mode != "Secure" {
		return fmt.Errorf("templateReferencing is %q, and must be Strict or Secure", mode)
	}
	return nil
}

func readRepository(r *reading) error {
	repository := &workflow.Repository{}
	if err := tolerantly(r, repository); err != nil {
		return err
	}
	if _, err := repository.Location(); err != nil && repository.Located() {
		r.note("", err.Error())
	}
	r.config.ArtifactRepository = repository
	return nil
}

// ParseRepository reads an entry of a ConfigMap of artifact repositories.
func ParseRepository(text string) (*workflow.Repository, error) {
	repository := &workflow.Repository{}
	return repository, cause(yaml.Unmarshal([]byte(text), repository))
}

// readExecutor keeps what suits any helper container. The rest was written for Argo's program.
func readExecutor(r *reading) error {
	var given corev1.Container
	var fields map[string]json.RawMessage
	if err := cmp.Or(yaml.Unmarshal(r.value, &given), yaml.Unmarshal(r.value, &fields)); err != nil {
		return cause(err)
	}
	switch given.ImagePullPolicy {
	case "", corev1.PullAlways, corev1.PullIfNotPresent, corev1.PullNever:
	default:
		return fmt.Errorf("imagePullPolicy is %q, and must be Always, IfNotPresent or Never", given.ImagePullPolicy)
	}
	for _, field := range slices.Sorted(maps.Keys(fields)) {
		switch field {
		case "name", "imagePullPolicy", "resources", "env", "envFrom", "volumeMounts", "securityContext":
		case "image":
			r.note(field, "it is Argo's; Tiphys takes its own from --executor-image and --agent-image")
		default:
			r.note(field, "only resources, env, envFrom, volumeMounts, securityContext and imagePullPolicy apply to Tiphys's containers")
		}
	}
	r.config.ExecutorPullPolicy = given.ImagePullPolicy
	r.config.Executor = &corev1.Container{
		Resources: given.Resources, Env: given.Env, EnvFrom: given.EnvFrom, VolumeMounts: given.VolumeMounts,
		SecurityContext: given.SecurityContext,
	}
	return nil
}

func readNodeEvents(r *reading) error {
	var given struct {
		Enabled   *bool `json:"enabled"`
		SendAsPod bool  `json:"sendAsPod"`
	}
	err := tolerantly(r, &given)
	if given.SendAsPod {
		r.note("sendAsPod", "a node's events are about its workflow")
	}
	r.config.NodeEvents.Enabled = given.Enabled
	return err
}

func readMetrics(r *reading) error {
	var given struct {
		TTL       Duration                   `json:"metricsTTL"`
		Modifiers map[string]json.RawMessage `json:"modifiers"`
	}
	if err := yaml.Unmarshal(r.value, &given); err != nil {
		return cause(err)
	}
	if len(given.Modifiers) > 0 {
		r.note("modifiers", "drop or relabel metrics where they are scraped")
	}
	r.config.MetricsTTL = time.Duration(given.TTL)
	return readEndpoint(r, &r.config.Metrics)
}

// readEndpoint refuses nothing, since most controllers do not use the endpoint.
func readEndpoint(r *reading, into *Endpoint) error {
	var given Endpoint
	switch err := yaml.Unmarshal(r.value, &given); {
	case err != nil:
		r.note("", cause(err).Error())
	case given.Path != "" && given.Path[0] != '/':
		r.note("", fmt.Sprintf("path is %q, and must begin with a slash", given.Path))
	default:
		*into = given
	}
	return nil
}

// EndpointFindings are for a controller with a Deployment of its own, where --metrics-address says where it is scraped.
func (c *Config) EndpointFindings() (findings []Finding) {
	const reason = "enabled, path, port and secure have no effect: /metrics is served over plain HTTP at --metrics-address"
	if m := c.Metrics; !ptr.Deref(m.Enabled, true) || m.Path != "" && m.Path != "/metrics" ||
		m.Port != 0 && m.Port != 9090 || ptr.Deref(m.Secure, false) {
		findings = append(findings, Finding{Key: "metricsConfig", Reason: reason})
	}
	if t := c.Telemetry; t != (Endpoint{}) && ptr.Deref(t.Enabled, true) {
		findings = append(findings, Finding{Key: "telemetryConfig", Reason: reason})
	}
	return findings
}
