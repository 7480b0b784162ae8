package artifact

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path"
	"strconv"
	"strings"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/google"
	"google.golang.org/api/googleapi"
	"google.golang.org/api/option"
	"google.golang.org/api/storage/v1"

	"github.com/tiphys-io/tiphys/internal/base/lazymap"
	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	"github.com/tiphys-io/tiphys/workflow"
)

// No field of a workflow names the endpoint, so its author cannot have an identity sent elsewhere. These variables of Google's do.
const (
	// gcsEndpointVariable is the URL of the JSON API, such as that of a private endpoint.
	gcsEndpointVariable = "CLOUDSDK_API_ENDPOINT_OVERRIDES_STORAGE"
	// gcsEmulatorVariable is [scheme://]host:port of a server that takes no credentials.
	gcsEmulatorVariable = "STORAGE_EMULATOR_HOST"
)

// gcsBucket is an objectStore in Google Cloud Storage, as one artifact uses it.
type gcsBucket struct {
	mover      *Mover
	objects    *storage.ObjectsService
	name, mark string
	memory     largeBuffers
}

func (m *Mover) gcsDriver(location *workflow.ArtifactLocation) (driver, error) {
	l := location.GCS
	if l.Bucket == "" {
		return nil, errors.New("gcs needs a bucket")
	}
	service, err := m.gcsService(l)
	if err != nil {
		return nil, err
	}
	b := &gcsBucket{mover: m, objects: service.Objects, name: l.Bucket, mark: m.mark(l.Key)}
	locate := func(key string) (_, _ string) { return fmt.Sprintf("gs://%s/%s", l.Bucket, key), gcsKey(key) }
	d := m.objectsIn(b, locate, l.Key)
	d.readRight, d.listPrefix = "storage.objects.get", &l.Key
	return d, nil
}

// gcsKey cleans a key as Argo does, so that each finds what the other wrote.
func gcsKey(key string) string {
	if key == "" {
		return ""
	}
	return path.Clean(key)
}

func (m *Mover) gcsService(l *workflow.GCSArtifact) (*storage.Service, error) {
	client, _ := m.cloudClient()
	variable, endpoint := gcsEndpointVariable, os.Getenv(gcsEndpointVariable)
	if emulator := os.Getenv(gcsEmulatorVariable); emulator != "" {
		if !strings.Contains(emulator, "://") {
			emulator = "http://" + emulator
		}
		variable, endpoint = gcsEmulatorVariable, strings.TrimSuffix(emulator, "/")+"/storage/v1"
	} else {
		tokens, err := m.googleIdentity(l)
		if err != nil {
			return nil, err
		}
		client.Transport = &oauth2.Transport{Source: googleTokens{tokens}, Base: client.Transport}
	}
	// Given a client, the library looks for no credentials of its own.
	options := []option.ClientOption{option.WithHTTPClient(client)}
	if endpoint != "" {
		if parsed, err := url.Parse(endpoint); err != nil || parsed.Host == "" { // the library would panic
			return nil, fmt.Errorf("%s is not of the form http[s]://host[:port]", variable)
		}
		options = append(options, option.WithEndpoint(strings.TrimSuffix(endpoint, "/")+"/"))
	}
	return storage.NewService(context.Background(), options...)
}

// googleIdentity prefers the location's own key to the machine's identity.
func (m *Mover) googleIdentity(l *workflow.GCSArtifact) (oauth2.TokenSource, error) {
	secrets := &secretReader{mover: m}
	key := secrets.exact("gcs.serviceAccountKeySecret", l.ServiceAccountKeySecret)
	if secrets.err != nil {
		return nil, secrets.err
	}
	m.identities.mu.Lock()
	defer m.identities.mu.Unlock()
	if known := m.identities.google[key]; known != nil {
		return known, nil
	}
	found, err := m.googleCredentials(key)
	if err != nil {
		return nil, m.hidden.Error(err)
	}
	lazymap.Set(&m.identities.google, key, found.TokenSource)
	return found.TokenSource, nil
}

func (m *Mover) googleCredentials(key string) (*google.Credentials, error) {
	ctx := context.WithValue(context.Background(), oauth2.HTTPClient, m.tokenClient())
	if key != "" {
		// Other types of credentials can name a file to read or a program to run, and a Secret may be anyone's.
		found, err := google.CredentialsFromJSONWithType(ctx, []byte(key), google.ServiceAccount, storage.DevstorageReadWriteScope)
		if err != nil {
			return nil, fmt.Errorf("gcs.serviceAccountKeySecret does not hold a service account's key in JSON: %w", err)
		}
		return found, nil
	}
	found, err := google.FindDefaultCredentials(ctx, storage.DevstorageReadWriteScope)
	switch {
	case err == nil:
		return found, nil
	case m.Personal:
		return nil, fmt.Errorf("it has no key, so run `gcloud auth application-default login`: %w", err)
	}
	return nil, fmt.Errorf("set gcs.serviceAccountKeySecret, or give the pod's service account an identity: %w", err)
}

// googleTokens tells its errors from those of the request that needed the token.
type googleTokens struct{ oauth2.TokenSource }

func (s googleTokens) Token() (*oauth2.Token, error) {
	token, err := s.TokenSource.Token()
	if err != nil {
		return nil, tokenError{err}
	}
	return token, nil
}

func gcsStatus(err error) int {
	if reply, replied := errors.AsType[*googleapi.Error](err); replied {
		return reply.Code
	}
	return 0
}

func gcsError(err error) error {
	if failure, ok := errors.AsType[tokenError](err); ok {
		return failure.classified()
	}
	reply, replied := errors.AsType[*googleapi.Error](err)
	if !replied {
		return networkError(err)
	}
	// Not cut short, which could leave half of a credential unrecognized.
	err = fmt.Errorf("the server answered %d: %s", reply.Code, strings.TrimSpace(cmp.Or(reply.Message, reply.Body)))
	switch {
	case retryableStatus(reply.Code), reply.Code == http.StatusGone: // the latter: an upload's session is lost
		return retryableError{err}
	case len(reply.Errors) > 0 && reply.Errors[0].Reason == "forbidden":
		return deniedError{err}
	}
	return err
}

// get takes a missing bucket for a missing object. The listing that follows tells them apart.
func (b *gcsBucket) get(ctx context.Context, key string) (io.ReadCloser, error) {
	response, err := b.objects.Get(b.name, key).Context(ctx).Download() //nolint:bodyclose // the caller does
	if gcsStatus(err) == http.StatusNotFound {
		return nil, ErrNotFound
	}
	if err != nil {
		return nil, gcsError(err)
	}
	return retryableBody{response.Body}, nil
}

func (b *gcsBucket) list(ctx context.Context, prefix string) (keys []string, err error) {
	call := b.objects.List(b.name).Prefix(prefix).Fields("nextPageToken", "items/name")
	err = call.Pages(ctx, func(page *storage.Objects) error {
		for _, object := range page.Items {
			keys = append(keys, object.Name)
		}
		return nil
	})
	switch {
	case gcsStatus(err) == http.StatusNotFound:
		return nil, errors.New("the bucket does not exist")
	case err != nil:
		return nil, fmt.Errorf("listing the keys below it: %w", gcsError(err))
	}
	return keys, nil
}

// put starts over only when the library has given up on repeating a chunk.
func (b *gcsBucket) put(ctx context.Context, key string, content payload) error {
	chunk := int64(googleapi.DefaultUploadChunkSize)
	if content.size >= 0 {
		chunk = min(chunk, content.size+1) // a chunk that is not filled is known to be the only one
	}
	defer b.memory.reserve(chunk)()
	return b.mover.upload(ctx, content, func(r io.Reader) error {
		object := &storage.Object{Name: key, ContentType: contentType(key)}
		if b.mark != "" {
			object.Metadata = map[string]string{storeapi.HeaderMark: b.mark}
		}
		_, err := b.objects.Insert(b.name, object).Name(key).Fields("name").Context(ctx).Media(r,
			googleapi.ContentType(object.ContentType), googleapi.ChunkSize(int(chunk)), googleapi.EnableAutoChecksum(),
		).Do()
		return gcsError(err)
	})
}

func (b *gcsBucket) inspect(ctx context.Context, key string) (objectInfo, error) {
	object, err := b.objects.Get(b.name, key).Context(ctx).Do()
	if gcsStatus(err) == http.StatusNotFound {
		return objectInfo{}, ErrNotFound
	}
	if err != nil {
		return objectInfo{}, gcsError(err)
	}
	written, err := time.Parse(time.RFC3339, object.TimeCreated)
	return objectInfo{mark: object.Metadata[storeapi.HeaderMark], written: written, version: strconv.FormatInt(object.Generation, 10)}, err
}

func (b *gcsBucket) remove(ctx context.Context, key, version string) error {
	call := b.objects.Delete(b.name, key).Context(ctx)
	if generation, err := strconv.ParseInt(version, 10, 64); err == nil {
		call.IfGenerationMatch(generation)
	}
	return b.mover.retry(ctx, func() error {
		err := call.Do()
		if status := gcsStatus(err); status == http.StatusNotFound || status == http.StatusPreconditionFailed {
			return nil
		}
		return gcsError(err)
	})
}
