package apicall

import (
	"context"
	"errors"
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestRefusalsAreToldApart(t *testing.T) {
	pods := corev1.Resource("pods")
	forbidden := func(words string) error { return apierrors.NewForbidden(pods, "p", errors.New(words)) }
	coded := func(code int32, words string) error {
		return &apierrors.StatusError{ErrStatus: metav1.Status{Status: metav1.StatusFailure, Code: code, Message: words}}
	}
	for _, test := range []struct {
		err               error
		denied, permanent bool
	}{
		{err: nil},
		{err: context.DeadlineExceeded},
		{err: apierrors.NewUnauthorized("the token has expired")},
		{err: apierrors.NewTooManyRequests("slow down", 1)},
		{err: apierrors.NewConflict(corev1.Resource("resourcequotas"), "q", errors.New("the object has been modified"))},
		{err: apierrors.NewInternalError(errors.New(`failed calling webhook "w": context deadline exceeded`))},
		{err: coded(500, "etcdserver: mvcc: database space exceeded")},
		{err: forbidden("not yet ready to handle request")},
		{err: forbidden("status unknown for quota: q, resources: pods")},
		{err: forbidden("exceeded quota: q, requested: pods=1"), denied: true},
		{err: forbidden(`serviceaccount "default" not found`), denied: true},
		{err: forbidden(`User "controller" cannot create resource "pods" in API group ""`), denied: true},
		{err: forbidden(`serviceaccount "misspelt" not found`), denied: true, permanent: true},
		{err: forbidden("failed quota: q: must specify limits.cpu"), denied: true, permanent: true},
		{err: coded(400, `admission webhook "w" denied the request`), denied: true, permanent: true},
		{err: coded(422, "ValidatingAdmissionPolicy 'p' with binding 'b' denied request"), denied: true, permanent: true},
		{err: apierrors.NewRequestEntityTooLargeError("limit is 3145728"), denied: true, permanent: true},
		{err: coded(500, "etcdserver: request is too large"), denied: true, permanent: true},
		{err: coded(500, "rpc error: code = ResourceExhausted desc = trying to send message larger than max (3 vs. 2)"), denied: true, permanent: true},
		{err: apierrors.NewNotFound(corev1.Resource("namespaces"), "gone"), permanent: true},
	} {
		err := test.err
		if err != nil {
			err = fmt.Errorf("creating it: %w", err)
		}
		if Denied(err) != test.denied || Permanent(err) != test.permanent {
			t.Errorf("%v: denied is %t and permanent is %t", err, Denied(err), Permanent(err))
		}
	}
}
