package ui

import (
	"net/http"
	"strings"
	"testing"

	"github.com/gorilla/websocket"
)

func TestASocketNeedsTheTokenAndThePagesOrigin(t *testing.T) {
	s := newSite(t)
	address := s.server.listener.Addr().String()
	for name, c := range map[string]struct {
		token, origin string
		status        int
	}{
		"the page":       {s.server.token, address, http.StatusSwitchingProtocols},
		"no token":       {"", address, http.StatusUnauthorized},
		"half a token":   {s.server.token[:12], address, http.StatusUnauthorized},
		"another origin": {s.server.token, "other.test", http.StatusForbidden},
	} {
		dialer := websocket.Dialer{Subprotocols: []string{"tiphys", "bearer." + c.token}}
		socket, response, err := dialer.DialContext(t.Context(), "ws://"+address+"/api/session", http.Header{"Origin": {"http://" + c.origin}})
		if response == nil || response.StatusCode != c.status {
			t.Fatalf("%s: %+v, %v", name, response, err)
		}
		must(t, response.Body.Close())
		if socket != nil {
			must(t, socket.Close())
		}
	}
}

func TestALinkGetsThisServersToken(t *testing.T) {
	s := newSite(t)
	for address, want := range map[string]string{
		"http://localhost:1/#/a/b?step=b-1&view=timeline": "/#/a/b?step=b-1&view=timeline&token=" + s.server.token,
		"http://localhost:1/#/*?token=theirs":             "/#/*?token=" + s.server.token,
		"http://localhost:1/":                             "is not an address of the page",
		"http://localhost:1/#/a?step=%zz":                 "is not an address of the page",
		"http://localhost:1/#/a\x1b[2J":                   "/#/a%1B",
	} {
		link, err := ParseLink(address)
		got := s.server.URLOf(link)
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) {
			t.Errorf("%q gave %q", address, got)
		}
	}
}
