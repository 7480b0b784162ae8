package ui

import (
	"cmp"
	"io"
	"net/http"
	"strings"
	"testing"
)

func TestOnlyThePageIsAnswered(t *testing.T) {
	s := newSite(t)
	address, token := s.server.listener.Addr().String(), "Bearer "+s.server.token
	if !strings.HasPrefix(address, "127.0.0.1:") {
		t.Fatalf("listens on %s", address)
	}
	for name, c := range map[string]struct {
		method, path, host, token, origin, site, dest string
		status                                        int
		body                                          string
	}{
		"the page needs no token":  {path: "/", status: http.StatusOK, body: "<title>Tiphys"},
		"a link to the page":       {path: "/", site: "cross-site", dest: "document", status: http.StatusOK},
		"the page in a frame":      {path: "/", site: "cross-site", dest: "iframe", status: http.StatusForbidden},
		"the page's own request":   {token: token, origin: "http://" + address, site: "same-origin", status: http.StatusOK, body: s.namespace},
		"through a tunnel":         {token: token, host: "localhost:8080", status: http.StatusOK},
		"no token":                 {status: http.StatusUnauthorized},
		"half a token":             {token: token[:12], status: http.StatusUnauthorized},
		"a rebound name":           {token: token, host: "127.0.0.1.example.test", status: http.StatusMisdirectedRequest},
		"another origin":           {token: token, origin: "http://127.0.0.1:1", status: http.StatusForbidden},
		"another port of the host": {token: token, site: "same-site", status: http.StatusForbidden},
		"a write to what is read":  {method: http.MethodPost, token: token, status: http.StatusMethodNotAllowed},
		"a path for a name":        {path: "/api/step?namespace=default&name=../../secrets", token: token, status: http.StatusOK, body: `"failure":"BadRequest"`},
	} {
		request, err := http.NewRequestWithContext(t.Context(), c.method, "http://"+address+cmp.Or(c.path, "/api/session"), nil)
		must(t, err)
		request.Host = cmp.Or(c.host, address)
		for header, value := range map[string]string{"Authorization": c.token, "Origin": c.origin, "Sec-Fetch-Site": c.site, "Sec-Fetch-Dest": c.dest} {
			if value != "" {
				request.Header.Set(header, value)
			}
		}
		response, err := http.DefaultClient.Do(request)
		must(t, err)
		body, err := io.ReadAll(response.Body)
		must(t, cmp.Or(err, response.Body.Close()))
		if response.StatusCode != c.status || !strings.Contains(string(body), c.body) {
			t.Errorf("%s: %s: %.200s", name, response.Status, body)
		}
		if policy := response.Header.Get("Content-Security-Policy"); !strings.HasPrefix(policy, "default-src 'none'") {
			t.Errorf("%s: the policy is %q", name, policy)
		}
	}
}
