package node

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/internal/localcluster/sandbox"
	"github.com/tiphys-io/tiphys/internal/runtime/apistep"
)

type projectedFile struct {
	path    string
	content string
	mode    *int32
}

// asProjection returns the projected volume that equals a volume of files, and nil for any other.
func asProjection(source corev1.VolumeSource) *corev1.ProjectedVolumeSource {
	var only corev1.VolumeProjection
	var mode *int32
	switch {
	case source.ConfigMap != nil:
		v := source.ConfigMap
		only.ConfigMap = &corev1.ConfigMapProjection{
			LocalObjectReference: v.LocalObjectReference, Items: v.Items, Optional: v.Optional,
		}
		mode = v.DefaultMode
	case source.Secret != nil:
		v := source.Secret
		only.Secret = &corev1.SecretProjection{Items: v.Items, Optional: v.Optional}
		only.Secret.Name = v.SecretName
		mode = v.DefaultMode
	case source.DownwardAPI != nil:
		only.DownwardAPI = &corev1.DownwardAPIProjection{Items: source.DownwardAPI.Items}
		mode = source.DownwardAPI.DefaultMode
	default:
		return source.Projected
	}
	return &corev1.ProjectedVolumeSource{Sources: []corev1.VolumeProjection{only}, DefaultMode: mode}
}

// project writes a volume's files into dir.
func (r *references) project(ctx context.Context, volume *corev1.ProjectedVolumeSource, dir string) error {
	var files []projectedFile
	for _, source := range volume.Sources {
		more, err := r.files(ctx, source)
		if err != nil {
			return err
		}
		files = append(files, more...)
	}
	return writeFiles(dir, ptr.Deref(volume.DefaultMode, corev1.ProjectedVolumeSourceDefaultMode), files)
}

func writeFiles(dir string, defaultMode int32, files []projectedFile) error {
	if err := makeReadableDir(dir, "."); err != nil {
		return err
	}
	for _, file := range files {
		if err := file.write(dir, defaultMode); err != nil {
			return err
		}
	}
	return nil
}

func (f projectedFile) write(dir string, defaultMode int32) error {
	if !filepath.IsLocal(f.path) {
		return fmt.Errorf("the path %q is not inside the volume", f.path)
	}
	path := filepath.Join(dir, f.path)
	if err := makeReadableDir(dir, filepath.Dir(f.path)); err != nil {
		return err
	}
	if err := os.WriteFile(path, []byte(f.content), 0o600); err != nil {
		return err
	}
	return os.Chmod(path, fs.FileMode(ptr.Deref(f.mode, defaultMode)).Perm())
}

// makeReadableDir creates sub in dir, and lets any user reach it from there, whatever the umask.
func makeReadableDir(dir, sub string) error {
	err := os.MkdirAll(filepath.Join(dir, sub), 0o755)
	for ; err == nil && sub != "."; sub = filepath.Dir(sub) {
		err = os.Chmod(filepath.Join(dir, sub), 0o755)
	}
	return cmp.Or(err, os.Chmod(dir, 0o755))
}

func (r *references) files(ctx context.Context, source corev1.VolumeProjection) ([]projectedFile, error) {
	switch {
	case source.ConfigMap != nil:
		return r.objectFiles(ctx, configMapRef(source.ConfigMap.Name), source.ConfigMap.Items, source.ConfigMap.Optional)
	case source.Secret != nil:
		return r.objectFiles(ctx, secretRef(source.Secret.Name), source.Secret.Items, source.Secret.Optional)
	case source.DownwardAPI != nil:
		return r.downwardFiles(source.DownwardAPI.Items)
	case source.ServiceAccountToken != nil:
		token, err := r.tokenFile(ctx, source.ServiceAccountToken)
		return []projectedFile{token}, err
	}
	return nil, nil // Certificates: the cluster issues none.
}

func (r *references) objectFiles(
	ctx context.Context, ref objectRef, items []corev1.KeyToPath, optional *bool,
) ([]projectedFile, error) {
	data, err := r.data(ctx, ref, optional)
	if err != nil {
		return nil, err
	}
	if len(items) == 0 {
		for key := range data {
			items = append(items, corev1.KeyToPath{Key: key, Path: key})
		}
	}
	var files []projectedFile
	for _, item := range items {
		content, ok, err := r.key(ctx, ref, item.Key, optional)
		if err != nil {
			return nil, err
		}
		if ok {
			files = append(files, projectedFile{item.Path, content, item.Mode})
		}
	}
	return files, nil
}

func (r *references) downwardFiles(items []corev1.DownwardAPIVolumeFile) ([]projectedFile, error) {
	var files []projectedFile
	for _, item := range items {
		var content string
		var err error
		if item.FieldRef != nil {
			content, err = r.field(item.FieldRef.FieldPath)
		} else if item.ResourceFieldRef != nil {
			content, err = r.resourceField(item.ResourceFieldRef, "")
		}
		if err != nil {
			return nil, err
		}
		files = append(files, projectedFile{item.Path, content, item.Mode})
	}
	return files, nil
}

// tokenSeconds outlasts any pod, since files are written once. A token ends with its pod instead.
const tokenSeconds = 10 * 365 * 24 * 3600

// tokenFile requests a token of the pod's service account, for the API server unless an audience is named.
func (r *references) tokenFile(ctx context.Context, source *corev1.ServiceAccountTokenProjection) (projectedFile, error) {
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{
		ExpirationSeconds: ptr.To[int64](tokenSeconds),
		BoundObjectRef: &authenticationv1.BoundObjectReference{
			APIVersion: "v1", Kind: "Pod", Name: r.pod.Name, UID: r.pod.UID,
		},
	}}
	if source.Audience != "" {
		request.Spec.Audiences = []string{source.Audience}
	}
	account := r.pod.Spec.ServiceAccountName
	request, err := r.api.ServiceAccounts(r.pod.Namespace).CreateToken(ctx, account, request, metav1.CreateOptions{})
	if err != nil {
		return projectedFile{}, fmt.Errorf("request a token of service account %q: %w", account, err)
	}
	return projectedFile{path: source.Path, content: request.Status.Token}, nil
}

// prepareAccount writes the files that Kubernetes mounts in every container, unless the pod opts out.
func (r *podRun) prepareAccount(ctx context.Context, refs *references) error {
	if r.hasAccount || !ptr.Deref(r.bound.Spec.AutomountServiceAccountToken, true) {
		return nil
	}
	token, err := refs.tokenFile(ctx, &corev1.ServiceAccountTokenProjection{Path: corev1.ServiceAccountTokenKey})
	if err != nil {
		return err
	}
	err = writeFiles(r.dir.account(), corev1.ProjectedVolumeSourceDefaultMode, []projectedFile{
		token,
		{path: corev1.ServiceAccountRootCAKey, content: r.node.ca},
		{path: corev1.ServiceAccountNamespaceKey, content: r.bound.Namespace},
	})
	r.hasAccount = err == nil
	return err
}

// accountMounts mounts the service account's files, unless the container has its own mount at that path.
func (r *podRun) accountMounts(c *corev1.Container) []sandbox.Mount {
	taken := slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool {
		return path.Clean(m.MountPath) == apistep.AccountDir
	})
	if !r.hasAccount || taken {
		return nil
	}
	return []sandbox.Mount{{Source: r.dir.account(), Target: apistep.AccountDir, ReadOnly: true}}
}
