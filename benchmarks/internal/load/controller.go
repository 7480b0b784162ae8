package load

import (
	"fmt"
	"strconv"

	"github.com/tiphys-io/tiphys/benchmarks/internal/report"
	"github.com/tiphys-io/tiphys/benchmarks/internal/rig"
)

// disabled is in flow style because Argo reads a one-line value in place, after its key.
const disabled = "{enabled: false}"

// untuned reports whether the contestant runs at its default settings.
func (s *Spec) untuned() bool { return s.Contestant == report.Tiphys && s.scenario().atDefaults }

func controllerConfig(spec *Spec) map[string]string {
	if spec.untuned() {
		return nil
	}
	config := map[string]string{"nodeEvents": disabled, "workflowEvents": disabled}
	if spec.Contestant == report.Argo {
		config["metricsConfig"] = disabled // Nothing reads them, and their port is fixed.
	}
	return config
}

// commandLine returns the controller's program and arguments, and what to add to its environment.
func commandLine(spec *Spec, namespace string) (program string, args, env []string) {
	args = []string{"-n", namespace, "--kubeconfig", spec.Kubeconfig}
	env = []string{"LEADER_ELECTION_DISABLE=" + strconv.FormatBool(!spec.scenario().Restarts)}
	if spec.SharedCluster {
		args = append(args, "--namespaced", "--managed-namespace", namespace)
	}
	if !spec.untuned() {
		args = append(args, "--loglevel", "warn", "--qps", strconv.Itoa(spec.QPS), "--burst", strconv.Itoa(spec.Burst),
			"--workflow-workers", strconv.Itoa(spec.WorkflowWorkers), "--pod-cleanup-workers", strconv.Itoa(spec.PodCleanupWorkers))
	}
	if spec.Contestant == report.Argo {
		if spec.ArgoExecutorImage != "" {
			args = append(args, "--executor-image", spec.ArgoExecutorImage)
		}
		return spec.Argo, args, append(env, "ARGO_POD_STATUS_CAPTURE_FINALIZER=true", "DEFAULT_REQUEUE_TIME="+spec.RequeueTime)
	}
	if spec.ExecutorImage != "" {
		args = append(args, "--executor-image", spec.ExecutorImage)
	}
	if spec.ProfileDir != "" {
		args = append(args, "--pprof")
	}
	return spec.Tiphys, append(args, spec.TiphysArgs...), env
}

func controllerCommand(spec *Spec, namespace string) rig.Command {
	program, args, env := commandLine(spec, namespace)
	return rig.Command{Program: program, Args: args, Env: env, Probed: spec.Contestant == report.Tiphys}
}

// startController starts the contestant's controller and tells fail if it ends unasked.
func startController(command rig.Command, fail func(error)) (*rig.Controller, error) {
	c, err := rig.StartController(command)
	if err != nil {
		return nil, err
	}
	go func() {
		if <-c.Exited; !c.Ended() {
			fail(fmt.Errorf("the controller ended: %s", c.State()))
		}
	}()
	return c, nil
}
