package artifact

import (
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/tiphys-io/tiphys/internal/store/s3client"
	"github.com/tiphys-io/tiphys/internal/testing/s3test"
	"github.com/tiphys-io/tiphys/workflow"
)

const s3Keys = "insecure: true, accessKeySecret: secret(id), secretKeySecret: secret(key)"

func inS3(server *s3test.Server, key, fields string) string {
	return fmt.Sprintf("s3: {endpoint: %q, bucket: bucket, key: %q, %s}", server.Endpoint(), key, fields)
}

func refusing(status int, code string) func(http.ResponseWriter, *http.Request) bool {
	return func(w http.ResponseWriter, _ *http.Request) bool {
		s3test.Refuse(w, status, code)
		return true
	}
}

func certificateOf(server *httptest.Server) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
}

func TestS3RepeatsOnlyThePartThatFailed(t *testing.T) {
	b := newBench(t)
	server := b.startS3()
	var parts []string
	server.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		if number := r.URL.Query().Get("partNumber"); number != "" {
			parts = append(parts, number)
			return number == "2" && len(parts) < 4 && refusing(500, "InternalError")(w, r)
		}
		return false
	})
	content := files{".": noise(s3client.PartSize + 10)}
	b.must(b.save(inS3(server, "k", s3Keys), content))
	server.Intercept(nil)
	b.same("parts", parts, []string{"1", "2", "2", "2"})
	b.loads(inS3(server, "k", s3Keys), content)

	exact := files{".": content["."][:s3client.PartSize]}
	b.must(b.save(inS3(server, "exact", s3Keys)+none, exact))
	b.loads(inS3(server, "exact", s3Keys), exact)

	server.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		return r.URL.Query().Get("partNumber") == "2" && refusing(403, "AccessDenied")(w, r)
	})
	b.fails(b.save(inS3(server, "refused", s3Keys)+none, content), "AccessDenied")
	b.same("keys", server.Keys(), []string{"exact", "k"})
	if open := server.OpenUploads(); open != 0 {
		t.Errorf("%d uploads were left open", open)
	}
}

func TestS3KeyCannotLeadOutsideItsDirectory(t *testing.T) {
	b := newBench(t)
	server := b.startS3()
	server.Put("marked/", "")
	server.Put("marked/sub/", "")
	server.Put("marked/sub/f", "x")
	b.loads(inS3(server, "marked", s3Keys), files{"sub/f": "x"})
	server.Put("dir/../../../escaped", "x")
	b.fails(b.loadError(inS3(server, "dir", s3Keys)), "leads outside")
}

func TestS3MistakesFailByNameAtOnce(t *testing.T) {
	b := newBench(t)
	server := b.startS3()
	b.secrets["wrong"] = "wrong"
	for fields, words := range map[string]string{
		"insecure: true, accessKeySecret: secret(wrong), secretKeySecret: secret(key)": "InvalidAccessKeyId",
		"accessKeySecret: secret(id), secretKeySecret: secret(absent)":                 `s3.secretKeySecret: key "absent" of Secret "s"`,
		"accessKeySecret: secret(id)":                                                  "go together",
		"accessKeySecret: secret(id), secretKeySecret: secret(key)":                    "HTTP response to HTTPS",
		s3Keys + ", addressingStyle: sideways":                                         "addressingStyle",
		s3Keys + ", caSecret: secret(wrong)":                                           "no PEM",
		"insecure: true":                                                               "no credentials",

		s3Keys + ", encryptionOptions: {enableEncryption: true, serverSideCustomerKeySecret: secret(key)}": "insecure connection",
		s3Keys + ", encryptionOptions: {enableEncryption: true, kmsKeyId: k, kmsEncryptionContext: x}":     "not JSON",
	} {
		b.fails(b.loadError(inS3(server, "k", fields)), words)
	}
	if b.retries.Load() > 0 {
		t.Error("one of them was retried")
	}
}

func TestS3CreatesTheBucketOnlyIfAsked(t *testing.T) {
	b := newBench(t)
	server := b.startS3()
	fresh := func(fields string) string {
		return strings.Replace(inS3(server, "k", s3Keys+fields), "bucket: bucket", "bucket: fresh", 1) + none
	}
	b.fails(b.save(fresh(""), oneFile), "NoSuchBucket")
	b.fails(b.loadError(fresh("")), "NoSuchBucket")
	var made []string
	server.Intercept(func(_ http.ResponseWriter, r *http.Request) bool {
		if r.Method == http.MethodPut && r.URL.Path == "/fresh/" {
			made = append(made, r.URL.RawQuery+r.Header.Get("X-Amz-Bucket-Object-Lock-Enabled"))
		}
		return false
	})
	for range 2 {
		b.must(b.save(fresh(", createBucketIfNotPresent: {objectLocking: true}, encryptionOptions: {enableEncryption: true}"), directory))
	}
	server.Intercept(nil)
	b.same("calls on the bucket", made, []string{"true", "encryption="})
	b.loads(fresh(""), directory)
}

func TestS3TrustsItsCAAndAsksForEncryption(t *testing.T) {
	b := newBench(t)
	server := s3test.Start(t, true)
	b.secrets = map[string]string{"id": s3test.AccessKey, "key": "secret", "ca": certificateOf(server.Server)}
	const keys = "accessKeySecret: secret(id), secretKeySecret: secret(key), region: here"
	b.fails(b.loadError(inS3(server, "k", keys)), "certificate")

	const prefix = "X-Amz-Server-Side-Encryption"
	var seen []string
	server.Intercept(func(_ http.ResponseWriter, r *http.Request) bool {
		context, _ := base64.StdEncoding.DecodeString(r.Header.Get(prefix + "-Context"))
		seen = append(seen, strings.Join(strings.Fields(fmt.Sprintf("%s %s %s %s %s", r.Method, r.Header.Get(prefix),
			r.Header.Get(prefix+"-Aws-Kms-Key-Id"), context, r.Header.Get(prefix+"-Customer-Algorithm"))), " "))
		return false
	})
	for _, options := range []string{"", `kmsKeyId: k1, kmsEncryptionContext: '{"a":"b"}'`, "serverSideCustomerKeySecret: secret(key)"} {
		fields := inS3(server, "k", keys+", caSecret: secret(ca), encryptionOptions: {enableEncryption: true, "+options+"}")
		b.must(b.save(fields, oneFile))
		b.loads(fields, oneFile)
	}
	server.Intercept(nil)
	b.same("requests", seen, []string{"PUT AES256", "GET", `PUT aws:kms k1 {"a":"b"}`, "GET", "PUT AES256", "GET AES256"})
}

// startIdentities plays STS, a container's agent and an instance's metadata service, and points the SDK's variables at it.
// The session token of each credential tells where it came from.
func startIdentities(t *testing.T) string {
	expiry := time.Now().Add(time.Hour).UTC().Format(time.RFC3339)
	mux := http.NewServeMux()
	mux.HandleFunc("POST /{$}", func(w http.ResponseWriter, r *http.Request) {
		if r.FormValue("RoleArn") == "forbidden" {
			http.Error(w, `<ErrorResponse xmlns="https://sts.amazonaws.com/doc/2011-06-15/"><Error><Code>AccessDenied</Code><Message>not that role</Message></Error></ErrorResponse>`, http.StatusForbidden)
			return
		}
		token := r.FormValue("RoleArn") + "-by-" + r.FormValue("WebIdentityToken") + r.Header.Get("X-Amz-Security-Token")
		_, _ = fmt.Fprintf(w, `<%[1]sResponse xmlns="https://sts.amazonaws.com/doc/2011-06-15/"><%[1]sResult><Credentials><AccessKeyId>%s</AccessKeyId>
			<SecretAccessKey>s</SecretAccessKey><SessionToken>%s</SessionToken><Expiration>%s</Expiration></Credentials></%[1]sResult></%[1]sResponse>`,
			r.FormValue("Action"), s3test.AccessKey, token, expiry)
	})
	grant := func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprintf(w, `{"Code":"Success","AccessKeyId":%q,"SecretAccessKey":"s","Token":%q,"Expiration":%q}`,
			s3test.AccessKey, r.PathValue("role")+r.Header.Get("Authorization"), expiry)
	}
	mux.HandleFunc("GET /container/{role}", grant)
	mux.HandleFunc("GET /latest/meta-data/iam/security-credentials/{role}", grant)
	mux.HandleFunc("GET /latest/meta-data/iam/security-credentials/{$}", func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, "instance") })
	mux.HandleFunc("PUT /latest/api/token", func(http.ResponseWriter, *http.Request) {})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	t.Setenv("AWS_ENDPOINT_URL_STS", server.URL)
	t.Setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", server.URL)
	return server.URL
}

func TestS3FindsCredentialsInTheOrderOfTheSDKs(t *testing.T) {
	b := newBench(t)
	identities, server, dir := startIdentities(t), b.startS3(), t.TempDir()
	b.write(dir, files{"token": "jwt", "profile": "[default]\naws_access_key_id=" + s3test.AccessKey + "\naws_secret_access_key=s\naws_session_token=file"})
	b.secrets["token"] = "own"
	server.Put("k", "hello")
	var used []string
	server.Intercept(func(_ http.ResponseWriter, r *http.Request) bool {
		used = append(used, r.Header.Get("X-Amz-Security-Token"))
		return false
	})
	const sdk = "insecure: true, useSDKCreds: true"
	// Each step adds a source that outranks the earlier ones.
	for _, step := range []struct {
		fields string
		env    map[string]string
	}{
		{sdk, map[string]string{"AWS_EC2_METADATA_DISABLED": "false"}},
		{sdk, map[string]string{"AWS_CONTAINER_CREDENTIALS_FULL_URI": identities + "/container/pod-", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": dir + "/token"}},
		{sdk, map[string]string{"AWS_SHARED_CREDENTIALS_FILE": dir + "/profile"}},
		{sdk, map[string]string{"AWS_WEB_IDENTITY_TOKEN_FILE": dir + "/token", "AWS_ROLE_ARN": "web"}},
		{sdk + ", roleARN: second", nil},
		{sdk, map[string]string{"AWS_ACCESS_KEY_ID": s3test.AccessKey, "AWS_SECRET_ACCESS_KEY": "s", "AWS_SESSION_TOKEN": "env"}},
		{s3Keys + ", sessionTokenSecret: secret(token)", nil},
	} {
		for name, value := range step.env {
			t.Setenv(name, value)
		}
		b.loads(inS3(server, "k", step.fields+", region: here"), oneFile)
	}
	server.Intercept(nil)
	b.same("session tokens", used, []string{"instance", "pod-jwt", "file", "web-by-jwt", "second-by-web-by-jwt", "env", "own"})
	b.fails(b.loadError(inS3(server, "k", sdk+", roleARN: forbidden")), "getting credentials from s3.roleARN: not that role")
}

func TestPersonalIdentityGoesOnlyToAWSOrWhereItsOwnerSays(t *testing.T) {
	t.Setenv("AWS_ENDPOINT_URL_S3", "http://minio:9000")
	for _, test := range []struct {
		endpoint       string
		insecure, sent bool
	}{
		{"s3.amazonaws.com", false, true},
		{"s3.eu-west-1.amazonaws.com", false, true},
		{"minio:9000", true, true},
		{"s3.amazonaws.com", true, false},
		{"s3.amazonaws.com.example", false, false},
		{"s3-x.example/.amazonaws.com", false, false},
		{"ec2-192-0-2-1.compute-1.amazonaws.com", false, false},
		{"s3-1.eu-west-1.elb.amazonaws.com", false, false},
	} {
		mover, location := &Mover{Personal: true}, &workflow.S3Artifact{}
		location.Endpoint, location.Insecure = test.endpoint, &test.insecure
		if _, err := mover.s3Credentials(location, &secretReader{mover: mover}); (err == nil) != test.sent { // it makes no call
			t.Errorf("%+v: %v", test, err)
		}
	}
}
