package artifact

import (
	"fmt"
	"net/url"
	"testing"

	"github.com/tiphys-io/tiphys/internal/testing/cloudtest"
)

func inAzure(endpoint, container, key, fields string) string {
	return fmt.Sprintf("azure: {endpoint: %q, container: %s, blob: %q, %s}", endpoint, container, key, fields)
}

func azureShelf(t *testing.T) (*shelf, *cloudtest.Azure) {
	server, b := cloudtest.StartAzure(t, cloudtest.Loopback), cloudBench(t)
	b.secrets["key"] = cloudtest.AzureKey + "\n"
	at := func(key string) string {
		return inAzure(server.Endpoint, server.Name, key, "accountKeySecret: secret(key)")
	}
	return bucketShelf(b, at), server
}

func TestAzureTakesASASToken(t *testing.T) {
	s, server := azureShelf(t)
	for _, start := range []string{"", "?"} {
		s.secrets["key"] = start + server.SAS("racwdl") + "\n"
		s.saveAs("ours", "k", directory)
		s.loads(s.at("k"), directory)
		s.must(s.collect(ours("k")))
		s.same("keys", server.Keys(), nil)
	}
	s.hidesWhatIsQuoted(server.Front, s.at("k"))
	s.secrets["key"] = server.SAS("rl")
	s.fails(s.save(s.at("k"), oneFile), "403: AuthorizationPermissionMismatch")
}

func TestAzureUsesWorkloadIdentity(t *testing.T) {
	s, server := azureShelf(t)
	dir := t.TempDir()
	s.write(dir, files{"token": cloudtest.PodToken, "other": "a-strangers-token"})
	trusted.AppendCertsFromPEM([]byte(server.CA))
	fields := inAzure(server.TokenEndpoint, server.Name, "k", "useSDKCreds: true, accountKeySecret: secret(absent)") + none

	s.setenv(server.Env(dir + "/token"))
	s.must(s.save(fields, directory))
	s.loads(fields, directory)
	s.same("tokens", server.Grants(), []string{"federation"})

	s.Personal = true
	s.fails(s.loadError(fields), "goes only to Azure")
	s.Setenv(azureEndpointVariable, server.TokenEndpoint)
	s.loads(fields, directory)

	s.setenv(server.Env(dir + "/other"))
	s.identities = identities{}
	s.fails(s.loadError(fields), "not with [secret]")
	if s.retries.Load() > 0 {
		t.Error("something was retried")
	}
}

func TestAzureTakesTheFoldersOfAHierarchicalNamespaceForDirectories(t *testing.T) {
	s, server := azureShelf(t)
	server.PutFolder("dir")
	server.PutFolder("dir/sub")
	content := files{"sub/f": "1"}
	s.saveAs("ours", "dir", content)
	s.loads(s.at("dir"), content)
	s.lists(s.at("dir"), "dir/sub/f")
	s.must(s.collect(ours("dir")))
	s.same("keys", server.Keys(), []string{"dir", "dir/sub"})
}

func TestAzureMistakesFailByNameAtOnce(t *testing.T) {
	s, server := azureShelf(t)
	s.secrets["wrong"], s.secrets["text"] = "d3Jvbmc=", "not base64!"
	for fields, words := range map[string]string{
		"":                                 "azure needs a key or a SAS token",
		"accountKeySecret: secret(absent)": `azure.accountKeySecret: key "absent" of Secret "s"`,
		"accountKeySecret: secret(text)":   "neither an account's key",
		"accountKeySecret: secret(wrong)":  "the server answered 403",
		"useSDKCreds: true":                "needs an https endpoint",
	} {
		s.fails(s.loadError(inAzure(server.Endpoint, server.Name, "k", fields)), words)
	}
	s.fails(s.loadError(inAzure("account", "c", "k", "")), "azure.endpoint is not of the form")
	if s.retries.Load() > 0 {
		t.Error("one of them was retried")
	}
}

// It only parses the endpoints.
func TestAzureEndpointTellsTheAccountAndWhetherAPersonsIdentityMayGoThere(t *testing.T) {
	for _, test := range []struct {
		endpoint, account string
		azures            bool
	}{
		{"https://team.blob.core.windows.net", "team", true},
		{"https://team.blob.core.usgovcloudapi.net/container", "team", true},
		{"https://team.z12.blob.storage.azure.net:443", "team", true},
		{"https://team.blob.core.windows.net.example", "team", false},
		{"https://team.blob.core.windows.net@other.example", "other", false},
		{"https://team.westeurope.cloudapp.azure.com", "team", false},
		{"http://azurite:10000/dev", "dev", false},
		{"http://[::1]:10000/dev/", "dev", false},
	} {
		endpoint, err := url.Parse(test.endpoint)
		if err != nil || azureAccount(endpoint) != test.account || azureHost.MatchString(endpoint.Host) != test.azures {
			t.Errorf("%+v: got the account %q (%v)", test, azureAccount(endpoint), err)
		}
	}
}
