// Package config reads the controller's settings from Argo's workflow-controller-configmap.
package config

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

// Config is one reading of the config map. The zero value holds the defaults.
type Config struct {
	// Images supplies the entrypoints of images, which spares asking their registry.
	Images         map[string]Image `json:"images,omitempty"`
	NodeEvents     Events           `json:"nodeEvents,omitzero"`
	WorkflowEvents Events           `json:"workflowEvents,omitzero"`

	InstanceID string `json:"instanceID,omitempty"`
	// Parallelism and NamespaceParallelism limit the workflows that run at once. Zero means no limit.
	Parallelism          int `json:"parallelism,omitempty"`
	NamespaceParallelism int `json:"namespaceParallelism,omitempty"`

	RetentionPolicy          *Retention       `json:"retentionPolicy,omitempty"`
	PodGCGracePeriodSeconds  *int64           `json:"podGCGracePeriodSeconds,omitempty"`
	PodGCDeleteDelayDuration *metav1.Duration `json:"podGCDeleteDelayDuration,omitempty"`

	// Executor holds defaults for the containers that Tiphys adds to a pod.
	Executor *corev1.Container `json:"executor,omitempty"`
}

// Retention says how many finished workflows are kept, by their phase.
type Retention struct {
	Completed int `json:"completed,omitempty"`
	Failed    int `json:"failed,omitempty"`
	Errored   int `json:"errored,omitempty"`
}

// Image is what an image runs.
type Image struct {
	Entrypoint []string `json:"entrypoint,omitempty"`
	Cmd        []string `json:"cmd,omitempty"`
}

// Events switches a class of Kubernetes events.
type Events struct {
	Enabled *bool `json:"enabled,omitempty"`
}

// Parse reads a config map's data: one YAML value a key, or all of them under
// the key "config". It also returns the keys that Tiphys does not act on.
func Parse(data map[string]string) (config *Config, ignored []string, err error) {
	values, err := split(data)
	if err != nil {
		return nil, nil, err
	}
	config = &Config{}
	targets := map[string]any{
		"images": &config.Images, "nodeEvents": &config.NodeEvents, "workflowEvents": &config.WorkflowEvents,
		"instanceID": &config.InstanceID, "parallelism": &config.Parallelism, "namespaceParallelism": &config.NamespaceParallelism,
		"retentionPolicy": &config.RetentionPolicy, "podGCGracePeriodSeconds": &config.PodGCGracePeriodSeconds,
		"podGCDeleteDelayDuration": &config.PodGCDeleteDelayDuration, "executor": &config.Executor,
	}
	for _, key := range slices.Sorted(maps.Keys(values)) {
		target, known := targets[key]
		if !known {
			ignored = append(ignored, key)
		} else if err := yaml.Unmarshal([]byte(values[key]), target); err != nil {
			return nil, nil, fmt.Errorf("key %q: %w", key, err)
		}
	}
	return config, ignored, nil
}

func split(data map[string]string) (map[string]string, error) {
	whole, ok := data["config"]
	if !ok {
		return data, nil
	}
	if len(data) > 1 {
		return nil, errors.New(`key "config" holds all the settings, so the map may have no other key`)
	}
	var fields map[string]json.RawMessage
	if err := yaml.Unmarshal([]byte(whole), &fields); err != nil {
		return nil, fmt.Errorf(`key "config": %w`, err)
	}
	values := make(map[string]string, len(fields))
	for key, value := range fields {
		values[key] = string(value)
	}
	return values, nil
}
