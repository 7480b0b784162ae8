// Package apicall holds what the API server and client-go do that a caller must allow for:
// which errors are retryable, and how to read a list in pages.
package apicall

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
)

// Denied reports whether the server has judged a request and said no. Validation and admission
// policies say so with 422, RBAC and the built-in plugins with 403, and a webhook by default with 400.
func Denied(err error) bool {
	if apierrors.IsForbidden(err) { // it is also the code of a plugin whose caches are still filling
		return !says(err, "not yet ready to handle request", "status unknown for quota")
	}
	return apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) || TooLarge(err)
}

// Permanent reports whether it is pointless to try creating the same object again. In doubt, it is not.
func Permanent(err error) bool {
	if apierrors.IsForbidden(err) && says(err,
		"exceeded quota",
		`serviceaccount "default" not found`, // a new namespace gets it shortly
		`cannot create resource "pods"`,      // the controller's own role is being replaced, which is no fault of the step's
	) {
		return false
	}
	return Denied(err) || apierrors.IsNotFound(err)
}

// Retryable reports whether the same request may yet succeed. It may also have taken effect.
func Retryable(err error) bool {
	if reply := apierrors.APIStatus(nil); errors.As(err, &reply) {
		status := reply.Status()
		if status.Code == http.StatusInternalServerError && status.Reason == metav1.StatusReasonUnknown {
			// The server reports both its storage's troubles and some faults of a manifest this way.
			return strings.Contains(status.Message, "etcdserver") || strings.Contains(status.Message, "rpc error")
		}
		return overloaded(status.Code)
	}
	_, network := errors.AsType[net.Error](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	return network && !untrusted ||
		errors.Is(err, io.ErrUnexpectedEOF) || utilnet.IsProbableEOF(err) || utilnet.IsHTTP2ConnectionLost(err)
}

// Unavailable reports whether a read failed because the server is away or overloaded.
func Unavailable(err error) bool {
	if reply, ok := errors.AsType[*apierrors.StatusError](err); ok {
		return overloaded(reply.ErrStatus.Code)
	}
	_, unreachable := errors.AsType[net.Error](err)
	return unreachable
}

func overloaded(code int32) bool {
	return code == http.StatusTooManyRequests || code >= http.StatusInternalServerError
}

// NotAccepted reports whether a retryable request has certainly had no effect.
func NotAccepted(err error) bool {
	operation, ok := errors.AsType[*net.OpError](err)
	return apierrors.IsTooManyRequests(err) || ok && operation.Op == "dial"
}

// TooLarge recognises the limits of the API server, of its etcd client and of etcd. Only the first has a code of its own.
func TooLarge(err error) bool {
	return apierrors.IsRequestEntityTooLargeError(err) ||
		says(err, "etcdserver: request is too large", "trying to send message larger than max")
}

// Terminating reports whether a create was refused because the namespace is being deleted.
func Terminating(err error) bool {
	return apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause)
}

func says(err error, phrases ...string) bool {
	return err != nil && slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(err.Error(), phrase) })
}
