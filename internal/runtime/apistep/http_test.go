package apistep_test

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/tiphys-io/tiphys/internal/protocol/artifactcreds"
	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
	"github.com/tiphys-io/tiphys/internal/runtime/apistep"
	"github.com/tiphys-io/tiphys/workflow"
)

const secretHeader = `{name: X-Key, valueFrom: {secretKeyRef: {name: keys, key: word}}}`

func serve(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

// call runs a step, given as YAML without its URL, in a pod where Secret keys has the word "fleece".
func call(t *testing.T, url, fields string) (result string, _ error) {
	t.Helper()
	dir := t.TempDir()
	must(t, os.MkdirAll(filepath.Join(dir, "secrets", "keys"), 0o700))
	must(t, os.WriteFile(filepath.Join(dir, "secrets", "keys", "word"), []byte("fleece\n"), 0o600))
	step := &workflow.HTTPRequest{URL: url}
	must(t, yaml.UnmarshalStrict([]byte("{"+fields+"}"), step))
	outputs, err := apistep.HTTP(t.Context(), step, artifactcreds.Dir(dir))
	if outputs != nil {
		result = *outputs.Result
	}
	return result, err
}

func echo(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	_, _ = fmt.Fprintf(w, "%s %s %q", r.Method, r.Header["X-Key"], body)
}

func TestHTTPSendsWhatTheStepSays(t *testing.T) {
	url := serve(t, echo)
	for fields, want := range map[string]string{
		``:                                     `GET [] ""`,
		`method: POST, body: "a\nb"`:           `POST [] "a\nb"`,
		`method: PUT, bodyFrom: {bytes: /wA=}`: `PUT [] "\xff\x00"`,
		`headers: [{name: x-key, value: plain}, ` + secretHeader + `]`:                                   `GET [plain fleece] ""`,
		`headers: [{name: X-Key, valueFrom: {secretKeyRef: {name: keys, key: absent, optional: true}}}]`: `GET [] ""`,
	} {
		got, err := call(t, url, fields)
		must(t, err)
		equal(t, "the result of {"+fields+"}", got, want)
	}
}

func TestHTTPJudgesTheResponse(t *testing.T) {
	url := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Tide", "low")
		w.WriteHeader(http.StatusNotFound)
		_, _ = io.WriteString(w, "no ship")
	})
	for condition, failure := range map[string]string{
		``: "non-2xx response code: 404",
		`response.statusCode == 404 && response.body contains "ship" && response.headers["Tide"][0] == "low" && request.method == "GET"`: "",
		`response.statusCode == 200`:             "evaluated false; the response has status 404",
		`response.headers["Absent"][0] == "low"`: "column",
	} {
		result, err := call(t, url, "successCondition: '"+condition+"'")
		equal(t, "the result", result, "no ship")
		if failure == "" {
			must(t, err)
		} else {
			failsWith(t, err, failure)
		}
	}
}

func TestHTTPSendsNothingAfterAMistake(t *testing.T) {
	var requests atomic.Int32
	url := serve(t, func(http.ResponseWriter, *http.Request) { requests.Add(1) })
	for fields, want := range map[string]string{
		`successCondition: response.status == 200`:                                       "successCondition 'response.status == 200': column 10",
		`method: "GET /other"`:                                                           "invalid method",
		`headers: [{name: X-Key, value: "a\r\nB: c"}]`:                                   "invalid header field value",
		`headers: [{name: X-Key, valueFrom: {secretKeyRef: {name: keys, key: absent}}}]`: `header X-Key: read key "absent" of Secret "keys"`,
	} {
		_, err := call(t, url, fields)
		failsWith(t, err, want)
	}
	equal(t, "the number of requests", requests.Load(), 0)
}

func TestHTTPTimeoutCoversTheBody(t *testing.T) {
	t.Parallel()
	_, err := call(t, serve(t, func(w http.ResponseWriter, r *http.Request) {
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	}), "timeoutSeconds: 1")
	failsWith(t, err, "no complete response within timeoutSeconds (1)")
}

func TestHTTPVerifiesCertificatesUnlessTold(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(echo))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	_, err := call(t, server.URL, "")
	failsWith(t, err, "certificate")
	_, err = call(t, server.URL, "insecureSkipVerify: true")
	must(t, err)
}

func TestHTTPSecretsDoNotFollowARedirectElsewhere(t *testing.T) {
	other := serve(t, echo)
	url := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if to := r.URL.Query().Get("to"); to != "" {
			http.Redirect(w, r, to, http.StatusFound)
		} else {
			echo(w, r)
		}
	})
	for to, want := range map[string]string{"/here": `GET [fleece] ""`, other: `GET [] ""`} {
		got, err := call(t, url+"?to="+to, "headers: ["+secretHeader+"]")
		must(t, err)
		equal(t, "the result from "+to, got, want)
	}
}

func TestHTTPBoundsTheResponse(t *testing.T) {
	sending := func(size int) string {
		return serve(t, func(w http.ResponseWriter, _ *http.Request) {
			_, _ = io.WriteString(w, "head"+strings.Repeat("é", size/2)+"end")
		})
	}
	result, err := call(t, sending(execapi.MaxValue-8), "")
	must(t, err)
	equal(t, "the result is whole", result == "head"+strings.Repeat("é", execapi.MaxValue/2-4)+"end", true)
	step := &workflow.HTTPRequest{URL: sending(execapi.MaxValue), SuccessCondition: `response.body startsWith "head"`}
	outputs, err := apistep.HTTP(t.Context(), step, "")
	must(t, err)
	equal(t, "a longer one is left out", outputs.Result == nil && outputs.ResultTooLarge, true)
	_, err = call(t, sending(16<<20), "")
	failsWith(t, err, "larger than 16 MiB")
}
