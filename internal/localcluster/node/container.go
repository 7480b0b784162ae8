package node

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/internal/localcluster/images"
	"github.com/tiphys-io/tiphys/internal/localcluster/sandbox"
)

const (
	exitNotFound   = 127 // As shells and the executor report a missing program.
	exitStartError = 128
)

type role int

const (
	roleInit role = iota
	roleSidecar
	roleMain
)

// A container goes from waiting to running to ended, once. The values that state points to are
// shared with reported statuses, so they are replaced and never modified.
type container struct {
	spec    *corev1.Container
	role    role
	image   *images.Image // Nil unless it is pulled. It may be read once the pod's pulls have ended.
	state   corev1.ContainerState
	health  health
	process *sandbox.Process
}

type exit struct {
	container *container
	state     corev1.ContainerStateTerminated
}

func containersOf(pod *corev1.Pod) []*container {
	reason := "ContainerCreating"
	if len(pod.Spec.InitContainers) > 0 {
		reason = "PodInitializing"
	}
	var containers []*container
	for i, spec := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		c := &container{spec: &spec, role: roleInit}
		if i >= len(pod.Spec.InitContainers) {
			c.role = roleMain
		} else if ptr.Deref(spec.RestartPolicy, "") == corev1.ContainerRestartPolicyAlways {
			c.role = roleSidecar
		}
		c.wait(reason, "")
		containers = append(containers, c)
	}
	return containers
}

func (c *container) waiting() bool   { return c.state.Waiting != nil }
func (c *container) running() bool   { return c.state.Running != nil }
func (c *container) ended() bool     { return c.state.Terminated != nil }
func (c *container) ready() bool     { return c.running() && c.health.ready }
func (c *container) succeeded() bool { return c.ended() && c.state.Terminated.ExitCode == 0 }

func (c *container) letsNextStart() bool {
	switch c.role {
	case roleInit:
		return c.succeeded()
	case roleSidecar:
		return c.ended() || c.health.started
	}
	return c.ended() || !c.health.inHook
}

func (c *container) wait(reason, message string) {
	c.state = corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason, Message: message}}
}

func (c *container) finish(state corev1.ContainerStateTerminated) {
	c.state = corev1.ContainerState{Terminated: &state}
}

func (c *container) status() corev1.ContainerStatus {
	ready := c.ready()
	if c.role == roleInit {
		ready = c.succeeded()
	}
	return corev1.ContainerStatus{
		Name: c.spec.Name, Image: c.spec.Image, State: c.state, Ready: ready, Started: ptr.To(c.running() && c.health.started),
	}
}

// start leaves c running, ended because it cannot start, or waiting for an object that it refers to.
func (r *podRun) start(ctx context.Context, c *container) {
	refs := &references{api: r.api, pod: r.bound, read: map[objectRef]map[string][]byte{}}
	if err := r.prepareVolumes(ctx, refs); err != nil {
		c.wait("ContainerCreating", err.Error())
		return
	}
	env, err := refs.environment(ctx, c.spec)
	if err != nil {
		c.wait("CreateContainerConfigError", err.Error())
		return
	}
	now := metav1.Now()
	if err := r.launch(c, env, now); err != nil {
		c.finish(corev1.ContainerStateTerminated{
			ExitCode: exitStartError, Reason: "StartError", Message: err.Error(), StartedAt: now, FinishedAt: metav1.Now(),
		})
		return
	}
	c.state = corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: now}}
}

// launch starts c's process, whose end arrives on r.exits.
func (r *podRun) launch(c *container, env environment, startedAt metav1.Time) error {
	log, err := r.node.logs.create(r.dir.log(c.spec.Name))
	if err != nil {
		return err
	}
	spec, err := r.sandboxSpec(c, env)
	if err == nil {
		c.process, err = sandbox.Start(spec, &log.stdout, &log.stderr)
	}
	if _, missing := errors.AsType[sandbox.MissingProgramError](err); missing {
		err = errors.New(r.node.withPullAdvice(err.Error()))
	}
	if err != nil {
		return errors.Join(err, log.close())
	}
	limit := maxPodMessageBytes / len(r.containers)
	r.processes.Store(c.spec.Name, c.process)
	stopProbes := r.startProbes(c)
	go func() {
		code := c.process.Wait()
		stopProbes()
		r.processes.Delete(c.spec.Name)
		state := corev1.ContainerStateTerminated{
			ExitCode: int32(code), Reason: "Completed", StartedAt: startedAt, FinishedAt: metav1.Now(),
		}
		if code != 0 {
			state.Reason = "Error"
		}
		if err := log.close(); err != nil {
			r.log.WithError(err).Warnf("The log of container %s is incomplete", c.spec.Name)
		}
		state.Message = terminationMessage(r.dir, c.spec, code, limit)
		if code == exitNotFound {
			state.Message = r.node.withPullAdvice(state.Message)
		}
		r.exits <- exit{c, state}
	}()
	return nil
}
