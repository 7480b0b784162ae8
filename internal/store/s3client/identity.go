package s3client

import (
	"cmp"
	"fmt"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/minio/minio-go/v7/pkg/credentials"
)

const identityTimeout = 10 * time.Second

// Identity finds a pod's credentials where AWS's SDKs do. The library's own
// chain would hide why a source failed, and go on anonymously.
type Identity struct {
	// RoleARN, if set, is a role to assume with the credentials that are found.
	RoleARN string
	// Region selects the STS endpoint. If it is empty, the environment does.
	Region string
	// Advice tells the user what to do if there are no credentials.
	Advice string
	// Classify, if set, is applied to the error of each source.
	Classify func(error) error

	// source gave the credentials that are in use.
	source credentials.Provider
}

// IsExpired implements credentials.Provider.
func (i *Identity) IsExpired() bool { return i.source == nil || i.source.IsExpired() }

// Retrieve implements credentials.Provider.
func (i *Identity) Retrieve() (credentials.Value, error) { return i.RetrieveWithCredContext(nil) }

// RetrieveWithCredContext implements credentials.Provider.
func (i *Identity) RetrieveWithCredContext(given *credentials.CredContext) (credentials.Value, error) {
	// The bucket's HTTP client is not used, since it may trust the bucket's CA alone.
	cc := &credentials.CredContext{Client: &http.Client{Timeout: identityTimeout}}
	if given != nil {
		cc.Context = given.Context
	}
	value, err := i.find(cc)
	if err == nil && i.RoleARN != "" {
		options := credentials.STSAssumeRoleOptions{
			AccessKey: value.AccessKeyID, SecretKey: value.SecretAccessKey, SessionToken: value.SessionToken,
			RoleARN: i.RoleARN, RoleSessionName: "tiphys", Location: cmp.Or(i.region(), "us-east-1"),
		}
		value, err = i.ask("s3.roleARN", cc, &credentials.STSAssumeRole{STSEndpoint: i.stsEndpoint(), Options: options})
	}
	if err != nil {
		i.source = nil
	}
	return value, err
}

func (i *Identity) find(cc *credentials.CredContext) (credentials.Value, error) {
	value, err := i.ask("the environment", cc, &credentials.EnvAWS{})
	if err == nil && !value.SignerType.IsAnonymous() {
		return value, nil
	}
	if os.Getenv("AWS_WEB_IDENTITY_TOKEN_FILE") != "" {
		return i.ask("the web identity", cc, &credentials.IAM{Endpoint: i.stsEndpoint()})
	}
	value, err = i.ask("AWS_PROFILE", cc, &credentials.FileAWSCredentials{})
	if value.AccessKeyID != "" || err != nil && os.Getenv("AWS_PROFILE") != "" {
		return value, err
	}
	// The remaining sources are on the pod's own node, which a proxy cannot reach.
	direct := http.DefaultTransport.(*http.Transport).Clone()
	direct.Proxy = nil
	local := &credentials.IAM{Client: &http.Client{Transport: direct, Timeout: identityTimeout}}
	if os.Getenv("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI")+os.Getenv("AWS_CONTAINER_CREDENTIALS_FULL_URI") != "" {
		return i.ask("the container's credentials", cc, local)
	}
	if strings.EqualFold(os.Getenv("AWS_EC2_METADATA_DISABLED"), "true") {
		return credentials.Value{}, fmt.Errorf("no credentials: %s", i.Advice)
	}
	local.Endpoint = strings.TrimSuffix(os.Getenv("AWS_EC2_METADATA_SERVICE_ENDPOINT"), "/")
	value, err = i.ask("the instance's role", cc, local)
	if err != nil {
		return value, fmt.Errorf("no credentials: %s (%s)", i.Advice, err.Error()) // not wrapped: off EC2, no retry would help
	}
	return value, nil
}

func (i *Identity) ask(name string, cc *credentials.CredContext, source credentials.Provider) (credentials.Value, error) {
	value, err := source.RetrieveWithCredContext(cc)
	if err == nil {
		i.source = source
		return value, nil
	}
	if i.Classify != nil {
		err = i.Classify(err)
	}
	return value, fmt.Errorf("getting credentials from %s: %w", name, err)
}

func (i *Identity) region() string {
	return cmp.Or(i.Region, os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION"))
}

func (i *Identity) stsEndpoint() string {
	if endpoint := cmp.Or(os.Getenv("AWS_ENDPOINT_URL_STS"), os.Getenv("AWS_ENDPOINT_URL")); endpoint != "" {
		return endpoint
	}
	switch region := i.region(); {
	case region == "":
		return credentials.DefaultSTSRoleEndpoint
	case strings.HasPrefix(region, "cn-"):
		return "https://sts." + region + ".amazonaws.com.cn"
	default:
		return "https://sts." + region + ".amazonaws.com"
	}
}
