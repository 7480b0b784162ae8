package node

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/tiphys-io/tiphys/internal/localcluster/sandbox"
)

var supportedVolumes = []string{"configMap", "downwardAPI", "emptyDir", "persistentVolumeClaim", "projected", "secret"}

// A volume is a directory of the host, ready to be mounted.
type volume struct {
	dir      string
	readOnly bool
}

// checkSupported refuses a pod that no waiting could make runnable.
func checkSupported(pod *corev1.Pod) error {
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		// The names of containers and volumes become file names.
		if problems := validation.IsDNS1123Label(c.Name); len(problems) > 0 {
			return fmt.Errorf("container name %q: %s", c.Name, problems[0])
		}
		for _, mount := range c.VolumeMounts {
			if err := checkVolume(pod, mount.Name); err != nil {
				return fmt.Errorf("container %q mounts volume %q: %w", c.Name, mount.Name, err)
			}
		}
	}
	return nil
}

func checkVolume(pod *corev1.Pod, name string) error {
	if problems := validation.IsDNS1123Label(name); len(problems) > 0 {
		return errors.New(problems[0])
	}
	i := volumeIndex(pod, name)
	if i < 0 {
		return errors.New("the pod has no such volume")
	}
	// The JSON form names the source's kind as its author wrote it.
	kinds, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&pod.Spec.Volumes[i].VolumeSource)
	if err != nil {
		return err
	}
	for _, kind := range slices.Sorted(maps.Keys(kinds)) {
		if !slices.Contains(supportedVolumes, kind) {
			return fmt.Errorf("the local node does not support %s volumes, only %s", kind, strings.Join(supportedVolumes, ", "))
		}
	}
	return nil
}

func volumeIndex(pod *corev1.Pod, name string) int {
	return slices.IndexFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == name })
}

// prepareVolumes sets up each volume that any container mounts, unless an earlier call has.
func (r *podRun) prepareVolumes(ctx context.Context, refs *references) error {
	for _, c := range r.containers {
		for _, mount := range c.spec.VolumeMounts {
			if _, ok := r.volumes[mount.Name]; ok {
				continue
			}
			v, err := r.prepareVolume(ctx, refs, mount.Name)
			if err != nil {
				return fmt.Errorf("volume %q: %w", mount.Name, err)
			}
			r.volumes[mount.Name] = v
		}
	}
	return r.prepareAccount(ctx, refs)
}

func (r *podRun) prepareVolume(ctx context.Context, refs *references, name string) (volume, error) {
	source := r.bound.Spec.Volumes[volumeIndex(r.bound, name)].VolumeSource // checkSupported has found it.
	v := volume{dir: r.dir.volume(name)}
	if projection := asProjection(source); projection != nil {
		v.readOnly = true
		if err := refs.project(ctx, projection, v.dir); err != nil {
			return v, err
		}
		return v, r.shareWithGroup(v.dir, 0o440)
	}
	mode := fs.FileMode(0o777)
	if ref := source.PersistentVolumeClaim; ref != nil {
		claim, err := r.api.PersistentVolumeClaims(r.bound.Namespace).Get(ctx, ref.ClaimName, metav1.GetOptions{})
		if err != nil {
			return v, err
		}
		v = volume{dir: r.node.claimDir(claim.UID), readOnly: ref.ReadOnly}
		mode = 0o755 // As on a new disk.
	}
	if err := makeVolumeDir(v.dir, mode); err != nil || v.readOnly {
		return v, err
	}
	return v, r.shareWithGroup(v.dir, 0o660)
}

// makeVolumeDir sets the mode whatever the umask, and leaves a directory that exists as it is.
func makeVolumeDir(dir string, mode fs.FileMode) error {
	if err := os.MkdirAll(filepath.Dir(dir), 0o700); err != nil {
		return err
	}
	err := os.Mkdir(dir, mode)
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return os.Chmod(dir, mode)
}

func (r *podRun) volumeMounts(c *corev1.Container, env environment) ([]sandbox.Mount, error) {
	var mounts []sandbox.Mount
	for _, mount := range c.VolumeMounts {
		v, sub := r.volumes[mount.Name], mount.SubPath
		if mount.SubPathExpr != "" {
			sub = env.expand(mount.SubPathExpr)
		}
		source, err := subPath(v.dir, sub)
		if err != nil {
			return nil, fmt.Errorf("subPath %q of volume %q: %w", sub, mount.Name, err)
		}
		mounts = append(mounts, sandbox.Mount{Source: source, Target: mount.MountPath, ReadOnly: v.readOnly || mount.ReadOnly})
	}
	return append(mounts, r.accountMounts(c)...), nil
}

// subPath returns sub's place in dir, where it creates a directory if there is nothing. A path or
// a symbolic link that leads out of dir is an error.
func subPath(dir, sub string) (string, error) {
	if sub == "" {
		return dir, nil
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return "", err
	}
	defer func() { _ = root.Close() }()
	volume, err := root.Stat(".")
	if err != nil {
		return "", err
	}
	_, err = root.Stat(sub)
	if errors.Is(err, fs.ErrNotExist) {
		err = root.MkdirAll(sub, 0o777)
		if err == nil {
			err = root.Chmod(sub, volume.Mode()) // Whatever the umask, as a kubelet does.
		}
	}
	if err != nil {
		return "", err
	}
	// Not filepath.Join, which would apply ".." before the links that precede it.
	return filepath.EvalSymlinks(dir + "/" + sub)
}
