package database

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
	"github.com/aws/aws-sdk-go-v2/aws"
	rdsauth "github.com/aws/aws-sdk-go-v2/feature/rds/auth"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/tiphys-io/tiphys/internal/config"
	"github.com/tiphys-io/tiphys/internal/store/s3client"
)

// A password returns what a user logs in with now.
type password func(ctx context.Context, user string) (string, error)

// passwordSource is a Secret, or a short-lived token for the identity that the cloud gives the controller's pod.
func passwordSource(given *config.PostgreSQL, endpoint string, secrets Secrets) (password, error) {
	switch {
	case given.AzureToken.Enabled:
		return azureToken(cmp.Or(given.AzureToken.Scope, "https://ossrdbms-aad.database.windows.net/.default"))
	case given.AWSToken.Enabled:
		return rdsToken(endpoint, cmp.Or(given.AWSToken.Region, os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION")))
	}
	return func(ctx context.Context, _ string) (string, error) {
		return secrets.line(ctx, "passwordSecret", given.Password)
	}, nil
}

func azureToken(scope string) (password, error) {
	identity, err := azidentity.NewDefaultAzureCredential(nil)
	if err != nil {
		return nil, fmt.Errorf("azureToken: %w", err)
	}
	return func(ctx context.Context, _ string) (string, error) {
		token, err := identity.GetToken(ctx, policy.TokenRequestOptions{Scopes: []string{scope}})
		if err != nil {
			return "", fmt.Errorf("azureToken: %w", err)
		}
		return token.Token, nil
	}, nil
}

func rdsToken(endpoint, region string) (password, error) {
	if region == "" {
		return nil, errors.New("awsRDSToken needs a region, or the variable AWS_REGION")
	}
	identity := credentials.New(&s3client.Identity{Region: region, Advice: "give the controller's service account an identity"})
	keys := aws.CredentialsProviderFunc(func(ctx context.Context) (aws.Credentials, error) {
		found, err := identity.GetWithContext(&credentials.CredContext{Context: ctx})
		return aws.Credentials{AccessKeyID: found.AccessKeyID, SecretAccessKey: found.SecretAccessKey, SessionToken: found.SessionToken}, err
	})
	return func(ctx context.Context, user string) (string, error) {
		token, err := rdsauth.BuildAuthToken(ctx, endpoint, region, user, keys)
		if err != nil {
			return "", fmt.Errorf("awsRDSToken: %w", err)
		}
		return token, nil
	}, nil
}
