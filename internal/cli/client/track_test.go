package client

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
)

type diary []string

func (d *diary) Seen(s *Stored) { *d = append(*d, "seen "+s.Summary.Name) }
func (d *diary) Left(s *Stored) { *d = append(*d, "left "+s.Summary.Name) }
func (d *diary) Listing()       {}
func (d *diary) Listed()        { *d = append(*d, "listed") }
func (d *diary) Lost(error)     { *d = append(*d, "lost") }

func TestTrackListsAgainAfterAnExpiryAndEndsAtARefusal(t *testing.T) {
	const expired = `{"type": "ERROR", "object": {"kind": "Status", "code": 410, "reason": "Expired"}}`
	answers := make(chan string, 3)
	answers <- `{"metadata": {"resourceVersion": "1"}, "items": [{"metadata": {"name": "a"}}]}`
	answers <- `{"type": "DELETED", "object": {"metadata": {"name": "a", "resourceVersion": "2"}}}` + expired
	answers <- `{"metadata": {"resourceVersion": "9"}, "items": [{"metadata": {"name": "b"}}]}`
	close(answers)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		answer, more := <-answers
		if !more {
			w.WriteHeader(http.StatusForbidden)
		}
		_, _ = fmt.Fprint(w, answer)
	}))
	defer server.Close()
	objects, err := New(&rest.Config{Host: server.URL}, "ns")
	if err != nil {
		t.Fatal(err)
	}
	var got diary
	err = objects.Track(t.Context(), "", &got)
	if !apierrors.IsForbidden(err) || !slices.Equal(got, diary{"seen a", "listed", "left a", "seen b", "listed"}) {
		t.Errorf("got %q, and then %v", got, err)
	}
}
