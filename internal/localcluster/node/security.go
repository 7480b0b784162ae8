package node

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/internal/localcluster/images"
	"github.com/tiphys-io/tiphys/internal/localcluster/sandbox"
)

// security is what a container's security context, over its pod's, says about the user.
type security struct {
	user, group *int64
	groups      []uint32
	nonRoot     bool
}

func securityOf(pod *corev1.Pod, c *corev1.Container) security {
	outer := ptr.Deref(pod.Spec.SecurityContext, corev1.PodSecurityContext{})
	inner := ptr.Deref(c.SecurityContext, corev1.SecurityContext{})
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
	_, notNumber := strconv.Atoi(name)
	switch {
	case err != nil || !s.nonRoot:
	case user.UID == 0:
		err = errors.New("it has runAsNonRoot, and would run as root")
	case notNumber != nil:
		err = fmt.Errorf("it has runAsNonRoot, which Kubernetes cannot verify for the image's user %q; set runAsUser", name)
	}
	user.Groups = append(user.Groups, s.groups...)
	return user, home, err
}

// userOnHost is the security context's user, or else the image's. It is nil for root.
func (s security) userOnHost(image uint32) *sandbox.User {
	user := sandbox.User{UID: image, GID: image, Groups: s.groups}
	if s.user != nil {
		user.UID, user.GID = uint32(*s.user), 0
	}
	if s.group != nil {
		user.GID = uint32(*s.group)
	}
	if user.UID == 0 && user.GID == 0 && len(user.Groups) == 0 {
		return nil
	}
	return &user
}

// droppedCapabilities follows the runtimes: ALL is dropped first, then come the additions, and then the other drops.
func droppedCapabilities(c *corev1.Container) (dropped []string) {
	if c.SecurityContext == nil || c.SecurityContext.Capabilities == nil {
		return nil
	}
	add, drop := c.SecurityContext.Capabilities.Add, c.SecurityContext.Capabilities.Drop
	has := func(list []corev1.Capability, name string) bool {
		return slices.ContainsFunc(list, func(c corev1.Capability) bool { return strings.EqualFold(string(c), name) })
	}
	for name := range sandbox.Capabilities {
		if has(drop, name) || has(drop, "ALL") && !has(add, name) {
			dropped = append(dropped, name)
		}
	}
	return dropped
}

// shareWithGroup gives a volume's files to the pod's fsGroup, with at least those permissions, as a kubelet does.
func (r *podRun) shareWithGroup(dir string, permissions fs.FileMode) error {
	pod := r.bound.Spec.SecurityContext
	usersDiffer := os.Geteuid() == 0 && !r.node.opts.Unconfined // Only root can map more than one.
	if pod == nil || pod.FSGroup == nil || !usersDiffer {
		return nil
	}
	root, err := os.OpenRoot(dir) // Another pod may be changing a claim.
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	return fs.WalkDir(root.FS(), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type() != fs.ModeSymlink {
			err = shareFile(root, path, int(*pod.FSGroup), permissions)
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	})
}

func shareFile(root *os.Root, path string, group int, permissions fs.FileMode) error {
	info, err := root.Lstat(path)
	if err != nil {
		return err
	}
	if info.IsDir() {
		permissions |= fs.ModeSetgid | 0o110
	}
	_ = root.Lchown(path, -1, group) // The root of a user namespace may lack the ID.
	return root.Chmod(path, info.Mode()|permissions)
}
