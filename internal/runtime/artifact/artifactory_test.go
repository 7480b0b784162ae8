package artifact

import (
	"fmt"
	"io"
	"net/http"
	"sync"
	"testing"
)

func TestArtifactoryIsReadAndWrittenWithAPassword(t *testing.T) {
	b := newBench(t)
	var stored sync.Map
	base := b.serve(func(w http.ResponseWriter, r *http.Request) {
		content, found := stored.Load(r.URL.Path)
		switch user, password, _ := r.BasicAuth(); {
		case user != "deployer" || password != "hidden":
			w.WriteHeader(http.StatusUnauthorized)
		case r.ContentLength < 0 && r.URL.Path == "/proxied/a.tgz":
			w.WriteHeader(http.StatusLengthRequired)
		case r.Method == http.MethodPut:
			body, _ := io.ReadAll(r.Body)
			stored.Store(r.URL.Path, body)
		case found:
			_, _ = w.Write(content.([]byte))
		default:
			w.WriteHeader(http.StatusNotFound)
		}
	})
	b.secrets = map[string]string{"user": "deployer", "password": "hidden\n"}
	at := func(path, password string) string {
		return fmt.Sprintf("artifactory: {url: %q, usernameSecret: secret(user), passwordSecret: secret(%s)}", base+path, password)
	}
	b.must(b.save(at("/repo/a.tgz", "password"), directory))
	b.loads(at("/repo/a.tgz", "password"), directory)
	b.must(b.save(at("/proxied/a.tgz", "password"), directory))
	b.loads(at("/proxied/a.tgz", "password"), directory)
	b.notFound(b.loadError(at("/repo/absent", "password")))
	b.fails(b.loadError(at("/repo/a.tgz", "user")), "401")
	b.fails(b.loadError(at("/repo/a.tgz", "lost")), "artifactory.passwordSecret")
}
