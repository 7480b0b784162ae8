package node

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/internal/kube/pullsecret"
	"github.com/tiphys-io/tiphys/internal/localcluster/images"
	"github.com/tiphys-io/tiphys/internal/localcluster/sandbox"
)

// reasonPullFailed is the kubelet's reason. Unlike a kubelet, this node fails the pod instead of retrying.
const reasonPullFailed = "ErrImagePull"

// In a command line, these stand for the entrypoint and the cmd of the container's pulled image.
// A pod that has them can be made without asking a registry.
const (
	ImageEntrypoint = "tiphys.io/image-entrypoint"
	ImageCmd        = "tiphys.io/image-cmd"
)

// startPulls pulls the pod's images in the background, and reports on r.pulled. No container starts until all are
// pulled, so none waits for a container whose pull has failed.
func (r *podRun) startPulls(ctx context.Context) {
	var wanted []*container
	for _, c := range r.containers {
		if _, own := r.node.opts.Images[c.spec.Image]; !own && r.node.opts.Pull != nil {
			wanted = append(wanted, c)
		}
	}
	if len(wanted) == 0 || r.stopping() {
		return
	}
	pulled := make(chan error, 1)
	r.pulled = pulled
	go func() {
		spec := &r.bound.Spec
		names := pullsecret.Names(spec.ImagePullSecrets)
		secrets := pullsecret.Read(ctx, r.api, r.bound.Namespace, spec.ServiceAccountName, names)
		pulls, ctx := errgroup.WithContext(ctx)
		for _, c := range wanted {
			pulls.Go(func() (err error) {
				request := images.Request{Image: c.spec.Image, Policy: c.spec.ImagePullPolicy, Secrets: secrets}
				c.image, err = r.node.opts.Pull.Pull(ctx, request)
				return err
			})
		}
		pulled <- pulls.Wait()
	}()
}

// useImage completes spec, whose command line is the container's own, from a pulled image.
// It returns the variables that the image gives.
func (r *podRun) useImage(spec *sandbox.Spec, c *container) (environment, error) {
	config := &c.image.Config
	spec.Args = commandLine(c.spec, spec.Args, config.Entrypoint, config.Cmd)
	if i := slices.Index(spec.Args, ImageCmd); i >= 0 {
		spec.Args = slices.Replace(spec.Args, i, i+1, config.Cmd...)
	}
	if i := slices.Index(spec.Args, ImageEntrypoint); i >= 0 {
		if spec.Args = slices.Replace(spec.Args, i, i+1, config.Entrypoint...); len(spec.Args) == i {
			spec.Args = nil
		}
	}
	if len(spec.Args) == 0 {
		return nil, fmt.Errorf("container %q needs a command, as the image %q has no entrypoint or cmd",
			c.spec.Name, c.spec.Image)
	}
	spec.WorkingDir = cmp.Or(spec.WorkingDir, config.WorkingDir)
	user, home, err := securityOf(r.bound, c.spec).userIn(c.image)
	if err != nil {
		return nil, fmt.Errorf("container %q: %w", c.spec.Name, err)
	}
	spec.User = &user
	spec.Image = &sandbox.Image{Root: c.image.Root, Files: networkFiles(r.bound), Loader: r.node.opts.Loader}

	env := environment{"PATH": defaultPath, "HOME": home}
	for _, entry := range config.Env {
		if name, value, ok := strings.Cut(entry, "="); ok {
			env[name] = value
		}
	}
	return env, nil
}

// networkFiles are the host's, since pods share its network.
func networkFiles(pod *corev1.Pod) map[string][]byte {
	// A host may lack either file.
	resolver, _ := os.ReadFile("/etc/resolv.conf")
	known, _ := os.ReadFile("/etc/hosts")
	hosts := fmt.Appendf(nil, "%s\tlocalhost\n%[1]s\t%s\n", address, hostnameOf(pod))
	for _, alias := range pod.Spec.HostAliases {
		hosts = fmt.Appendf(hosts, "%s\t%s\n", alias.IP, strings.Join(alias.Hostnames, " "))
	}
	return map[string][]byte{
		"/etc/hostname":    []byte(hostnameOf(pod) + "\n"),
		"/etc/hosts":       append(hosts, known...),
		"/etc/resolv.conf": resolver,
	}
}
