package database

import (
	"net/url"
	"testing"
)

func TestRDSTokenIsSignedForTheUser(t *testing.T) {
	t.Setenv("AWS_ACCESS_KEY_ID", "AKIDEXAMPLE")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "secret")
	source, err := rdsToken("127.0.0.1:5432", "eu-west-1")
	must(t, err)
	token, err := source(t.Context(), "argo")
	must(t, err)
	parsed, err := url.Parse("https://" + token)
	must(t, err)
	query := parsed.Query()
	if parsed.Host != "127.0.0.1:5432" || query.Get("DBUser") != "argo" || query.Get("Action") != "connect" || !query.Has("X-Amz-Signature") {
		t.Errorf("the token is %s", token)
	}
}
