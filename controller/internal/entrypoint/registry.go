package entrypoint

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/utils/lru"

	"github.com/tiphys-io/tiphys/internal/kube/pullsecret"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
)

// Registry returns a resolver that asks the image's registry. It uses the pod's
// pull secrets as far as the controller may read them, and never credentials of its own.
func Registry(client corev1client.CoreV1Interface) Resolver {
	byDigest := lru.New(cacheSize)
	return func(ctx context.Context, namespace string, need facts.EntrypointNeed) facts.Entrypoint {
		secrets := pullsecret.Read(ctx, client, namespace, need.ServiceAccountName, need.PullSecrets)
		transport := &ration{}
		answer, err := lookUpImage(ctx, need.Image, secrets, transport, byDigest)
		if err == nil {
			return answer
		}
		err = secrets.Explain(err)
		if isRetryable(err) {
			err = &facts.RegistryUnavailable{Need: need, Err: err, RetryAt: time.Now().Add(time.Duration(transport.retryAfter.Load()))}
		}
		return facts.Entrypoint{Err: err}
	}
}

// lookUpImage fetches each version of an image once. Docker Hub counts a GET of a manifest as a pull, but not the
// HEAD that says which version a name stands for. That HEAD also proves that these credentials may read the image.
func lookUpImage(
	ctx context.Context, image string, secrets pullsecret.Set, transport *ration, byDigest *lru.Cache,
) (facts.Entrypoint, error) {
	reference, err := name.ParseReference(image)
	if err != nil {
		return facts.Entrypoint{}, err
	}
	keychain, err := secrets.Keychain(ctx)
	if err != nil {
		return facts.Entrypoint{}, err
	}
	puller, err := remote.NewPuller(remote.WithTransport(transport), remote.WithAuthFromKeychain(keychain),
		remote.WithRetryStatusCodes([]int{}...)) // the cache decides when to try again
	if err != nil {
		return facts.Entrypoint{}, err
	}
	// Any other refusal of a HEAD is left to the GET, whose reply has a reason.
	if head, err := puller.Head(ctx, reference); err == nil {
		if known, ok := byDigest.Get(versionOf(reference, head.Digest)); ok {
			return known.(facts.Entrypoint), nil
		}
	} else if err = withoutReply(err); isRetryable(err) {
		return facts.Entrypoint{}, err
	}
	manifest, err := puller.Get(ctx, reference)
	if err != nil {
		return facts.Entrypoint{}, withoutReply(err)
	}
	linux, err := linuxImage(manifest)
	if err != nil {
		return facts.Entrypoint{}, withoutReply(err)
	}
	file, err := linux.ConfigFile()
	if err != nil {
		return facts.Entrypoint{}, withoutReply(err)
	}
	answer := facts.Entrypoint{Entrypoint: file.Config.Entrypoint, Cmd: file.Config.Cmd}
	if len(strings.Join(slices.Concat(answer.Entrypoint, answer.Cmd), " ")) > maxCommand {
		return facts.Entrypoint{}, fmt.Errorf("the image's entrypoint and command are longer than %d KiB", maxCommand>>10)
	}
	byDigest.Add(versionOf(reference, manifest.Digest), answer)
	return answer, nil
}

func versionOf(reference name.Reference, digest v1.Hash) string {
	return reference.Context().Name() + "@" + digest.String()
}

// linuxImage prefers, of several Linux images, the one for the controller's architecture.
func linuxImage(manifest *remote.Descriptor) (v1.Image, error) {
	if !manifest.MediaType.IsIndex() {
		return manifest.Image()
	}
	index, err := manifest.ImageIndex()
	if err != nil {
		return nil, err
	}
	listing, err := index.IndexManifest()
	if err != nil {
		return nil, err
	}
	images := slices.DeleteFunc(listing.Manifests, func(d v1.Descriptor) bool {
		return d.Platform != nil && d.Platform.OS != "linux"
	})
	if len(images) == 0 {
		return nil, errGarbled
	}
	own := slices.IndexFunc(images, func(d v1.Descriptor) bool {
		return d.Platform != nil && d.Platform.Architecture == runtime.GOARCH
	})
	return index.Image(images[max(own, 0)].Digest)
}
