package node

import (
	"context"
	"fmt"
	"net/url"
	"path"
	"slices"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/internal/localcluster/sandbox"
	"github.com/tiphys-io/tiphys/internal/runtime/apistep"
)

// tokenSeconds outlasts any pod, since files are written once. A token ends with its pod instead.
const tokenSeconds = 10 * 365 * 24 * 3600

// apiAccess is what a container is told about the API server.
type apiAccess struct {
	env environment
	ca  string
}

func newAPIAccess(config *rest.Config, unconfined bool) (apiAccess, error) {
	server, err := url.Parse(config.Host)
	if err != nil {
		return apiAccess{}, fmt.Errorf("read the API server's address: %w", err)
	}
	env := environment{"KUBERNETES_SERVICE_HOST": server.Hostname(), "KUBERNETES_SERVICE_PORT": server.Port()}
	if unconfined {
		env[apistep.AccountDirVariable] = apistep.AccountDir // The sandbox rewrites it to the real place.
	}
	return apiAccess{env, string(config.CAData)}, nil
}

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
		{path: corev1.ServiceAccountRootCAKey, content: r.node.access.ca},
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
