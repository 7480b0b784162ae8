package cli

import (
	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	authenticationclient "k8s.io/client-go/kubernetes/typed/authentication/v1"
)

// user returns the name under which the cluster knows the caller, or "" if it does not say, as before Kubernetes 1.28.
func (b *batch) user() string {
	b.userOnce.Do(func() {
		reviews, err := authenticationclient.NewForConfig(b.config)
		if err != nil {
			return
		}
		if self, err := reviews.SelfSubjectReviews().Create(b.ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{}); err == nil {
			b.userName = self.Status.UserInfo.Username
		}
	})
	return b.userName
}
