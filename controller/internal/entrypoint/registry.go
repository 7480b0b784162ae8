package entrypoint

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn/kubernetes"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/tiphys-io/tiphys/workflow/engine"
)

// Registry returns a resolver that asks the image's registry. It uses the pod's
// pull secrets as far as the controller may read them, and never credentials of its own.
func Registry(client corev1client.CoreV1Interface) Resolver {
	return func(ctx context.Context, namespace string, need engine.EntrypointNeed) engine.Entrypoint {
		secrets, unread := pullSecrets(ctx, client, namespace, need)
		config, err := imageConfig(ctx, need.Image, secrets)
		switch {
		case err != nil && unread != nil:
			return engine.Entrypoint{Err: fmt.Errorf("%w (some pull secrets could not be read: %w)", err, unread)}
		case err != nil:
			return engine.Entrypoint{Err: err}
		}
		return engine.Entrypoint{Entrypoint: config.Entrypoint, Cmd: config.Cmd}
	}
}

func imageConfig(ctx context.Context, image string, secrets []corev1.Secret) (*v1.Config, error) {
	reference, err := name.ParseReference(image)
	if err != nil {
		return nil, err
	}
	keychain, err := kubernetes.NewFromPullSecrets(ctx, secrets)
	if err != nil {
		return nil, errors.New("a pull secret is malformed") // the cause might quote it
	}
	remoteImage, err := remote.Image(reference, remote.WithContext(ctx), remote.WithTransport(&ration{}), remote.WithAuthFromKeychain(keychain),
		remote.WithPlatform(v1.Platform{OS: "linux", Architecture: runtime.GOARCH}))
	if err != nil {
		return nil, withoutReply(err)
	}
	file, err := remoteImage.ConfigFile()
	if err != nil {
		return nil, withoutReply(err)
	}
	if len(strings.Join(slices.Concat(file.Config.Entrypoint, file.Config.Cmd), " ")) > maxCommand {
		return nil, fmt.Errorf("the image's entrypoint and command are longer than %d KiB", maxCommand>>10)
	}
	return &file.Config, nil
}

// pullSecrets returns the secrets that it could read, and why it could not read others.
func pullSecrets(ctx context.Context, client corev1client.CoreV1Interface, namespace string, need engine.EntrypointNeed) (secrets []corev1.Secret, unread error) {
	names := slices.Clone(need.PullSecrets)
	if len(names) == 0 { // a pod gets its account's secrets only if it names none
		account, err := client.ServiceAccounts(namespace).Get(ctx, cmp.Or(need.ServiceAccountName, "default"), metav1.GetOptions{})
		if err != nil {
			if apierrors.IsNotFound(err) {
				return nil, nil
			}
			return nil, err
		}
		for _, reference := range account.ImagePullSecrets {
			names = append(names, reference.Name)
		}
	}
	for _, secretName := range names {
		secret, err := client.Secrets(namespace).Get(ctx, secretName, metav1.GetOptions{})
		if err != nil {
			unread = err
			continue
		}
		secrets = append(secrets, *secret)
	}
	return secrets, unread
}
