package main

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"

	"github.com/tiphys-io/tiphys/controller"
	"github.com/tiphys-io/tiphys/internal/base/version"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// writeKubeconfig describes a server that is never contacted, under the contexts "first" and "second".
func writeKubeconfig(t *testing.T, server string) string {
	path := filepath.Join(t.TempDir(), "kubeconfig")
	must(t, os.WriteFile(path, []byte(`
current-context: first
clusters: [{name: c, cluster: {server: "`+server+`"}}]
contexts:
- {name: first, context: {cluster: c, namespace: of-first}}
- {name: second, context: {cluster: c, namespace: of-second}}`), 0o600))
	return path
}

// parse resolves a command line, whose leading NAME=value words are the environment.
func parse(t *testing.T, line string, prepare ...func(*flags, *pflag.FlagSet)) (*rest.Config, controller.Options, error) {
	t.Setenv("KUBECONFIG", writeKubeconfig(t, "https://127.0.0.1:1"))
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	t.Setenv("LEADER_ELECTION_DISABLE", "")
	words := strings.Fields(line)
	for ; len(words) > 0 && !strings.HasPrefix(words[0], "-"); words = words[1:] {
		name, value, _ := strings.Cut(words[0], "=")
		t.Setenv(name, value)
	}
	set := pflag.NewFlagSet("test", pflag.ContinueOnError)
	flags := addFlags(set)
	for _, change := range prepare {
		change(flags, set)
	}
	if err := errors.Join(set.Parse(words), readEnvironment(set)); err != nil {
		return nil, controller.Options{}, err
	}
	return flags.resolve()
}

func TestFlagsAndEnvironmentSetOptions(t *testing.T) {
	type options = controller.Options
	for line, check := range map[string]func(options) bool{
		"":                                   func(o options) bool { return o.Namespace == "of-first" && o.ManagedNamespace == "" && o.LeaderElection },
		"--context second":                   func(o options) bool { return o.Namespace == "of-second" },
		"-n own --namespaced":                func(o options) bool { return o.Namespace == "own" && o.ManagedNamespace == "own" },
		"--namespaced --managed-namespace m": func(o options) bool { return o.Namespace == "of-first" && o.ManagedNamespace == "m" },
		"--qps 2.5 --burst 3":                func(o options) bool { return o.QPS == 2.5 && o.Burst == 3 },
		"--pod-cleanup-workers 4":            func(o options) bool { return o.PodCleanupWorkers == 4 },
		"--executor-image exec:1":            func(o options) bool { return o.ExecutorImage == "exec:1" },
		"ARGO_WORKFLOW_WORKERS=64":           func(o options) bool { return o.WorkflowWorkers == 64 },
		"ARGO_QPS=1 --qps 2":                 func(o options) bool { return o.QPS == 2 },
		"LEADER_ELECTION_DISABLE=true":       func(o options) bool { return !o.LeaderElection },
	} {
		t.Run(line, func(t *testing.T) {
			if _, got, err := parse(t, line); err != nil || !check(got) {
				t.Errorf("got %+v, %v", got, err)
			}
		})
	}
}

func TestKubeconfigFlagBeatsTheVariable(t *testing.T) {
	for line, want := range map[string]string{"": "https://127.0.0.1:1", "--kubeconfig " + writeKubeconfig(t, "https://127.0.0.1:2"): "https://127.0.0.1:2"} {
		if config, _, err := parse(t, line); err != nil || config.Host != want {
			t.Errorf("%q: got %v, %v; want %s", line, config, err, want)
		}
	}
}

func TestBadSettingsAreNamed(t *testing.T) {
	absent := filepath.Join(t.TempDir(), "absent")
	for want, line := range map[string]string{
		"ARGO_BURST":              "ARGO_BURST=lots",
		"LEADER_ELECTION_DISABLE": "LEADER_ELECTION_DISABLE=perhaps",
		"needs --namespaced":      "--managed-namespace m",
		"nowhere":                 "--context nowhere",
		"absent":                  "--kubeconfig " + absent,
		"found no cluster":        "KUBECONFIG=" + absent,
	} {
		t.Run(want, func(t *testing.T) {
			if _, _, err := parse(t, line); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestVersionIsAFlagAndNoVariable(t *testing.T) {
	t.Setenv("ARGO_VERSION", "v4.1.2")
	command := newCommand("tiphys-controller")
	var out strings.Builder
	command.SetOut(&out)
	command.SetArgs([]string{"--version"})
	must(t, command.Execute())
	if want := "tiphys-controller version " + version.String() + "\n"; out.String() != want {
		t.Errorf("got %q, want %q", &out, want)
	}
	command = newCommand("tiphys-controller")
	command.InitDefaultVersionFlag()
	must(t, readEnvironment(command.Flags()))
}
