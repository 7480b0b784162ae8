package entrypoint

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/tiphys-io/tiphys/internal/pullsecret"
	"github.com/tiphys-io/tiphys/workflow/engine"
)

// Registry returns a resolver that asks the image's registry. It uses the pod's
// pull secrets as far as the controller may read them, and never credentials of its own.
func Registry(client corev1client.CoreV1Interface) Resolver {
	return func(ctx context.Context, namespace string, need engine.EntrypointNeed) engine.Entrypoint {
		secrets := pullsecret.Read(ctx, client, namespace, need.ServiceAccountName, need.PullSecrets)
		config, err := imageConfig(ctx, need.Image, secrets)
		if err != nil {
			return engine.Entrypoint{Err: secrets.Explain(err)}
		}
		return engine.Entrypoint{Entrypoint: config.Entrypoint, Cmd: config.Cmd}
	}
}

func imageConfig(ctx context.Context, image string, secrets pullsecret.Set) (*v1.Config, error) {
	reference, err := name.ParseReference(image)
	if err != nil {
		return nil, err
	}
	keychain, err := secrets.Keychain(ctx)
	if err != nil {
		return nil, err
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
