package apistep

import (
	"context"
	"crypto/rand"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilrand "k8s.io/apimachinery/pkg/util/rand"

	"github.com/tiphys-io/tiphys/internal/kube/apicall"
)

// annotationCreateID lets a step recognize an object that it created when the server's reply was lost.
const annotationCreateID = "tiphys.io/create-id"

// A generated name has the form that the API server would give it.
const (
	maxNamePrefix = 58
	nameSuffix    = 5
	maxNameTries  = 8
)

// create picks a generated name itself, so that no repeated request can make a second object.
func (s *session) create(ctx context.Context, t *target) (*object, error) {
	obj, err := s.toWrite(t)
	if err != nil {
		return nil, err
	}
	prefix := obj.GetGenerateName()
	generate := obj.GetName() == "" && prefix != ""
	for try := 1; ; try++ {
		if generate {
			obj.SetName(prefix[:min(len(prefix), maxNamePrefix)] + utilrand.String(nameSuffix))
		}
		created, err := s.createOnce(ctx, t, obj)
		if !generate || !apierrors.IsAlreadyExists(err) || try == maxNameTries {
			return created, err
		}
	}
}

// toWrite returns a copy of the manifest, with the last-applied annotation if --save-config is set.
func (s *session) toWrite(t *target) (*object, error) {
	if s.flags.SaveConfig {
		return withLastApplied(t.manifest)
	}
	return t.manifest.DeepCopy(), nil
}

// createOnce returns AlreadyExists only for an object that it has not made.
func (s *session) createOnce(ctx context.Context, t *target, obj *object) (*object, error) {
	id := rand.Text()
	if obj.GetName() != "" { // A nameless object, such as a review, is not stored and may have no metadata.
		annotate(obj, annotationCreateID, id)
	}
	replyLost := false
	// A conflict on create comes from a concurrent update of a ResourceQuota.
	created, err := retry(ctx, s, retryableOrConflict, func() (*object, error) {
		created, err := t.api.Create(ctx, obj, s.createOptions())
		replyLost = replyLost || err != nil && apicall.Retryable(err) && !apicall.NotAccepted(err)
		return created, err
	})
	if !apierrors.IsAlreadyExists(err) {
		return created, err
	}
	existing, getErr := retry(ctx, s, apicall.Retryable, func() (*object, error) {
		return t.api.Get(ctx, obj.GetName(), metav1.GetOptions{})
	})
	switch {
	case getErr == nil && existing.GetAnnotations()[annotationCreateID] == id:
		return existing, nil
	case getErr != nil && (replyLost || t.name == ""):
		return nil, fmt.Errorf("%s exists, and may be from an attempt whose reply was lost: %w", obj.GetName(), getErr)
	}
	return nil, err
}

func (s *session) createOptions() metav1.CreateOptions {
	return metav1.CreateOptions{DryRun: s.flags.DryRun, FieldManager: s.flags.FieldManager, FieldValidation: s.flags.Validation}
}
