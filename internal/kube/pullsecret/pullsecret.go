// Package pullsecret finds the registry credentials that Kubernetes would give a pod.
package pullsecret

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/authn/kubernetes"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
)

// Set holds a pod's pull secrets, as far as they could be read. The zero value has none.
type Set struct {
	secrets []corev1.Secret
	unread  error
}

// Read reads the named secrets or, if there are none, those of the service account. As for a
// kubelet, one that is missing is no fault by itself: the image may be public.
func Read(ctx context.Context, client corev1client.CoreV1Interface, namespace, serviceAccount string, names []string) Set {
	if len(names) == 0 {
		account, err := client.ServiceAccounts(namespace).Get(ctx, cmp.Or(serviceAccount, "default"), metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return Set{}
		} else if err != nil {
			return Set{unread: err}
		}
		names = Names(account.ImagePullSecrets)
	}
	var set Set
	for _, name := range names {
		secret, err := client.Secrets(namespace).Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			set.unread = err
			continue
		}
		set.secrets = append(set.secrets, *secret)
	}
	return set
}

func Names(references []corev1.LocalObjectReference) []string {
	var names []string
	for _, reference := range references {
		names = append(names, reference.Name)
	}
	return names
}

func (s Set) Keychain(ctx context.Context) (authn.Keychain, error) {
	keychain, err := kubernetes.NewFromPullSecrets(ctx, s.secrets)
	if err != nil {
		return nil, errors.New("a pull secret is malformed") // The cause might quote it.
	}
	return keychain, nil
}

// ID is the same for two sets only if they hold the same credentials.
func (s Set) ID() string {
	var id string
	for _, secret := range s.secrets {
		id += fmt.Sprintf("%s@%s,", secret.UID, secret.ResourceVersion)
	}
	return id
}

// Explain adds to a registry's error why some secrets were not used.
func (s Set) Explain(err error) error {
	if err == nil || s.unread == nil {
		return err
	}
	return fmt.Errorf("%w (some pull secrets could not be read: %w)", err, s.unread)
}
