package artifact

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"k8s.io/client-go/util/keyutil"

	"github.com/tiphys-io/tiphys/internal/testing/cloudtest"
)

const gcsAccount = "serviceAccountKeySecret: secret(account)"

func inGCS(server *cloudtest.GCS, key, fields string) string {
	return fmt.Sprintf("gcs: {bucket: %s, key: %q, %s}", server.Name, key, fields)
}

func gcsShelf(t *testing.T) (*shelf, *cloudtest.GCS) {
	server, b := cloudtest.StartGCS(t, cloudtest.Loopback), cloudBench(t)
	b.setenv(server.Env())
	b.secrets["account"] = server.Key
	return bucketShelf(b, func(key string) string { return inGCS(server, key, gcsAccount) }), server
}

// federate gives the machine the identity that a Kubernetes token is exchanged for.
func (b *bench) federate(server *cloudtest.GCS, token string) (config string) {
	dir := b.TempDir()
	config = fmt.Sprintf(`{"type": "external_account", "audience": "pool", "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
		"token_url": %q, "credential_source": {"file": %q}}`, server.URL+"/federation", dir+"/token")
	b.write(dir, files{"token": token, "config": config})
	b.Setenv("GOOGLE_APPLICATION_CREDENTIALS", dir+"/config")
	b.identities = identities{}
	return config
}

func TestGCSPrefersAKeyToFederationToTheMetadataServer(t *testing.T) {
	s, server := gcsShelf(t)
	s.must(s.save(inGCS(server, "k", "")+none, directory))
	s.loads(inGCS(server, "k", ""), directory)
	s.federate(server, cloudtest.PodToken)
	s.loads(inGCS(server, "k", ""), directory)
	s.loads(s.at("k"), directory)
	s.loads(s.at("k"), directory)
	s.same("tokens", server.Grants(), []string{"metadata", "federation", "key"})
	s.hidesWhatIsQuoted(server.Front, s.at("k"))
}

func TestGCSEmulatorGetsNoCredentials(t *testing.T) {
	s, server := gcsShelf(t)
	s.Setenv("GOOGLE_APPLICATION_CREDENTIALS", "/absent")
	s.Setenv(gcsEmulatorVariable, server.Emulator)
	s.must(s.save(inGCS(server, "k", ""), oneFile))
	s.same("keys", server.Keys(), []string{"k"})
}

func TestGCSCleansKeysAsArgoDoes(t *testing.T) {
	s, server := gcsShelf(t)
	s.saveAs("ours", "./a//b/", oneFile)
	s.same("keys", server.Keys(), []string{"a/b"})
	s.loads(s.at("a/b/"), oneFile)
	s.must(s.collect(ours("./a//b/")))
	s.same("keys", server.Keys(), nil)
}

func TestGCSMistakesFailByNameAtOnce(t *testing.T) {
	s, server := gcsShelf(t)
	stranger, err := keyutil.MakeEllipticPrivateKeyPEM()
	s.must(err)
	s.secrets["text"] = "not JSON"
	s.secrets["broken"] = fmt.Sprintf(`{"type": "service_account", "token_uri": %q, "private_key": %q}`, server.URL+"/token", stranger)
	s.secrets["federation"] = s.federate(server, "a-strangers-token")
	for fields, words := range map[string]string{
		"serviceAccountKeySecret: secret(absent)":     `gcs.serviceAccountKeySecret: key "absent" of Secret "s"`,
		"serviceAccountKeySecret: secret(text)":       "does not hold a service account's key",
		"serviceAccountKeySecret: secret(federation)": "does not hold a service account's key",
		"serviceAccountKeySecret: secret(broken)":     "getting a token: private key",
		"": "not with [secret]",
	} {
		s.fails(s.loadError(inGCS(server, "k", fields)), words)
	}
	s.Setenv("GOOGLE_APPLICATION_CREDENTIALS", "/absent")
	s.identities = identities{}
	s.fails(s.loadError(inGCS(server, "k", "")), "give the pod's service account an identity")
	s.Personal = true
	s.fails(s.loadError(inGCS(server, "k", "")), "gcloud auth")
	for _, variable := range []string{gcsEndpointVariable, gcsEmulatorVariable} {
		s.Setenv(variable, "http://127.0.0.1:port")
		s.fails(s.loadError(s.at("k")), variable+" is not")
	}
	if s.retries.Load() > 0 {
		t.Error("one of them was retried")
	}
}

func TestGCSAsksAgainForATokenAfterAFault(t *testing.T) {
	s, server := gcsShelf(t)
	busy := s.serve(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) })
	for _, url := range []string{busy, "http://127.0.0.1:1"} {
		s.secrets["account"] = strings.Replace(server.Key, server.URL, url, 1)
		s.fails(s.loadError(s.at("k")), "gave up after")
	}
}
