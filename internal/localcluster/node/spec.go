package node

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/internal/localcluster/sandbox"
)

const maxHostname = 63

// sandboxSpec translates a container for the sandbox.
func (r *podRun) sandboxSpec(c *container, env environment) (sandbox.Spec, error) {
	mounts, err := r.volumeMounts(c.spec, env)
	if err != nil {
		return sandbox.Spec{}, err
	}
	messageMount, err := createTerminationLog(r.dir, c.spec)
	if err != nil {
		return sandbox.Spec{}, err
	}
	spec := sandbox.Spec{
		WorkingDir: c.spec.WorkingDir,
		Hostname:   hostnameOf(r.bound),
		Mounts:     append(mounts, messageMount),
		Scratch:    r.dir.scratch(c.spec.Name),
		Unconfined: r.node.opts.Unconfined,

		DropCapabilities: droppedCapabilities(c.spec),
	}
	for _, arg := range slices.Concat(c.spec.Command, c.spec.Args) {
		spec.Args = append(spec.Args, env.expand(arg))
	}
	use := r.useHost
	if c.image != nil {
		use = r.useImage
	}
	defaults, err := use(&spec, c)
	if err != nil {
		return sandbox.Spec{}, err
	}
	defaults["HOSTNAME"] = spec.Hostname
	maps.Copy(defaults, r.node.access.env)
	spec.Env = env.list(defaults)
	return spec, nil
}

// commandLine applies Kubernetes's rules to own, which is c's command and args: a command replaces
// the image's entrypoint and cmd, and args replace its cmd.
func commandLine(c *corev1.Container, own, entrypoint, cmd []string) []string {
	switch {
	case len(c.Command) > 0:
		return own
	case len(c.Args) > 0:
		return slices.Concat(entrypoint, own)
	}
	return slices.Concat(entrypoint, cmd)
}

func hostnameOf(pod *corev1.Pod) string {
	name := cmp.Or(pod.Spec.Hostname, pod.Name)
	return strings.TrimRight(name[:min(len(name), maxHostname)], "-.")
}
