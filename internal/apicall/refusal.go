// Package apicall holds what the API server and client-go do that a caller must allow for:
// which refusals may pass, and how to make a list current and paged.
package apicall

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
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

// TooLarge recognises the limits of the API server, of its etcd client and of etcd. Only the first has a code of its own.
func TooLarge(err error) bool {
	return apierrors.IsRequestEntityTooLargeError(err) || says(err, "etcdserver: request is too large", "trying to send message larger than max")
}

// Terminating reports whether a create was refused because the namespace is being deleted.
func Terminating(err error) bool {
	return apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause)
}

func says(err error, phrases ...string) bool {
	return err != nil && slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(err.Error(), phrase) })
}
