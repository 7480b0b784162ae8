package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/tiphys-io/tiphys/controller"
	"github.com/tiphys-io/tiphys/internal/base/retryable"
	"github.com/tiphys-io/tiphys/internal/store"
)

type flags struct {
	options   controller.Options
	store     store.Options
	rules     *clientcmd.ClientConfigLoadingRules
	overrides clientcmd.ConfigOverrides

	// argo is set under the name workflow-controller.
	argo *argoFlags

	namespaced, pprof, handBack   bool
	history, serveArchive         bool
	healthAddress, metricsAddress string
	logLevel, logFormat           string
}

func addFlags(set *pflag.FlagSet) *flags {
	f := &flags{options: controller.DefaultOptions(), rules: clientcmd.NewDefaultClientConfigLoadingRules()}
	o := &f.options
	set.StringVar(&f.rules.ExplicitPath, "kubeconfig", "",
		"path of a kubeconfig (default: $KUBECONFIG, ~/.kube/config, or the pod's own account)")
	set.StringVar(&f.overrides.CurrentContext, "context", "", "kubeconfig context to use")
	set.StringVarP(&f.overrides.Context.Namespace, "namespace", "n", "",
		"the controller's own namespace, for its config map and lease (default: the pod's, or the context's)")
	set.BoolVar(&f.namespaced, "namespaced", false, "run the workflows of one namespace only")
	set.StringVar(&o.ManagedNamespace, "managed-namespace", "", "that namespace, with --namespaced (default: the controller's own)")
	set.StringVar(&o.ConfigMap, "configmap", o.ConfigMap, "name of the config map, which need not exist")
	set.StringSliceVar(&o.WaivedConfigKeys, "waive-config-keys", nil, "keys of the config map to run without, such as persistence")
	set.DurationVar(&o.LeaseDuration, "lease-duration", o.LeaseDuration,
		"how long a standby waits for a leader that has fallen silent, in whole seconds")

	set.BoolVar(&f.handBack, "hand-back", false,
		"run no workflow: help Argo's controller with the pods that Tiphys made, and exit once they have ended")

	set.StringVar(&o.ServiceAccount, "service-account", "", "the controller's own service account, which no workflow's pod may use")
	set.StringSliceVar(&o.SharedLockNamespaces, "shared-lock-namespaces", nil,
		"namespaces whose mutexes and semaphores the workflows of any other may take, or * for all")
	set.IntVar(&o.MaxWorkflowSize, "max-workflow-size", o.MaxWorkflowSize,
		"bytes of a Workflow beyond which its nodes are compressed and, if that is not enough, offloaded")
	set.IntVar(&o.MaxOffloadedMiB, "max-offloaded-mib", o.MaxOffloadedMiB,
		"MiB of offloaded nodes in one namespace beyond which its workflows that still grow are ended")
	set.IntVar(&o.WorkflowWorkers, "workflow-workers", o.WorkflowWorkers, "workflows reconciled at once")
	set.Float64Var(&o.QPS, "qps", o.QPS, "API calls a second for reconciling")
	set.IntVar(&o.Burst, "burst", o.Burst, "API calls allowed at once above --qps")
	set.IntVar(&o.PodCleanupWorkers, "pod-cleanup-workers", o.PodCleanupWorkers, "pods released at once")
	set.Float64Var(&o.PodCleanupQPS, "pod-cleanup-qps", 0,
		"API calls a second for releasing pods, a rate limit of its own (default: as --qps)")
	set.IntVar(&o.PodCleanupBurst, "pod-cleanup-burst", 0,
		"API calls allowed at once above --pod-cleanup-qps (default: as --burst)")

	set.StringVar(&o.ExecutorImage, "executor-image", o.ExecutorImage,
		"image of tiphys-exec, for steps that have outputs, several containers or a safe shutdown")
	set.StringVar(&o.AgentImage, "agent-image", o.AgentImage,
		"image of tiphys-agent, for artifacts and for resource and HTTP steps")
	set.StringVar((*string)(&o.ExecutorPullPolicy), "executor-image-pull-policy", "", "pull policy of those two images")
	set.BoolVar(&o.ExecutorPlugins, "executor-plugins", false, "run the executor plugins that ConfigMaps declare")
	set.BoolVar(&o.WorkflowExecutorPlugins, "workflow-level-executor-plugins", false,
		"run the executor plugins that a workflow declares in spec.executorPlugins")

	addStoreFlags(set, &f.store)
	addHistoryFlags(set, f)

	set.StringVar(&f.healthAddress, "health-address", ":6060", "where to serve /healthz and /readyz; empty for nowhere")
	set.StringVar(&f.metricsAddress, "metrics-address", ":9090", "where to serve /metrics; empty for nowhere")
	set.BoolVar(&f.pprof, "pprof", false, "also serve /debug/pprof/ on the health address")
	set.StringVar(&f.logLevel, "loglevel", "info", "debug, info, warn or error")
	set.StringVar(&f.logFormat, "log-format", "text", "text or json")
	return f
}

// readEnvironment gives each flag that was not passed the value of ARGO_<FLAG>, if that is set.
func readEnvironment(set *pflag.FlagSet) (err error) {
	set.VisitAll(func(flag *pflag.Flag) {
		if flag.Annotations[cobra.FlagSetByCobraAnnotation] != nil || flag.Annotations[noVariable] != nil {
			return // ARGO_VERSION is a common variable, and has nothing to do with --version
		}
		variable := "ARGO_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
		if value, ok := os.LookupEnv(variable); ok && !flag.Changed {
			if setErr := set.Set(flag.Name, value); setErr != nil {
				err = errors.Join(err, fmt.Errorf("%s: %w", variable, setErr))
			}
		}
	})
	return err
}

// resolve finds the cluster and completes the options.
func (f *flags) resolve() (*rest.Config, controller.Options, error) {
	options := f.options
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(f.rules, &f.overrides)
	config, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, options, errors.New("found no cluster: pass --kubeconfig, set KUBECONFIG, or run in a pod")
	}
	if err != nil {
		return nil, options, fmt.Errorf("loading the kubeconfig: %w", err)
	}
	if options.Namespace, _, err = loader.Namespace(); err != nil {
		return nil, options, fmt.Errorf("finding the controller's namespace: %w", err)
	}
	if f.argo != nil {
		if err := f.argo.apply(&options); err != nil {
			return nil, options, err
		}
	}
	if f.namespaced {
		options.ManagedNamespace = cmp.Or(options.ManagedNamespace, options.Namespace)
	} else if options.ManagedNamespace != "" {
		return nil, options, errors.New("--managed-namespace needs --namespaced")
	}
	disabled, err := boolVariable("LEADER_ELECTION_DISABLE")
	if err != nil {
		return nil, options, err
	}
	options.LeaderElection = !disabled
	if options.AlwaysOffload, err = boolVariable("ALWAYS_OFFLOAD_NODE_STATUS"); err != nil {
		return nil, options, err
	}
	if options.ProgressInterval, err = progressInterval(options.ProgressInterval, os.Getenv); err != nil {
		return nil, options, err
	}
	options.NoArtifactGC = os.Getenv("ARGO_ARTIFACT_GC_ENABLED") == "false"
	if f.history && f.store.Dir != "" {
		options.History.File = store.HistoryFile(f.store.Dir)
	}
	if pattern := os.Getenv(retryable.PatternVariable); pattern != "" {
		if options.TransientErrors, err = regexp.Compile(pattern); err != nil {
			return nil, options, fmt.Errorf("%s: %w", retryable.PatternVariable, err)
		}
	}
	return config, options, nil
}

func boolVariable(name string) (bool, error) {
	value, err := strconv.ParseBool(cmp.Or(os.Getenv(name), "false"))
	if err != nil {
		return false, fmt.Errorf("%s: want true or false, got %q", name, os.Getenv(name))
	}
	return value, nil
}
