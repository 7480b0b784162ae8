// Package identity says who is calling the embedded API server and what they may do:
// it issues and checks tokens, and applies RBAC. It reads objects live, so a grant or a
// deletion counts at once.
package identity

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"fmt"
	"time"

	"github.com/golang-jwt/jwt/v5"
	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/ptr"
)

const (
	// apiAudience is the audience of a token for the API server itself.
	apiAudience = "https://kubernetes.default.svc"

	adminName = "tiphys"

	// A token's life, in seconds, has Kubernetes' default and limits.
	defaultSeconds = 3600
	minSeconds     = 600
	maxSeconds     = 1 << 32
)

// Authority signs with a key that never leaves memory, so no token outlasts a restart.
type Authority struct {
	client         kubernetes.Interface
	adminToken     string
	openNamespaces bool
	key            []byte
}

// New returns an authority that reads through client, whose adminToken may do anything.
// With openNamespaces, a service account needs no grant to act in its own namespace.
func New(client kubernetes.Interface, adminToken string, openNamespaces bool) *Authority {
	return &Authority{
		client: client, adminToken: adminToken, openNamespaces: openNamespaces, key: []byte(rand.Text() + rand.Text()),
	}
}

type claims struct {
	jwt.RegisteredClaims
	Pod *authenticationv1.BoundObjectReference `json:"pod,omitempty"`
}

// AdminToken returns a token of the administrator that is valid only for one audience.
func (a *Authority) AdminToken(audience string) (string, error) {
	return a.sign(claims{RegisteredClaims: jwt.RegisteredClaims{Subject: adminName, Audience: []string{audience}}})
}

func (a *Authority) sign(c claims) (string, error) {
	return jwt.NewWithClaims(jwt.SigningMethodHS256, c).SignedString(a.key)
}

// Issue fills in the status of a request for a service account's token. The account need not exist.
func (a *Authority) Issue(ctx context.Context, namespace, account string, request *authenticationv1.TokenRequest) (err error) {
	spec := &request.Spec
	if len(spec.Audiences) == 0 {
		spec.Audiences = []string{apiAudience}
	}
	seconds := ptr.Deref(spec.ExpirationSeconds, defaultSeconds)
	if seconds < minSeconds || seconds > maxSeconds {
		return apierrors.NewBadRequest(fmt.Sprintf("spec.expirationSeconds is %d, and must be from %d to 2^32",
			seconds, minSeconds))
	}
	if ref := spec.BoundObjectRef; ref != nil {
		if err := a.resolvePod(ctx, namespace, account, ref); err != nil {
			return err
		}
	}
	expiry := jwt.NewNumericDate(time.Now().Add(time.Duration(seconds) * time.Second))
	spec.ExpirationSeconds = &seconds
	request.Status.ExpirationTimestamp = metav1.NewTime(expiry.Time)
	request.Status.Token, err = a.sign(claims{
		RegisteredClaims: jwt.RegisteredClaims{
			Subject: serviceaccount.MakeUsername(namespace, account), Audience: spec.Audiences, ExpiresAt: expiry,
		},
		Pod: spec.BoundObjectRef,
	})
	return err
}

// resolvePod checks that ref names a pod of the account, and fills in its UID.
func (a *Authority) resolvePod(
	ctx context.Context, namespace, account string, ref *authenticationv1.BoundObjectReference,
) error {
	if ref.Kind != "Pod" {
		return apierrors.NewBadRequest(fmt.Sprintf("a token can be bound only to a Pod, not to a %q", ref.Kind))
	}
	pod, err := a.client.CoreV1().Pods(namespace).Get(ctx, ref.Name, metav1.GetOptions{})
	switch {
	case err != nil:
		return err
	case ref.UID != "" && ref.UID != pod.UID:
		return apierrors.NewBadRequest(fmt.Sprintf("pod %s has been replaced", ref.Name))
	case pod.Spec.ServiceAccountName != account:
		return apierrors.NewBadRequest(fmt.Sprintf("pod %s runs as %s, not as %s",
			ref.Name, pod.Spec.ServiceAccountName, account))
	}
	ref.UID = pod.UID
	return nil
}

// AuthenticateToken implements authenticator.Token, for the audiences in ctx or else the API server's.
func (a *Authority) AuthenticateToken(ctx context.Context, token string) (*authenticator.Response, bool, error) {
	wanted, _ := authenticator.AudiencesFrom(ctx)
	if len(wanted) == 0 {
		wanted = authenticator.Audiences{apiAudience}
	}
	c, err := a.parse(token)
	if err != nil {
		return nil, false, err
	}
	audiences := wanted.Intersect(authenticator.Audiences(c.Audience))
	if len(audiences) == 0 {
		return nil, false, fmt.Errorf("the token is for %q, not for %q", c.Audience, wanted)
	}
	who, err := a.bearer(ctx, c)
	if err != nil {
		return nil, false, err
	}
	return &authenticator.Response{User: who, Audiences: audiences}, true, nil
}

func (a *Authority) parse(token string) (*claims, error) {
	c := &claims{}
	if subtle.ConstantTimeCompare([]byte(token), []byte(a.adminToken)) == 1 {
		c.Subject, c.Audience = adminName, []string{apiAudience}
		return c, nil
	}
	key := func(*jwt.Token) (any, error) { return a.key, nil }
	if _, err := jwt.ParseWithClaims(token, c, key, jwt.WithValidMethods([]string{jwt.SigningMethodHS256.Name})); err != nil {
		if errors.Is(err, jwt.ErrTokenExpired) {
			return nil, errors.New("the token has expired")
		}
		return nil, errors.New("the token was not issued since the cluster started")
	}
	return c, nil
}

func (a *Authority) bearer(ctx context.Context, c *claims) (user.Info, error) {
	if c.Subject == adminName {
		return &user.DefaultInfo{Name: adminName, Groups: []string{user.SystemPrivilegedGroup, user.AllAuthenticated}}, nil
	}
	namespace, name, err := serviceaccount.SplitUsername(c.Subject)
	if err != nil {
		return nil, err
	}
	account := serviceaccount.ServiceAccountInfo{Namespace: namespace, Name: name}
	if c.Pod != nil {
		if err := a.resolvePod(ctx, namespace, name, c.Pod); err != nil {
			return nil, fmt.Errorf("the token is bound to a pod: %w", err)
		}
		account.PodName, account.PodUID = c.Pod.Name, string(c.Pod.UID)
	}
	who := account.UserInfo()
	return &user.DefaultInfo{
		Name: who.GetName(), Groups: append(who.GetGroups(), user.AllAuthenticated), Extra: who.GetExtra(),
	}, nil
}
