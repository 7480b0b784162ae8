package storeapi

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"strings"
)

const (
	// ReaderAudience is that of a service account's token which may only read, and only what RBAC or a Grant allows.
	ReaderAudience = "tiphys-store-reader"
	// HeaderGrant carries a signed Grant.
	HeaderGrant = "Tiphys-Grant"
	// GrantField comes before a signed Grant in the configuration of a workflow's repository.
	GrantField = "grant: "
)

// A Grant names the artifacts that one workflow has saved. Argo's server does not tell a plugin whose artifact it
// wants, and an author can write any location into a status. So the location carries this, signed with the store's key.
type Grant struct{ Namespace, WorkflowUID string }

// Sign returns the grant as text that only a holder of the key can make.
func (g Grant) Sign(key []byte) string {
	subject := g.Namespace + "/" + g.WorkflowUID
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(subject))
	return subject + "/" + base64.RawURLEncoding.EncodeToString(mac.Sum(nil))
}

// ReadGrant returns what a signed grant claims. That is true only if signing it again gives the same text.
func ReadGrant(signed string) Grant {
	namespace, rest, _ := strings.Cut(signed, "/")
	uid, _, _ := strings.Cut(rest, "/")
	return Grant{Namespace: namespace, WorkflowUID: uid}
}
