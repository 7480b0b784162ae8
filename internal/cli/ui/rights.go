package ui

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	authorizationclient "k8s.io/client-go/kubernetes/typed/authorization/v1"

	"github.com/tiphys-io/tiphys/workflow"
)

var errReadOnly = errors.New("tiphys ui was started with --read-only")

// A right is a verb on a resource.
type right struct{ verb, group, resource string }

func onWorkflows(verb string) right {
	return right{verb, workflow.GroupVersion.Group, workflow.Resource}
}

func onCrons(verb string) right {
	return right{verb, workflow.GroupVersion.Group, workflow.CronResource}
}

func onPods(verb string) right { return right{verb, "", "pods"} }

// refusals have the reason for each action that the user may not take. They only spare people a form
// that would be refused: the API server decides.
type refusals struct {
	Refused map[string]string `json:"refused"`
}

func (s *Server) rights(ctx context.Context, query url.Values, out *stream) error {
	namespace, name, err := namespaceAndName(query)
	if err != nil {
		return err
	}
	reviews, err := authorizationclient.NewForConfig(s.config)
	if err != nil {
		return err
	}
	answer := refusals{Refused: map[string]string{}}
	denied := map[right]bool{}
	for key := range strings.FieldsSeq(query.Get("actions")) {
		if s.ReadOnly {
			answer.Refused[key] = errReadOnly.Error()
			continue
		}
		for _, r := range actions[key].needs {
			if _, asked := denied[r]; !asked {
				denied[r] = r.isDenied(ctx, reviews, namespace, name)
			}
			if denied[r] {
				answer.Refused[key] = fmt.Sprintf("You may not %s %s in namespace %s", r.verb, r.resource, namespace)
				break
			}
		}
	}
	out.send(answer)
	return nil
}

// isDenied is false if the cluster does not say.
func (r right) isDenied(ctx context.Context, reviews authorizationclient.SelfSubjectAccessReviewsGetter, namespace, name string) bool {
	attributes := &authorizationv1.ResourceAttributes{Namespace: namespace, Verb: r.verb, Group: r.group, Resource: r.resource}
	if r.verb == "update" || r.verb == "patch" { // A role may grant these for some names only.
		attributes.Name = name
	}
	review := &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: attributes}}
	review, err := reviews.SelfSubjectAccessReviews().Create(ctx, review, metav1.CreateOptions{})
	return err == nil && !review.Status.Allowed
}
