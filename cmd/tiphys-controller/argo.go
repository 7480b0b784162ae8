package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/sirupsen/logrus"
	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/tiphys-io/tiphys/controller"
	"github.com/tiphys-io/tiphys/internal/kube/apicall"
	"github.com/tiphys-io/tiphys/internal/kube/argoinstall"
)

// This file has what the program does under the name workflow-controller, which is how Argo's own Deployment starts it.

// noVariable marks the flags that ARGO_<FLAG> does not set. ARGO_SERVER and ARGO_TOKEN are meant for Argo's CLI.
const noVariable = "no-variable"

// queueFlags each size one of Argo's queues.
var queueFlags = []string{"workflow-ttl-workers", "cron-workflow-workers", "workflow-archive-workers"}

// argoFlags are the flags of a controller that has taken the place of Argo's.
type argoFlags struct{ set *pflag.FlagSet }

func (f *flags) addArgoFlags(set *pflag.FlagSet) {
	f.argo = &argoFlags{set: set}
	set.Int("gloglevel", 0, "has no effect: --loglevel covers all logging")
	for _, name := range queueFlags {
		set.Int(name, 0, "raises --pod-cleanup-workers, which sizes every background queue, to this")
	}
	kubectl := pflag.NewFlagSet("", pflag.ContinueOnError)
	clientcmd.BindOverrideFlags(&f.overrides, kubectl, clientcmd.RecommendedConfigOverrideFlags(""))
	kubectl.VisitAll(func(flag *pflag.Flag) {
		if set.Lookup(flag.Name) == nil {
			flag.Annotations = map[string][]string{noVariable: {}}
			set.AddFlag(flag)
		}
	})
}

// apply gives the options the meaning that Argo's flags and variables have, and names in the log those that have none.
func (a *argoFlags) apply(o *controller.Options) error {
	ignore := func(what, why string) {
		o.Log.WithField("setting", what).Warn(strings.TrimSuffix("A setting of Argo's has no effect: "+why, ": "))
	}
	for _, name := range slices.Sorted(maps.Keys(argoinstall.IgnoredVariables)) {
		if os.Getenv(name) != "" {
			ignore(name, argoinstall.IgnoredVariables[name])
		}
	}
	if level, _ := a.set.GetInt("gloglevel"); level != 0 {
		ignore("--gloglevel", "--loglevel covers all logging")
	}
	if a.set.Changed("request-timeout") {
		ignore("--request-timeout", "each call has a time limit of its own")
	}
	if namespaced, _ := a.set.GetBool("namespaced"); !namespaced && o.ManagedNamespace != "" {
		ignore("--managed-namespace", "it needs --namespaced")
		o.ManagedNamespace = ""
	}
	for _, name := range queueFlags {
		workers, _ := a.set.GetInt(name)
		o.PodCleanupWorkers = max(o.PodCleanupWorkers, workers)
	}
	if text := os.Getenv("LEADER_ELECTION_LEASE_DURATION"); text != "" && !a.set.Changed("lease-duration") {
		duration, err := time.ParseDuration(text)
		if err != nil {
			return fmt.Errorf("LEADER_ELECTION_LEASE_DURATION: %w", err)
		}
		o.LeaseDuration = max(time.Second, duration.Round(time.Second))
	}
	if !a.set.Changed("shared-lock-namespaces") { // Argo lets a workflow take any namespace's locks
		o.SharedLockNamespaces = []string{"*"}
	}
	return nil
}

// adopt completes the options from the pod that the controller runs in. Its image has the executor and the agent too,
// so whatever mirror, tag or digest names it serves for those.
func (a *argoFlags) adopt(pod *corev1.Pod, o *controller.Options) {
	image := pod.Spec.Containers[argoinstall.OwnContainer(pod)].Image
	o.Pod = pod
	if pod.Namespace == o.Namespace {
		o.ServiceAccount = cmp.Or(o.ServiceAccount, pod.Spec.ServiceAccountName)
	}
	// The chart always passes that flag, and names argoexec in it unless it is told otherwise.
	if !a.set.Changed("executor-image") || !strings.Contains(path.Base(o.ExecutorImage), "tiphys") {
		o.ExecutorImage = image
	}
	if !a.set.Changed("agent-image") {
		o.AgentImage = image
	}
	o.Log.WithFields(logrus.Fields{"executor": o.ExecutorImage, "agent": o.AgentImage}).Info("Running in place of Argo's controller")
}

// readOwnPod waits for an API server that does not answer.
func readOwnPod(ctx context.Context, config *rest.Config, namespace string, log logrus.FieldLogger) (*corev1.Pod, error) {
	if text, err := os.ReadFile("/var/run/secrets/kubernetes.io/serviceaccount/namespace"); err == nil && ownPod() != "" {
		namespace = strings.TrimSpace(string(text)) // --namespace may name another
	}
	name := cmp.Or(os.Getenv("POD_NAME"), os.Getenv("LEADER_ELECTION_IDENTITY"), os.Getenv("HOSTNAME"))
	core, err := corev1client.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	for {
		pod, err := core.Pods(namespace).Get(ctx, name, metav1.GetOptions{})
		switch {
		case err == nil:
			return pod, nil
		case name == "" || !apicall.Retryable(err) || apicall.Denied(err) || ctx.Err() != nil:
			return nil, fmt.Errorf("as %s, the controller finds its image in its own pod, %s/%s: %w; "+
				"let it get pods there and set POD_NAME, or start it as tiphys-controller", argoinstall.Program, namespace, name, err)
		}
		log.WithError(err).Warn("Cannot read the controller's own pod; will retry")
		time.Sleep(time.Second)
	}
}
