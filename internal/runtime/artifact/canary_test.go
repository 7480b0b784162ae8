package artifact

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/tiphys-io/tiphys/internal/runtime/redact"
)

func TestNoErrorShowsACredentialThatTheServerQuotes(t *testing.T) {
	const canary = "fleece-4711"
	for _, code := range []int{http.StatusBadRequest, http.StatusUnauthorized, http.StatusServiceUnavailable} {
		b := newBench(t)
		var mu sync.Mutex
		var told []string
		b.Warn = func(err error) {
			mu.Lock()
			defer mu.Unlock()
			told = append(told, err.Error())
		}
		url := b.serve(func(w http.ResponseWriter, r *http.Request) {
			user, password, _ := r.BasicAuth()
			quote := strings.Join([]string{user, password, r.Header.Get("Authorization"), r.Header.Get("X-Key"), r.Header.Get("X-Amz-Security-Token"), r.URL.RawQuery}, " ")
			body := "<Error><Code>Refused</Code><Message>" + strings.ReplaceAll(quote, "&", " ") + "</Message></Error>"
			connection, _, err := http.NewResponseController(w).Hijack()
			if err != nil {
				t.Error(err)
				return
			}
			_, _ = fmt.Fprintf(connection, "HTTP/1.1 %d %s\r\nConnection: close\r\nContent-Length: %d\r\n\r\n%s", code, quote, len(body), body)
			_ = connection.Close()
		})
		host := strings.TrimPrefix(url, "http://")
		b.secrets = map[string]string{"user": "u", "password": canary + "\n", "tokenURL": url + "/token", "id": "id", "key": "key"}
		for _, location := range []string{
			atURL(url, "headers: [{name: X-Key, valueFrom: {secretKeyRef: secret(password)}}]"),
			atURL(url, "auth: {basicAuth: {usernameSecret: secret(user), passwordSecret: secret(password)}}"),
			atURL(url, "auth: {oauth2: {clientIDSecret: secret(user), clientSecretSecret: secret(password), tokenURLSecret: secret(tokenURL)}}"),
			atURL(url+"/?signature="+canary, ""),
			atURL("http://u:"+canary+"@"+host, ""),
			inGit(url+"/repo", "usernameSecret: secret(user), passwordSecret: secret(password)"),
			inGit("http://u:"+canary+"@"+host+"/repo", ""),
			inGit("http://"+canary+"@"+host+"/repo", ""),
			inGit(url+"/repo?token="+canary, ""),
			fmt.Sprintf("s3: {endpoint: %q, region: r, bucket: bucket, key: k, %s, sessionTokenSecret: secret(password)}", host, s3Keys),
		} {
			// Each has a mover of its own, which knows nothing of the others' secrets.
			b.hidden, told = redact.Secrets{}, nil
			err := b.loadError(location)
			if err == nil {
				t.Fatalf("%s was loaded", location)
			}
			text := err.Error() + strings.Join(told, "\n")
			for _, form := range []string{canary, base64.StdEncoding.EncodeToString([]byte("u:" + canary)), base64.StdEncoding.EncodeToString([]byte(canary + ":"))} {
				if strings.Contains(text, form) {
					t.Errorf("%s, refused with %d: %.600s", location, code, text)
				}
			}
		}
	}
}
