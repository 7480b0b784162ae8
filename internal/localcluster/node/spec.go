package node

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/internal/localcluster/sandbox"
	"github.com/tiphys-io/tiphys/internal/runtime/apistep"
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
	defaults["KUBERNETES_SERVICE_HOST"] = r.node.server.Hostname()
	defaults["KUBERNETES_SERVICE_PORT"] = r.node.server.Port()
	if spec.Unconfined {
		defaults[apistep.AccountDirVariable] = apistep.AccountDir // The sandbox rewrites it to the real place.
	}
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

const (
	defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	aliasDir    = "/run/tiphys-node/bin"
)

// hostPrograms are the host's programs, which containers run when images are not pulled.
type hostPrograms struct {
	path   string
	mounts []sandbox.Mount
}

// findHostPrograms supplies "python", which images have and many hosts lack, from dir. It is an
// entry in PATH and not a changed command, so that the executor and scripts find it too.
func findHostPrograms(dir string) (hostPrograms, error) {
	programs := hostPrograms{path: cmp.Or(os.Getenv("PATH"), defaultPath)}
	if isInstalled("python") || !isInstalled("python3") {
		return programs, nil
	}
	programs.path += ":" + aliasDir
	programs.mounts = []sandbox.Mount{{Source: dir, Target: aliasDir, ReadOnly: true}}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return programs, err
	}
	return programs, os.WriteFile(filepath.Join(dir, "python"), []byte("#!/bin/sh\nexec python3 \"$@\"\n"), 0o755)
}

func isInstalled(program string) bool {
	_, err := exec.LookPath(program)
	return err == nil
}

// useHost completes spec, whose command line is the container's own, for a container that runs the
// host's programs. It returns the variables that an image would give.
func (r *podRun) useHost(spec *sandbox.Spec, c *container) (environment, error) {
	image := r.node.opts.Images[c.spec.Image]
	spec.Args = commandLine(c.spec, spec.Args, image.Entrypoint, nil)
	if len(spec.Args) == 0 {
		message := fmt.Sprintf("container %q needs a command, as the entrypoint of %q is unknown", c.spec.Name, c.spec.Image)
		return nil, errors.New(r.node.withPullAdvice(message))
	}
	if !r.node.opts.Unconfined {
		spec.User = securityOf(r.bound, c.spec).userOnHost(image.User)
	}
	spec.Hide = r.node.opts.Hide
	mounts := slices.Clone(r.node.programs.mounts)
	for target, source := range image.Programs {
		mounts = append(mounts, sandbox.Mount{Source: source, Target: target, ReadOnly: true})
	}
	spec.Mounts = append(mounts, spec.Mounts...)
	return environment{"PATH": r.node.programs.path}, nil
}

// withPullAdvice appends the advice to use --pull to a message, which may be empty, about a missing program.
func (n *Node) withPullAdvice(message string) string {
	if n.opts.Pull != nil {
		return message
	}
	// A final newline stays, since it may end the executor's report.
	if message != "" && !strings.HasSuffix(message, "\n") {
		message += " "
	}
	return message + "(this machine's programs stand in for images; pass --pull to run the image itself)"
}
