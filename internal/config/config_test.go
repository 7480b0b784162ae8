package config

import (
	"reflect"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
)

func parse(t *testing.T, data map[string]string) (*Config, []Finding) {
	t.Helper()
	config, findings, err := Parse(data)
	if err != nil {
		t.Fatalf("Parse(%v): %v", data, err)
	}
	return config, findings
}

func TestBothLayoutsReadAlike(t *testing.T) {
	want := &Config{
		InstanceID: "7", Parallelism: 10, ResourceRateLimit: RateLimit{Limit: 0.5, Burst: 2}, MetricsTTL: 48 * time.Hour,
		Images:     map[string]Image{"tool:1": {Entrypoint: []string{"/tool"}, Cmd: []string{"run"}}},
		NodeEvents: Events{Enabled: new(false)},
	}
	apart := map[string]string{
		"instanceID": "7", "parallelism": "10", "resourceRateLimit": "{limit: 0.5, burst: 2}", "metricsConfig": "{metricsTTL: 2d}",
		"images": `{"tool:1": {entrypoint: [/tool], cmd: [run]}}`, "nodeEvents": "{enabled: false}", "sso": "{issuer: x}", "links": "[{name: a}]",
	}
	var whole strings.Builder
	for key, value := range apart {
		whole.WriteString(key + ": " + value + "\n")
	}
	for _, data := range []map[string]string{apart, {"config": whole.String()}} {
		if got, findings := parse(t, data); !reflect.DeepEqual(got, want) || findings != nil {
			t.Errorf("Parse(%v) = %+v, %v", data, got, findings)
		}
	}
}

func TestEmptyValuesGiveTheDefaults(t *testing.T) {
	for _, data := range []map[string]string{
		nil, {"config": ""}, {"images": ""}, {"persistence": "# none\n"}, {"synchronization": "{}"}, {"instanceID": `""`},
		{"failedPodRestart": "enabled: false"}, {"disableAgentPodCreation": "false"},
	} {
		if got, findings := parse(t, data); !reflect.DeepEqual(got, &Config{}) || findings != nil {
			t.Errorf("Parse(%v) = %+v, %v", data, got, findings)
		}
	}
}

func TestFaultsNameTheirKeyAndCause(t *testing.T) {
	for _, test := range []struct{ key, value, cause string }{
		{"images", "[a]", "array"},
		{"config", "a: [", "yaml"},
		{"config", "parallelism: 1\nparallelism: 2", "already set"},
		{"instanceID", "a,b", "valid label"},
		{"namespace", "Team", "lowercase"},
		{"parallelism", "-1", "negative"},
		{"parallelism", "ten", "string"},
		{"retentionPolicy", "complete: 5", `"complete"`},
		{"resourceRateLimit", "limit: 10", "burst"},
		{"workflowRestrictions", "templateReferncing: Strict", "templateReferncing"},
		{"workflowRestrictions", "templateReferencing: strict", "Strict or Secure"},
		{"workflowDefaults", "spec: {parallelism: many}", "spec.parallelism"},
		{"executor", "imagePullPolicy: Sometimes", "Sometimes"},
		{"executor", "resources: 5", "resources"},
		{"metricsConfig", "metricsTTL: soon", "soon"},
	} {
		_, _, err := Parse(map[string]string{test.key: test.value})
		if err == nil || !strings.Contains(err.Error(), `key "`+test.key+`"`) || !strings.Contains(err.Error(), test.cause) {
			t.Errorf("%s: %s: got %v, want an error about %s", test.key, test.value, err, test.cause)
		}
	}
	if _, _, err := Parse(map[string]string{"config": "", "images": ""}); err == nil {
		t.Error("both layouts at once were accepted")
	}
}

func TestWhatHasNoEffectIsNamed(t *testing.T) {
	for _, test := range []struct{ key, value, says string }{
		{"paralellism", "5", `did you mean "parallelism"`},
		{"artifactRepository", "oss: {bucket: b}", "kind oss is not supported: use s3"},
		{"workflowDefaults", "spec: {paralelism: 1}", "workflowDefaults.spec.paralelism"},
		{"mainContainer", "resourcs: {}", "resourcs"},
		{"nodeEvents", "sendAsPod: true", "nodeEvents.sendAsPod"},
		{"metricsConfig", "port: 70000", "port"},
		{"telemetryConfig", "path: telemetry", "slash"},
		{"metricsConfig", "modifiers: {a: {}}", "relabel"},
	} {
		_, findings := parse(t, map[string]string{test.key: test.value})
		if len(findings) != 1 || !strings.Contains(findings[0].String(), test.says) {
			t.Errorf("%s: %s: got %+v", test.key, test.value, findings)
		}
	}
}

func TestArgosExecutorProgramIsLeftBehind(t *testing.T) {
	got, findings := parse(t, map[string]string{
		"executor": "{image: argoexec, args: [--loglevel, debug], imagePullPolicy: Always, env: [{name: RETRIES, value: 3}]}",
	})
	if want := (&corev1.Container{Env: []corev1.EnvVar{{Name: "RETRIES", Value: "3"}}}); !reflect.DeepEqual(got.Executor, want) {
		t.Errorf("executor = %+v", got.Executor)
	}
	if got.ExecutorPullPolicy != corev1.PullAlways || len(findings) != 2 || findings[0].Key != "executor.args" || findings[1].Key != "executor.image" {
		t.Errorf("pull policy %q, findings %v", got.ExecutorPullPolicy, findings)
	}
}

func TestDefaultsTakeBareValuesAsText(t *testing.T) {
	got, _ := parse(t, map[string]string{"workflowDefaults": "{metadata: {labels: {a: b}}, spec: {podMetadata: {labels: {inject: false}}}}"})
	if defaults := got.WorkflowDefaults; defaults.Labels["a"] != "b" || defaults.Spec.PodMetadata.Labels["inject"] != "false" {
		t.Errorf("defaults = %+v", defaults)
	}
}

func TestFailedPodRestart(t *testing.T) {
	for value, want := range map[string]int32{"enabled: true": 3, "{enabled: true, maxRestarts: 7}": 7, "maxRestarts: 7": 0} {
		if got, findings := parse(t, map[string]string{"failedPodRestart": value}); got.FailedPodRestarts != want || findings != nil {
			t.Errorf("%s: %d restarts and the findings %v, want %d", value, got.FailedPodRestarts, findings, want)
		}
	}
}
