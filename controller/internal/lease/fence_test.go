package lease

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/tiphys-io/tiphys/internal/kube/apicall"
)

// slowLock is a lease whose writes succeed after a delay.
type slowLock struct {
	resourcelock.Interface
	delay time.Duration
}

func (l *slowLock) Update(context.Context, resourcelock.LeaderElectionRecord) error {
	time.Sleep(l.delay)
	return nil
}

func TestFenceStopsTheCallsOfALeaderThatWasPaused(t *testing.T) {
	const open, brief, long = 12 * time.Second, 11 * time.Second, 13 * time.Second
	for name, pause := range map[string]struct {
		inRenewal, afterRenewal, inTransport time.Duration
		want                                 error
	}{
		"briefly":                      {afterRenewal: brief},
		"between two renewals":         {afterRenewal: long, want: ErrLost},
		"before the renewal's reply":   {inRenewal: long, want: ErrLost},
		"with a write yet to be sent":  {inTransport: long, want: ErrLost},
		"several times, for too long":  {inRenewal: brief, afterRenewal: brief, want: ErrLost},
		"briefly, with a write unsent": {inTransport: brief},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				lock := fencedLock{&slowLock{delay: pause.inRenewal}, NewFence(), open}
				transport := apicall.Intercept(lock.fence.Admit)(roundTripper(func(request *http.Request) (*http.Response, error) {
					time.Sleep(pause.inTransport)
					_, err := io.ReadAll(request.Body)
					return nil, err
				}))
				if err := lock.Update(t.Context(), resourcelock.LeaderElectionRecord{}); err != nil {
					t.Fatal(err)
				}
				time.Sleep(pause.afterRenewal)
				//nolint:bodyclose // there is never a response
				if _, err := transport.RoundTrip(httptest.NewRequest(http.MethodPost, "/", strings.NewReader("pod"))); !errors.Is(err, pause.want) {
					t.Errorf("the write returned %v, want %v", err, pause.want)
				}
				if err := lock.Update(t.Context(), resourcelock.LeaderElectionRecord{}); !errors.Is(err, pause.want) {
					t.Errorf("the next renewal returned %v, want %v", err, pause.want)
				}
			})
		})
	}
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(request *http.Request) (*http.Response, error) { return f(request) }
