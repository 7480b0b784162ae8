package storeapi

import (
	"crypto/sha256"
	"encoding/hex"
)

// A login proves who someone is without showing the store a credential of the cluster. The
// client makes up a token, and creates a CertificateSigningRequest that is named after the
// token's hash. The API server records its creator in it, where the store reads who that was.
const (
	// LoginPrefix begins the token of a login.
	LoginPrefix = "tiphys-login."
	// LoginSigner is the request's signer. None has that name, so no certificate is issued.
	LoginSigner = "tiphys.io/store"
)

// LoginName returns the name of the request that identifies a token's owner.
func LoginName(token string) string {
	sum := sha256.Sum256([]byte(token))
	return "tiphys-store-" + hex.EncodeToString(sum[:20])
}
