package images

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	"golang.org/x/sync/singleflight"

	"github.com/tiphys-io/tiphys/internal/kube/pullsecret"
)

var hostPlatform = v1.Platform{OS: "linux", Architecture: runtime.GOARCH}

// A registry is a client for one image reference, with its credentials.
type registry struct {
	ref         name.Reference
	secrets     pullsecret.Set
	idleTimeout time.Duration

	mu     sync.Mutex
	puller *remote.Puller // Set at the first use.
}

// unavailableError is an error that says nothing about the image, so a cached copy may be used.
type unavailableError struct{ error }

func (e unavailableError) Unwrap() error { return e.error }

func (r *registry) connect(ctx context.Context) (*remote.Puller, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.puller != nil {
		return r.puller, nil
	}
	secrets, err := r.secrets.Keychain(ctx)
	if err != nil {
		return nil, err
	}
	// A credential helper cannot be interrupted, so it keeps running if ctx ends.
	auth, err := share(ctx, new(singleflight.Group), "", func() (authn.Authenticator, error) {
		return authn.NewMultiKeychain(secrets, authn.DefaultKeychain).Resolve(r.ref.Context())
	})
	if err != nil {
		return nil, unavailableError{fmt.Errorf("get your credentials for %s from Docker's configuration: %w", r.host(), err)}
	}
	r.puller, err = remote.NewPuller(remote.WithAuth(auth), remote.WithPlatform(hostPlatform), remote.WithUserAgent("tiphys"))
	return r.puller, err
}

func (r *registry) host() string { return r.ref.Context().RegistryStr() }

// lookUp returns the manifest that the name resolves to. It returns known, which may be nil, if that is still current.
func (r *registry) lookUp(ctx context.Context, known *manifest) (*manifest, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, r.idleTimeout, r.idleError())
	defer cancel()
	puller, err := r.connect(ctx)
	if err != nil {
		return nil, err
	}
	if known != nil {
		// Unlike a GET, this does not count against Docker Hub's limit on pulls.
		if head, err := puller.Head(ctx, r.ref); err == nil && head.Digest == known.Digest {
			return known, nil
		}
	}
	found, err := puller.Get(ctx, r.ref)
	if err != nil {
		return nil, r.explain(ctx, err)
	}
	return readManifest(found)
}

func (r *registry) idleError() error {
	return fmt.Errorf("the registry %s sent nothing for %s", r.host(), r.idleTimeout)
}

// explain says what a failed request means to the user.
func (r *registry) explain(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return unavailableError{context.Cause(ctx)}
	}
	answer, ok := errors.AsType[*transport.Error](err)
	if !ok {
		if cause, ok := errors.AsType[*net.OpError](err); ok {
			err = cause // The rest repeats it for each protocol that was tried.
		}
		return unavailableError{fmt.Errorf("no answer from the registry %s: %w", r.host(), err)}
	}
	switch code := answer.StatusCode; {
	case code == http.StatusUnauthorized, code == http.StatusForbidden:
		return fmt.Errorf("the registry refused access (%d %s); check the name, "+
			"and run \"docker login %s\" or give imagePullSecrets", code, http.StatusText(code), r.host())
	case code == http.StatusNotFound:
		return fmt.Errorf("the registry %s does not have it", r.host())
	case code >= http.StatusInternalServerError, code == http.StatusTooManyRequests:
		return unavailableError{err}
	}
	return err
}

func readManifest(found *remote.Descriptor) (*manifest, error) {
	image, err := found.Image()
	if err != nil {
		if offered := platformsOf(found); len(offered) > 0 && !slices.ContainsFunc(offered, runsHere) {
			return nil, wrongPlatform(offered...)
		}
		return nil, err
	}
	listed, err := image.Manifest()
	if err != nil {
		return nil, err
	}
	if kind := listed.Config.MediaType; !kind.IsConfig() {
		return nil, fmt.Errorf("it is not a container image, but of type %s", kind)
	}
	file, err := image.ConfigFile()
	if err != nil {
		return nil, fmt.Errorf("read its configuration: %w", err)
	}
	if platform := file.Platform(); platform != nil && platform.Architecture != "" && !runsHere(*platform) {
		return nil, wrongPlatform(*platform)
	}
	m := &manifest{Digest: found.Digest, Config: file.Config}
	for _, l := range listed.Layers {
		m.Layers = append(m.Layers, layer{Digest: l.Digest, Size: l.Size})
	}
	return m, nil
}

func runsHere(platform v1.Platform) bool { return platform.Satisfies(hostPlatform) }

// platformsOf returns none for anything but an index.
func platformsOf(found *remote.Descriptor) (platforms []v1.Platform) {
	index, err := v1.ParseIndexManifest(bytes.NewReader(found.Manifest))
	if err != nil {
		return nil
	}
	for _, child := range index.Manifests {
		if child.Platform != nil && child.Platform.OS != "unknown" { // Attestations are listed as unknown.
			platforms = append(platforms, *child.Platform)
		}
	}
	return platforms
}

func wrongPlatform(offered ...v1.Platform) error {
	var names []string
	for _, platform := range offered {
		names = append(names, platform.String())
	}
	return fmt.Errorf("it is built for %s, and this machine is %s", strings.Join(names, ", "), hostPlatform)
}

// download fails unless what it wrote to w has the layer's digest.
func (r *registry) download(ctx context.Context, l layer, w io.Writer) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	timer := time.AfterFunc(r.idleTimeout, func() { cancel(r.idleError()) })
	defer timer.Stop()

	puller, err := r.connect(ctx)
	if err != nil {
		return err
	}
	blob, err := puller.Layer(ctx, r.ref.Context().Digest(l.Digest.String()))
	if err != nil {
		return r.explain(ctx, err)
	}
	body, err := blob.Compressed() // It checks the digest at its end.
	if err != nil {
		return r.explain(ctx, err)
	}
	defer func() { _ = body.Close() }()
	n, err := io.Copy(watchedWriter{w, timer, r.idleTimeout}, io.LimitReader(body, l.Size+1))
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case n > l.Size, n == l.Size && err != nil:
		return errors.New("it is corrupt: the registry sent data that does not match its digest")
	case err != nil:
		return fmt.Errorf("after %d of %d bytes: %w", n, l.Size, err)
	}
	return nil
}

// A watchedWriter postpones a timer for as long as data arrives.
type watchedWriter struct {
	io.Writer
	timer *time.Timer
	limit time.Duration
}

func (w watchedWriter) Write(p []byte) (int, error) {
	w.timer.Stop() // A slow disk or terminal is not the registry's fault.
	defer w.timer.Reset(w.limit)
	return w.Writer.Write(p)
}
