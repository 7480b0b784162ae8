package node

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/internal/cluster/images"
	"github.com/tiphys-io/tiphys/internal/cluster/sandbox"
)

// security is what a container's security context, over its pod's, says about the user.
type security struct {
	user, group *int64
	groups      []uint32
	nonRoot     bool
}

func securityOf(pod *corev1.Pod, c *corev1.Container) security {
	outer, inner := ptr.Deref(pod.Spec.SecurityContext, corev1.PodSecurityContext{}), ptr.Deref(c.SecurityContext, corev1.SecurityContext{})
	s := security{
		user:    cmp.Or(inner.RunAsUser, outer.RunAsUser),
		group:   cmp.Or(inner.RunAsGroup, outer.RunAsGroup),
		nonRoot: ptr.Deref(cmp.Or(inner.RunAsNonRoot, outer.RunAsNonRoot), false),
	}
	for _, id := range outer.SupplementalGroups {
		s.groups = append(s.groups, uint32(id))
	}
	if outer.FSGroup != nil {
		s.groups = append(s.groups, uint32(*outer.FSGroup))
	}
	return s
}

// userIn lets the security context override the image's user, as a kubelet does.
func (s security) userIn(image *images.Image) (_ sandbox.User, home string, _ error) {
	name, group, _ := strings.Cut(image.Config.User, ":")
	if s.user != nil {
		name, group = strconv.FormatInt(*s.user, 10), ""
	}
	if s.group != nil {
		group = strconv.FormatInt(*s.group, 10)
	}
	user, home, err := image.LookUpUser(name, group)
	switch _, notNumber := strconv.Atoi(name); {
	case err != nil || !s.nonRoot:
	case user.UID == 0:
		err = errors.New("it has runAsNonRoot, and would run as root")
	case notNumber != nil:
		err = fmt.Errorf("it has runAsNonRoot, which Kubernetes cannot verify for the image's user %q; set runAsUser", name)
	}
	user.Groups = append(user.Groups, s.groups...)
	return user, home, err
}

// userOnHost is nil, for root, unless the security context names a user.
func (s security) userOnHost() *sandbox.User {
	if s.user == nil {
		return nil
	}
	return &sandbox.User{UID: uint32(*s.user), GID: uint32(ptr.Deref(s.group, 0)), Groups: s.groups}
}

// shareWithGroup lets the pod's fsGroup read the files of a projected volume. That matters only
// where containers can differ in their user: in pulled images, and if the node is root.
func (r *podRun) shareWithGroup(dir string) error {
	pod := r.bound.Spec.SecurityContext
	if pod == nil || pod.FSGroup == nil || r.node.opts.Pull == nil || os.Geteuid() != 0 {
		return nil
	}
	return filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		_ = os.Chown(path, -1, int(*pod.FSGroup)) // The root of a user namespace may lack the ID.
		return os.Chmod(path, info.Mode()|0o440)
	})
}
