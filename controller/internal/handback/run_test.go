package handback

import (
	"errors"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

func TestOnlyALastingRefusalEndsTheHandBack(t *testing.T) {
	for _, refusal := range []error{apierrors.NewUnauthorized(""), apierrors.NewForbidden(corev1.Resource("pods"), "", errors.New("no"))} {
		h := &handBack{Service: &Service{Pod: &corev1.Pod{}}}
		if h.lostRights(refusal) {
			t.Errorf("it gives up at the first %v", refusal)
		}
		h.refused = h.refused.Add(-refusalPatience)
		if !h.lostRights(refusal) {
			t.Errorf("it goes on for ever despite %v", refusal)
		}
		if h.lostRights(errors.New("no connection")) || h.lostRights(refusal) {
			t.Errorf("it gives up although %v has not lasted", refusal)
		}
	}
}
