package artifact

import (
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"testing"
)

func TestPatternMakesFurtherErrorsWorthAnotherTry(t *testing.T) {
	b := newBench(t)
	var refuse atomic.Bool
	location := fmt.Sprintf("http: {url: %q}", b.serve(func(w http.ResponseWriter, _ *http.Request) {
		if refuse.Swap(false) {
			w.WriteHeader(http.StatusConflict)
		}
		_, _ = io.WriteString(w, "hello")
	}))
	for pattern, failure := range map[string]string{"": "409", "Teapot": "409", "(": "TRANSIENT_ERROR_PATTERN", "40[89] Con": ""} {
		t.Setenv("TRANSIENT_ERROR_PATTERN", pattern)
		refuse.Store(true)
		if failure == "" {
			b.loads(location, oneFile)
		} else {
			b.fails(b.loadError(location), failure)
		}
	}
}
