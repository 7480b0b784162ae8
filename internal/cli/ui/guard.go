package ui

import (
	"crypto/subtle"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/gorilla/websocket"
)

// The page holds no inline code, and Trusted Types make the browser refuse any string as HTML.
var headers = map[string]string{
	"Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'",
	"X-Frame-Options":              "DENY",
	"X-Content-Type-Options":       "nosniff",
	"Referrer-Policy":              "no-referrer",
	"Cross-Origin-Opener-Policy":   "same-origin",
	"Cross-Origin-Resource-Policy": "same-origin",
	"Cache-Control":                "no-store",
}

// guarded sets the security headers, and refuses requests from other sites.
func guarded(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for name, value := range headers {
			w.Header().Set(name, value)
		}
		switch {
		case !isLoopbackName(r.Host):
			http.Error(w, "tiphys ui answers only to 127.0.0.1 and localhost", http.StatusMisdirectedRequest)
		case isCrossSite(r):
			http.Error(w, "tiphys ui does not answer other sites", http.StatusForbidden)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// isLoopbackName prevents DNS rebinding. It ignores the port, which may be a tunnel's.
func isLoopbackName(host string) bool {
	return slices.Contains([]string{"127.0.0.1", "localhost", "::1"}, (&url.URL{Host: host}).Hostname())
}

// isCrossSite makes an exception for a link to the page, since the linking site cannot read the answer.
func isCrossSite(r *http.Request) bool {
	if origin := r.Header.Get("Origin"); origin != "" && origin != "http://"+r.Host {
		return true
	}
	if r.URL.Path == "/" && r.Header.Get("Sec-Fetch-Dest") == "document" {
		return false
	}
	return !slices.Contains([]string{"", "none", "same-origin"}, r.Header.Get("Sec-Fetch-Site"))
}

// withToken keeps other users of the machine out. A cookie would not: it goes to every port of a host.
func withToken(token string, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if subtle.ConstantTimeCompare([]byte(tokenOf(r)), []byte(token)) != 1 {
			http.Error(w, "open the address that tiphys ui printed, which holds the token", http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// tokenOf returns the token that a request presents. A browser lets a page set no header on a WebSocket but its subprotocols.
func tokenOf(r *http.Request) string {
	if token, ok := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer "); ok {
		return token
	}
	for _, protocol := range websocket.Subprotocols(r) {
		if token, ok := strings.CutPrefix(protocol, "bearer."); ok {
			return token
		}
	}
	return ""
}
