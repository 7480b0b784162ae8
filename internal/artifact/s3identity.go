package artifact

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/tiphys-io/tiphys/workflow"
)

const identityTimeout = 10 * time.Second

// s3Credentials prefers the location's own keys to the pod's identity.
func s3Credentials(l *workflow.S3Artifact, keys *secrets) (*credentials.Credentials, error) {
	id := strings.TrimSpace(keys.exact("s3.accessKeySecret", l.AccessKeySecret))
	secret := strings.TrimSpace(keys.exact("s3.secretKeySecret", l.SecretKeySecret))
	token := strings.TrimSpace(keys.exact("s3.sessionTokenSecret", l.SessionTokenSecret))
	switch {
	case keys.err != nil:
		return nil, keys.err
	case id != "" && secret != "":
		return credentials.NewStaticV4(id, secret, token), nil
	case id != "" || secret != "":
		return nil, errors.New("s3.accessKeySecret and s3.secretKeySecret go together, and one of them is empty")
	}
	return credentials.New(&identity{roleARN: l.RoleARN, region: cmp.Or(l.Region, os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION"))}), nil
}

// identity finds credentials where AWS's SDKs do, and then assumes a role if it has one.
// Unlike the library's own chain it reports a source that fails, rather than going on anonymously.
type identity struct {
	roleARN, region string
	// last gave the credentials that are in use.
	last credentials.Provider
}

func (i *identity) IsExpired() bool { return i.last == nil || i.last.IsExpired() }

func (i *identity) Retrieve() (credentials.Value, error) { return i.RetrieveWithCredContext(nil) }

func (i *identity) RetrieveWithCredContext(given *credentials.CredContext) (credentials.Value, error) {
	// The bucket's client is not used, since it may trust the bucket's CA alone.
	cc := &credentials.CredContext{Client: &http.Client{Transport: newTransport(nil), Timeout: identityTimeout}}
	if given != nil {
		cc.Context = given.Context
	}
	value, err := i.find(cc)
	if err == nil && i.roleARN != "" {
		value, err = i.ask("s3.roleARN", cc, &credentials.STSAssumeRole{STSEndpoint: i.stsEndpoint(), Options: credentials.STSAssumeRoleOptions{
			AccessKey: value.AccessKeyID, SecretKey: value.SecretAccessKey, SessionToken: value.SessionToken,
			RoleARN: i.roleARN, RoleSessionName: "tiphys", Location: cmp.Or(i.region, "us-east-1"),
		}})
	}
	if err != nil {
		i.last = nil
	}
	return value, err
}

func (i *identity) find(cc *credentials.CredContext) (credentials.Value, error) {
	if value, err := i.ask("the environment", cc, &credentials.EnvAWS{}); err == nil && !value.SignerType.IsAnonymous() {
		return value, nil
	}
	if os.Getenv("AWS_WEB_IDENTITY_TOKEN_FILE") != "" {
		return i.ask("the web identity", cc, &credentials.IAM{Endpoint: i.stsEndpoint()})
	}
	if value, err := i.ask("AWS_PROFILE", cc, &credentials.FileAWSCredentials{}); value.AccessKeyID != "" || err != nil && os.Getenv("AWS_PROFILE") != "" {
		return value, err
	}
	// What is left is on the pod's own node, where no proxy leads.
	direct := newTransport(nil)
	direct.Proxy = nil
	local := &credentials.IAM{Client: &http.Client{Transport: direct, Timeout: identityTimeout}}
	if os.Getenv("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI")+os.Getenv("AWS_CONTAINER_CREDENTIALS_FULL_URI") != "" {
		return i.ask("the container's credentials", cc, local)
	}
	const none = "no credentials: set accessKeySecret and secretKeySecret, or give the pod's service account an identity"
	if strings.EqualFold(os.Getenv("AWS_EC2_METADATA_DISABLED"), "true") {
		return credentials.Value{}, errors.New(none)
	}
	local.Endpoint = strings.TrimSuffix(os.Getenv("AWS_EC2_METADATA_SERVICE_ENDPOINT"), "/")
	value, err := i.ask("the instance's role", cc, local)
	if err != nil {
		return value, fmt.Errorf("%s (%s)", none, err.Error()) // not wrapped: off EC2, no retry would help
	}
	return value, nil
}

func (i *identity) ask(source string, cc *credentials.CredContext, provider credentials.Provider) (credentials.Value, error) {
	value, err := provider.RetrieveWithCredContext(cc)
	if err == nil {
		i.last = provider
		return value, nil
	}
	reply, _ := errors.AsType[credentials.ErrorResponse](err)
	switch reply.STSError.Code {
	case "Throttling", "IDPCommunicationError", "InternalFailure", "ServiceUnavailable":
		err = transientError{err}
	}
	return value, fmt.Errorf("getting credentials from %s: %w", source, networkError(err))
}

func (i *identity) stsEndpoint() string {
	if endpoint := cmp.Or(os.Getenv("AWS_ENDPOINT_URL_STS"), os.Getenv("AWS_ENDPOINT_URL")); endpoint != "" {
		return endpoint
	}
	switch {
	case i.region == "":
		return credentials.DefaultSTSRoleEndpoint
	case strings.HasPrefix(i.region, "cn-"):
		return "https://sts." + i.region + ".amazonaws.com.cn"
	}
	return "https://sts." + i.region + ".amazonaws.com"
}
