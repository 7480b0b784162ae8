package auth

import (
	"context"
	"crypto/sha256"
	"fmt"
	"time"

	authnv1 "k8s.io/api/authentication/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
)

// loginLife is how long after a login a request may begin. A transfer may go on for longer.
const loginLife = 15 * time.Minute

func (g *Guard) findLogin(ctx context.Context, token string) (*certificatesv1.CertificateSigningRequest, error) {
	request, err := g.client.CertificatesV1().CertificateSigningRequests().Get(ctx, storeapi.LoginName(token), metav1.GetOptions{})
	if apierrors.IsNotFound(err) || err == nil && request.Spec.SignerName != storeapi.LoginSigner {
		return nil, storeapi.Errorf(storeapi.Unauthenticated, "there is no such login")
	}
	if err != nil {
		return nil, fmt.Errorf("read the login from Kubernetes: %w", err)
	}
	return request, nil
}

// readLogin trusts the request's user, which the API server sets and nobody can change.
func (g *Guard) readLogin(ctx context.Context, token string) (*Caller, error) {
	request, err := g.findLogin(ctx, token)
	if err != nil {
		return nil, err
	}
	if g.clock.Since(request.CreationTimestamp.Time) > loginLife {
		return nil, storeapi.Errorf(storeapi.Unauthenticated, "the login is more than %s old", loginLife)
	}
	user := authnv1.UserInfo{
		Username: request.Spec.Username, UID: request.Spec.UID, Groups: request.Spec.Groups,
		Extra: map[string]authnv1.ExtraValue{},
	}
	for name, values := range request.Spec.Extra {
		user.Extra[name] = authnv1.ExtraValue(values)
	}
	return &Caller{user: user}, nil
}

// Logout deletes a login, however old, since its owner has no right to.
func (g *Guard) Logout(ctx context.Context, token string) error {
	request, err := g.findLogin(ctx, token)
	if err != nil {
		return err
	}
	err = g.client.CertificatesV1().CertificateSigningRequests().Delete(ctx, request.Name, metav1.DeleteOptions{})
	g.callers.Remove(sha256.Sum256([]byte(token)))
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("delete the login: %w", err)
	}
	return nil
}
