package cloudtest

import (
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blockblob"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/sas"
	"k8s.io/client-go/util/cert"
)

const (
	account = "account"
	tenant  = "tenant"
)

// AzureKey is the account's shared key.
var AzureKey = base64.StdEncoding.EncodeToString([]byte("the shared key of a test's account"))

var azurite = &emulator{program: "azurite-blob", env: []string{"AZURITE_ACCOUNTS=" + account + ":" + AzureKey},
	args: func(port string) []string {
		return []string{
			"--blobHost", Loopback, "--blobPort", port, "--inMemoryPersistence", "--silent", "--disableTelemetry", "--skipApiVersionCheck",
		}
	},
}

// Azure is a container. Its tokens are got by "federation".
type Azure struct {
	*Front

	// Endpoint takes AzureKey or a SAS token.
	Endpoint string
	// TokenEndpoint takes a token, over TLS. CA vouches for it, in PEM.
	TokenEndpoint, CA string

	authority  string
	credential *container.SharedKeyCredential
	client     *container.Client
}

// StartAzure makes a container, with its front at an address of this machine.
func StartAzure(t *testing.T, host string) *Azure {
	t.Helper()
	behind := azurite.need(t)
	a := &Azure{Front: newFront(t, behind)}
	var err error
	a.credential, err = container.NewSharedKeyCredential(account, AzureKey)
	must(t, err)
	a.client, err = container.NewClientWithSharedKeyCredential(behind.JoinPath(account, a.Name).String(), a.credential, nil)
	must(t, err)
	_, err = a.client.Create(t.Context(), nil)
	must(t, err)
	a.Endpoint = a.serve(host, http.HandlerFunc(a.forward), nil) + "/" + account

	chain, key, err := cert.GenerateSelfSignedCertKey(host, nil, nil)
	must(t, err)
	certificate, err := tls.X509KeyPair(chain, key)
	must(t, err)
	a.authority = a.serve(host, a.handler(), &certificate)
	a.TokenEndpoint, a.CA = a.authority+"/"+account, string(chain)
	return a
}

// handler plays Microsoft Entra ID, and passes on a request that has a token as one that has a SAS token.
func (a *Azure) handler() http.Handler {
	everything := a.SAS("racwdl")
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch path := r.URL.Path; {
		case strings.HasSuffix(path, "/.well-known/openid-configuration"):
			_, _ = fmt.Fprintf(w, `{"issuer": "%[1]s/v2.0", "authorization_endpoint": "%[1]s/authorize", "token_endpoint": "%[1]s/token"}`,
				"https://"+r.Host+"/"+tenant)
		case path == "/"+tenant+"/token" && r.FormValue("client_assertion") == PodToken:
			a.grant(w, "federation")
		case path == "/"+tenant+"/token":
			refuseGrant(w, r.FormValue("client_assertion"))
		case a.admits(w, r):
			r.Header.Del("Authorization")
			r.URL.RawQuery = strings.TrimPrefix(r.URL.RawQuery+"&"+everything, "&")
			a.forward(w, r)
		}
	})
}

// Env returns the variables that the webhook of workload identity sets, and one that rules out every other source of tokens.
// The file is to hold PodToken.
func (a *Azure) Env(tokenFile string) map[string]string {
	return map[string]string{
		"AZURE_AUTHORITY_HOST": a.authority, "AZURE_TENANT_ID": tenant, "AZURE_CLIENT_ID": "client",
		"AZURE_FEDERATED_TOKEN_FILE": tokenFile, "AZURE_TOKEN_CREDENTIALS": "WorkloadIdentityCredential",
	}
}

// SAS returns a token for the container.
func (a *Azure) SAS(permissions string) string {
	values := sas.BlobSignatureValues{ContainerName: a.Name, Permissions: permissions, ExpiryTime: time.Now().UTC().Add(time.Hour)}
	values.Version = "2021-08-06" // one whose signature Azurite knows
	query, err := values.SignWithSharedKey(a.credential)
	must(a.t, err)
	return query.Encode()
}

// PutFolder makes the blob by which an account with a hierarchical namespace shows a directory.
func (a *Azure) PutFolder(name string) {
	options := &blockblob.UploadBufferOptions{Metadata: map[string]*string{"hdi_isfolder": new("true")}}
	_, err := a.client.NewBlockBlobClient(name).UploadBuffer(a.t.Context(), nil, options)
	must(a.t, err)
}

// Keys returns the names of the blobs, in order.
func (a *Azure) Keys() (keys []string) {
	page, err := a.client.NewListBlobsFlatPager(nil).NextPage(a.t.Context())
	must(a.t, err)
	for _, item := range page.Segment.BlobItems {
		keys = append(keys, *item.Name)
	}
	return keys
}
