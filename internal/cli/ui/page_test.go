package ui

import (
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/go-rod/rod"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/internal/testing/clustertest"
	"github.com/tiphys-io/tiphys/workflow"
)

func TestInChromium(t *testing.T) {
	browser := startChromium(t)
	for name, test := range map[string]func(*site, *rod.Browser){
		"the list follows the cluster":  listFollows,
		"a run is followed to its end":  runIsFollowed,
		"users' text stays text":        textStaysText,
		"5,000 steps make a small page": hugeLoop,
		"offloaded nodes are shown":     offloadedNodes,
		"failures are explained":        failuresAreExplained,
		"another site can read nothing": anotherSite,
	} {
		t.Run(name, func(t *testing.T) { test(newSite(t), browser) })
	}
}

func listFollows(s *site, browser *rod.Browser) {
	tab := openTab(s, browser, s.server.URL(""))
	tab.sees(".blank", "No workflows in "+s.namespace)
	if address := tab.page.MustInfo().URL; strings.Contains(address, s.server.token) {
		s.Errorf("the token is left in the address %s", address)
	}

	s.submit("name: moored, annotations: {tiphys.io/suspended: low tide}", waitingSpec)
	s.submit("name: sailing", waitingSpec)
	s.submit("name: unreadable", "\n  templates: 7")
	tab.sees("a[data-state=suspended]", "moored", "Suspended", "low tide")
	tab.sees("a[data-state=running]", "sailing")
	tab.click(".tabs button", "Suspended")
	tab.lacks("a.workflow-row", "sailing")
	tab.click(".tabs button", "All")

	must(s, s.workflows.Delete(s.Context(), "moored", metav1.DeleteOptions{}))
	tab.sees("a.workflow-row", "sailing")
	tab.lacks("a.workflow-row", "moored")
	tab.press("/unread\r")
	tab.sees(".blank", "The steps cannot be read")
}

func runIsFollowed(s *site, browser *rod.Browser) {
	gate := filepath.Join(s.TempDir(), "gate")
	s.submit("name: voyage", `
  templates:
  - name: main
    dag:
      tasks:
      - {name: row, template: row, arguments: {parameters: [{name: oars, value: fifty}]}}
      - {name: land, template: land, depends: row}
  - name: row
    inputs: {parameters: [{name: oars}]}
    outputs: {parameters: [{name: miles, valueFrom: {path: `+gate+`}}]}
    container: {image: busybox, command: [sh, -c, "echo casting off; until [ -s `+gate+` ]; do sleep 0.1; done; echo arrived"]}
  - {name: land, container: {image: busybox, command: [sh, -c, "echo rocks ahead; exit 3"]}}`)
	tab := openTab(s, browser, s.server.URL("voyage"))
	tab.click(".card[data-state=planned]", "land")
	tab.sees(".links", "Followsrow")
	tab.click(".card[data-state=running]", "row")
	tab.sees(".fields", "oarsfifty")
	tab.sees(".log pre", "casting off")
	if edges := tab.count(".edges .arrow"); edges != 1 {
		s.Errorf("the graph has %d edges", edges)
	}

	must(s, os.WriteFile(gate, []byte("twelve"), 0o600))
	tab.sees(".card[data-state=succeeded]", "row")
	tab.sees(".fields", "milestwelve")
	tab.sees(".log pre", "casting off\narrived\n")
	tab.sees(".summary[data-state=failed] .why", "land")

	tab.press("tf")
	tab.sees(".step-row[aria-selected=true][data-state=failed]", "land")
	tab.sees(".step-row[data-state=succeeded] .bar", "")
	// The address keeps the view and the step, and the browser keeps the token.
	must(s, tab.page.Reload())
	tab.sees(".timeline", "row")
	tab.sees(".panel", "exit code 3", "rocks ahead")

	must(s, s.workflows.Delete(s.Context(), "voyage", metav1.DeleteOptions{}))
	tab.sees("#notice", "has been deleted")
}

func textStaysText(s *site, browser *rod.Browser) {
	const markup = `<img src=x onerror=alert><script>x</script>&amp;`
	quoted := strconv.Quote(markup)
	s.submit("name: odd", `
  templates:
  - {name: main, steps: [[{name: say, template: say, withItems: [`+quoted+`], arguments: {parameters: [{name: text, value: "{{item}}"}]}}]]}
  - name: say
    inputs: {parameters: [{name: text}]}
    container: {image: busybox, command: [sh, -c, 'echo "$0"; exit 1', "{{inputs.parameters.text}}"]}`)
	s.submit("name: held, annotations: {tiphys.io/suspended: "+quoted+"}", waitingSpec)
	tab := openTab(s, browser, s.server.URL(""))
	tab.sees(".note", markup)
	tab.click("a[data-state=failed]", "odd")
	tab.click(".card", markup)
	for _, place := range []string{".panel h2", ".fields dd", ".log pre"} {
		tab.sees(place, markup)
	}
	if made := tab.count("#view img, #view script"); made > 0 {
		s.Errorf("the text became %d elements", made)
	}
}

// hugeSpec skips all items but one, which fails.
const hugeSpec = `
  templates:
  - {name: main, steps: [[{name: each, template: fail, withSequence: {count: 5000}, when: "{{item}} == 4321"}]]}
  - {name: fail, container: {image: busybox, command: [sh, -c, "echo a bad oar; exit 1"]}}`

func hugeLoop(s *site, browser *rod.Browser) {
	s.submit("name: huge", hugeSpec)
	s.await("huge", workflow.Failed)
	tab := openTab(s, browser, s.server.URL("huge"))
	tab.sees(".box", "1 failed · 4,999 skipped")
	tab.click(".card[data-state=failed]", "each(4321:4321)")
	tab.sees(".log pre", "a bad oar")
	sizes := []int{tab.count("*")}

	tab.press("t")
	tab.click(".step-row[aria-expanded=false] .fold", "")
	tab.sees(".step-row", "each(10:10)")
	sizes = append(sizes, tab.count("*"))
	tab.press("/4999:\r")
	tab.sees(".panel h2", "each(4999:4999)")
	if max(sizes[0], sizes[1]) > 1000 {
		s.Errorf("the graph and the timeline have %v elements", sizes)
	}
}

func offloadedNodes(s *site, browser *rod.Browser) {
	noise := make([]byte, 500<<10)
	_, _ = rand.Read(noise) // it never fails
	s.submit("name: large", `
  templates:
  - {name: main, steps: [[{name: stow, template: hold}], [{name: wait, template: gate}]]}
  - {name: gate, suspend: {}}
  - {name: hold, inputs: {parameters: [{name: ballast, value: x`+base64.StdEncoding.EncodeToString(noise)+`}]}, suspend: {duration: "0"}}`)
	tab := openTab(s, browser, s.server.URL("large"))
	tab.sees(".card[data-state=suspended]", "wait")
	tab.click(".card", "stow")
	tab.sees(".panel", "ballast")
	stored, err := s.server.workflows.In(s.namespace).Read(s.Context(), "large")
	if must(s, err); !stored.Offloaded() {
		s.Error("the nodes were not offloaded")
	}
	tab.click("#trail a", s.namespace)
	tab.sees(".note", "step wait waits for approval")
}

func failuresAreExplained(s *site, browser *rod.Browser) {
	tab := openTab(s, browser, "http://"+s.server.listener.Addr().String()+"/#/*?token=wrong")
	tab.sees(".blank", "no valid token")

	must(s, tab.page.Navigate(s.server.URL("late")))
	tab.sees(".blank", "There is no workflow late")
	s.submit("name: late", waitingSpec)
	tab.sees(".card[data-state=suspended]", "late")
	s.stop()
	tab.sees("#notice", "Is it still running?")

	s.serve(clustertest.Account(s, admin, "default", "default")) // It has no rights in this namespace.
	must(s, tab.page.Navigate(s.server.URL("")))
	tab.sees(".blank", "You may not see this")
}

func anotherSite(s *site, browser *rod.Browser) {
	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, "<p>another site") }))
	defer other.Close()
	// This is no tab, since the browser is meant to complain.
	page := browser.MustPage(other.URL).MustWaitLoad()
	defer page.MustClose()
	const fetch = `(address, token) => fetch(address, {headers: {Authorization: 'Bearer ' + token}}).then(() => 'read', () => 'refused')`
	for address, want := range map[string]string{other.URL: "read", "http://" + s.server.listener.Addr().String() + "/api/session": "refused"} {
		if got := page.MustEval(fetch, address, s.server.token).Str(); got != want {
			s.Errorf("%s was %s", address, got)
		}
	}
}
