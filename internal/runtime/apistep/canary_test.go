package apistep_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
)

func TestHTTPErrorsShowNoCredential(t *testing.T) {
	url := serve(t, func(w http.ResponseWriter, r *http.Request) {
		connection, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			t.Error(err)
			return
		}
		_, _ = fmt.Fprintf(connection, "garbled%s\r\n\r\n", r.Header.Get("X-Key"))
		_ = connection.Close()
	})
	host := strings.TrimPrefix(url, "http://")
	for url, fields := range map[string]string{
		url:                                  "headers: [" + secretHeader + "]",
		url + "?token=fleece":                "",
		"http://fleece@" + host:              "",
		"http://u:fleece@" + host + "/%zz\n": "",
	} {
		if _, err := call(t, url, fields); err == nil || strings.Contains(err.Error(), "fleece") || !strings.Contains(err.Error(), "[secret]") {
			t.Errorf("%q gives %v", url, err)
		}
	}
}

func TestRedirectToAnotherHostIsNotToldTheQuery(t *testing.T) {
	other := serve(t, func(w http.ResponseWriter, r *http.Request) { _, _ = fmt.Fprint(w, "from "+r.Referer()) })
	url := serve(t, func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, other, http.StatusFound) })
	if got, err := call(t, url+"?token=fleece", ""); err != nil || got != "from " {
		t.Errorf("the other host has answered %q, %v", got, err)
	}
}
