package artifact

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blob"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/bloberror"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blockblob"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"
	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/workflow"
)

const (
	// azureMark is the metadata that holds the mark. Azure allows no hyphen in its name.
	azureMark = "TiphysMark"
	// azureFolder is the metadata of a directory in an account with a hierarchical namespace.
	azureFolder = "hdi_isfolder"

	azureBlockSize    = 8 << 20
	azureBlocksAtOnce = 2
)

// azureContainer is an objectStore in Azure Blob Storage, as one artifact uses it. Its client repeats each request by itself.
type azureContainer struct {
	client *container.Client
	mark   string
	memory largeBuffers
}

func (m *Mover) azureDriver(location *workflow.ArtifactLocation) (driver, error) {
	l := location.Azure
	m.hidden.AddURL(l.Endpoint)
	endpoint, err := url.Parse(l.Endpoint)
	switch {
	case l.Endpoint == "" || l.Container == "":
		return nil, errors.New("azure needs an endpoint and a container")
	case err != nil || endpoint.Host == "" || endpoint.Scheme != "http" && endpoint.Scheme != "https":
		return nil, errors.New("azure.endpoint is not of the form https://ACCOUNT.blob.core.windows.net")
	}
	client, err := m.azureClient(l, endpoint)
	if err != nil {
		return nil, err
	}
	locate := func(key string) (_, _ string) {
		return fmt.Sprintf("blob %s/%s at %s", l.Container, key, endpoint.Host), key
	}
	d := m.objectsIn(&azureContainer{client: client, mark: m.mark(l.Blob)}, locate, l.Blob)
	d.readRight, d.listPrefix = "blobs/read, or a SAS token's permission r", &l.Blob
	return d, nil
}

func (m *Mover) azureClient(l *workflow.AzureArtifact, endpoint *url.URL) (*container.Client, error) {
	client, transport := m.cloudClient()
	transport.DisableCompression = true // a blob with a Content-Encoding arrives as it was stored
	options := &container.ClientOptions{ClientOptions: azcore.ClientOptions{
		Transport: client, Retry: policy.RetryOptions{MaxRetries: -1}, PerCallPolicies: []policy.Policy{azureRetries{m}},
	}}
	address := endpoint.JoinPath(l.Container)
	if l.UseSDKCreds {
		identity, err := m.azureIdentity(endpoint)
		if err != nil {
			return nil, err
		}
		return container.NewClient(address.String(), identity, options)
	}
	secrets := &secretReader{mover: m}
	key := strings.TrimSpace(secrets.exact("azure.accountKeySecret", l.AccountKeySecret))
	token := strings.TrimPrefix(key, "?")
	switch query, _ := url.ParseQuery(token); {
	case secrets.err != nil:
		return nil, secrets.err
	case key == "":
		return nil, errors.New("azure needs a key or a SAS token in accountKeySecret, or useSDKCreds for the pod's identity")
	case query.Has("sig"):
		m.hidden.Add(query.Get("sig"))
		m.hidden.Add(token)
		address.RawQuery = token
		return container.NewClientWithNoCredential(address.String(), options)
	}
	credential, err := container.NewSharedKeyCredential(azureAccount(endpoint), key)
	if err != nil {
		return nil, errors.New("azure.accountKeySecret holds neither an account's key, in base64, nor a SAS token")
	}
	return container.NewClientWithSharedKeyCredential(address.String(), credential, options)
}

// azureAccount is the host's first label, or for an emulator's plain name or address the path's first segment.
func azureAccount(endpoint *url.URL) string {
	label, _, dotted := strings.Cut(endpoint.Hostname(), ".")
	if _, err := netip.ParseAddr(endpoint.Hostname()); err != nil && dotted {
		return label
	}
	segment, _, _ := strings.Cut(strings.TrimPrefix(endpoint.Path, "/"), "/")
	return cmp.Or(segment, label)
}

// azureEndpointVariable is that of Azure's CLI.
const azureEndpointVariable = "AZURE_STORAGE_SERVICE_ENDPOINT"

// Other names of Azure's, such as a virtual machine's, are anyone's to serve.
var azureHost = regexp.MustCompile(
	`^[a-z0-9-]+\.((privatelink\.)?blob\.core\.(windows\.net|usgovcloudapi\.net|chinacloudapi\.cn)|z\d+\.blob\.storage\.azure\.net)(:443)?$`)

// azureIdentity returns the machine's identity, if it may go to that endpoint.
func (m *Mover) azureIdentity(endpoint *url.URL) (azcore.TokenCredential, error) {
	switch {
	case endpoint.Scheme != "https":
		return nil, errors.New("azure.useSDKCreds needs an https endpoint")
	case m.Personal && !azureHost.MatchString(endpoint.Host) && os.Getenv(azureEndpointVariable) != endpoint.String():
		return nil, m.hidden.Error(fmt.Errorf("it has no key, and your Azure identity goes only to Azure: to send it there too, set %s=%s",
			azureEndpointVariable, endpoint))
	}
	m.identities.mu.Lock()
	defer m.identities.mu.Unlock()
	if m.identities.azure == nil {
		// The authority comes from the machine's own settings, so there is no need to ask Microsoft whether it is one.
		identity, err := azidentity.NewDefaultAzureCredential(&azidentity.DefaultAzureCredentialOptions{
			ClientOptions: azcore.ClientOptions{Transport: m.tokenClient()}, DisableInstanceDiscovery: true,
		})
		if err != nil {
			return nil, fmt.Errorf("azure.useSDKCreds: %w", err)
		}
		m.identities.azure = azureTokens{identity}
	}
	return m.identities.azure, nil
}

// azureTokens tells its errors from those of the request that needed the token.
type azureTokens struct{ azcore.TokenCredential }

func (c azureTokens) GetToken(ctx context.Context, options policy.TokenRequestOptions) (azcore.AccessToken, error) {
	token, err := c.TokenCredential.GetToken(ctx, options)
	if err != nil {
		return token, tokenError{err}
	}
	return token, nil
}

// azureRetries puts the mover's retries in place of the library's, so that an upload repeats one block.
type azureRetries struct{ mover *Mover }

func (p azureRetries) Do(request *policy.Request) (response *http.Response, _ error) {
	ctx := request.Raw().Context()
	err := p.mover.retry(ctx, func() (err error) {
		if err := request.RewindBody(); err != nil {
			return err
		}
		response, err = request.Clone(ctx).Next() //nolint:bodyclose // NewResponseError or the caller does
		if failure, ok := errors.AsType[tokenError](err); ok {
			return failure.classified()
		}
		if err == nil && retryableStatus(response.StatusCode) {
			return retryableError{azureError(runtime.NewResponseError(response))}
		}
		return networkError(err)
	})
	if upload, ok := ctx.Value(azureUploadKey{}).(azureUpload); ok {
		if err == nil && response.StatusCode >= http.StatusMultipleChoices {
			err = azureError(runtime.NewResponseError(response))
		}
		if err != nil {
			upload.stop(err)
		}
	}
	if err != nil {
		return nil, err
	}
	return response, nil
}

// azureUpload is the source of an upload, which ends with its context or with the first request that fails for good.
// The library would read all the rest before it reported either.
type azureUpload struct {
	source io.Reader
	stop   context.CancelCauseFunc
	cause  func() error
}

// azureUploadKey finds the azureUpload in the context of its requests.
type azureUploadKey struct{}

func (u azureUpload) Read(p []byte) (int, error) {
	if u.cause() != nil {
		return 0, context.Canceled // not the cause: if that wraps io.EOF, the library takes it for the source's end
	}
	return u.source.Read(p)
}

// azureError shortens the library's account of a refusal, which takes many lines.
func azureError(err error) error {
	reply, replied := errors.AsType[*azcore.ResponseError](err)
	if !replied {
		return err
	}
	short := fmt.Errorf("the server answered %d: %s", reply.StatusCode, cmp.Or(reply.ErrorCode, http.StatusText(reply.StatusCode)))
	if bloberror.HasCode(err, bloberror.AuthorizationPermissionMismatch) {
		return deniedError{short}
	}
	return short
}

// metadata looks up a name, whose case HTTP does not keep.
func metadata(all map[string]*string, name string) string {
	for key, value := range all {
		if strings.EqualFold(key, name) {
			return ptr.Deref(value, "")
		}
	}
	return ""
}

func isAzureFolder(all map[string]*string) bool {
	return strings.EqualFold(metadata(all, azureFolder), "true")
}

func (c *azureContainer) get(ctx context.Context, key string) (io.ReadCloser, error) {
	download, err := c.client.NewBlobClient(key).DownloadStream(ctx, nil)
	switch {
	case bloberror.HasCode(err, bloberror.BlobNotFound):
		return nil, ErrNotFound
	case err != nil:
		return nil, azureError(err)
	case isAzureFolder(download.Metadata):
		_ = download.Body.Close()
		return nil, ErrNotFound
	}
	return retryableBody{download.Body}, nil
}

func (c *azureContainer) list(ctx context.Context, prefix string) (keys []string, _ error) {
	options := &container.ListBlobsFlatOptions{Prefix: &prefix, Include: container.ListBlobsInclude{Metadata: true}}
	for pages := c.client.NewListBlobsFlatPager(options); pages.More(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, fmt.Errorf("listing the keys below it: %w", azureError(err))
		}
		for _, item := range ptr.Deref(page.Segment, container.BlobFlatListSegment{}).BlobItems {
			if item.Name != nil && !isAzureFolder(item.Metadata) {
				keys = append(keys, *item.Name)
			}
		}
	}
	return keys, nil
}

func (c *azureContainer) put(ctx context.Context, key string, content payload) error {
	options := &blockblob.UploadStreamOptions{
		BlockSize: max(azureBlockSize, content.size/blockblob.MaxBlocks+1), Concurrency: azureBlocksAtOnce,
		HTTPHeaders: &blob.HTTPHeaders{BlobContentType: new(contentType(key))},
	}
	if c.mark != "" {
		options.Metadata = map[string]*string{azureMark: &c.mark}
	}
	if content.size < 0 || content.size > smallBuffer { // a buffer takes memory only as it fills
		defer c.memory.reserve(options.BlockSize)()
	}
	return content.send(func(r io.Reader) error {
		ctx, stop := context.WithCancelCause(ctx)
		defer stop(nil)
		upload := azureUpload{source: r, stop: stop, cause: func() error { return context.Cause(ctx) }}
		_, err := c.client.NewBlockBlobClient(key).UploadStream(context.WithValue(ctx, azureUploadKey{}, upload), upload, options)
		if err != nil {
			return cmp.Or(upload.cause(), azureError(err))
		}
		return nil
	})
}

func (c *azureContainer) inspect(ctx context.Context, key string) (objectInfo, error) {
	found, err := c.client.NewBlobClient(key).GetProperties(ctx, nil)
	switch {
	case bloberror.HasCode(err, bloberror.BlobNotFound), err == nil && isAzureFolder(found.Metadata):
		return objectInfo{}, ErrNotFound
	case err != nil:
		return objectInfo{}, azureError(err)
	}
	// A blob of unknown age counts as new.
	written := ptr.Deref(found.LastModified, time.Now())
	return objectInfo{mark: metadata(found.Metadata, azureMark), written: written, version: string(ptr.Deref(found.ETag, ""))}, nil
}

func (c *azureContainer) remove(ctx context.Context, key, version string) error {
	options := &blob.DeleteOptions{}
	if version != "" {
		unchanged := &blob.ModifiedAccessConditions{IfMatch: new(azcore.ETag(version))}
		options.AccessConditions = &blob.AccessConditions{ModifiedAccessConditions: unchanged}
	}
	_, err := c.client.NewBlobClient(key).Delete(ctx, options)
	if bloberror.HasCode(err, bloberror.BlobNotFound, bloberror.ConditionNotMet) {
		return nil
	}
	return azureError(err)
}
