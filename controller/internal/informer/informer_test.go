package informer

import (
	"context"
	"slices"
	"strconv"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"
)

func TestListIsWholeEvenIfItsContinueTokenExpires(t *testing.T) {
	const total = 1200
	for expires, want := range map[bool][]int{false: {500, 500, 200}, true: {500, total}} {
		var replies []int
		source := Current(&cache.ListWatch{ListWithContextFunc: func(_ context.Context, options metav1.ListOptions) (runtime.Object, error) {
			if options.ResourceVersion != "" {
				t.Errorf("listed at version %q", options.ResourceVersion)
			}
			if expires && options.Continue != "" {
				return nil, apierrors.NewResourceExpired("the token is too old")
			}
			from, _ := strconv.Atoi(options.Continue) // zero for the first page
			page := &corev1.PodList{Items: make([]corev1.Pod, total-from)}
			if limit := int(options.Limit); limit > 0 && limit < len(page.Items) {
				page.Items, page.Continue = page.Items[:limit], strconv.Itoa(from+limit)
			}
			replies = append(replies, len(page.Items))
			return page, nil
		}})
		list, err := source.ListWithContext(t.Context(), metav1.ListOptions{ResourceVersion: "0"})
		if err != nil {
			t.Fatal(err)
		}
		if got := meta.LenList(list); got != total || !slices.Equal(replies, want) {
			t.Errorf("got %d pods in replies of %v, want %v", got, replies, want)
		}
	}
}
