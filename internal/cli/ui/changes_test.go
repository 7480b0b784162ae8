package ui

import (
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-rod/rod"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/tiphys-io/tiphys/internal/cli/steer"
	"github.com/tiphys-io/tiphys/internal/kube/apicall"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/clientedit"
)

// TestThePageStaysTrue changes workflows, and the browser's tabs, under an open page.
func TestThePageStaysTrue(t *testing.T) {
	browser := startChromium(t)
	for name, test := range map[string]func(*site, *rod.Browser){
		"a new run replaces the old":   newRunReplacesOld,
		"bars count all known work":    barsCountAllWork,
		"the list says what holds up":  listSaysWhy,
		"deletion stops the clocks":    deletionStopsClocks,
		"a log outlasts its pod":       logOutlastsPod,
		"a log resumes after a break":  logResumes,
		"a cut or long log goes on":    logGoesOn,
		"failures are told apart":      failuresAreToldApart,
		"init containers show":         initContainersShow,
		"Back and links find the step": backAndLinks,
		"many tabs follow logs":        manyTabs,
		"the cluster restarts":         clusterRestarts,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newSite(t), browser)
		})
	}
}

// A gate is a file that steps wait for.
type gate string

func (s *site) gate() gate { return gate(filepath.Join(s.TempDir(), "gate")) }

func (g gate) wait() string { return "until [ -e " + string(g) + " ]; do sleep 0.1; done" }

func (g gate) open(t testing.TB) { must(t, os.WriteFile(string(g), nil, 0o600)) }

func shell(script string) string {
	return "container: {image: busybox, command: [sh, -c, '" + script + "']}"
}

func (s *site) retry(name string, parameters map[string]string) {
	s.Helper()
	wf, err := s.workflows.Get(s.Context(), name)
	must(s, err)
	cluster := steer.Cluster{Config: admin, Workflows: s.server.workflows, Core: s.server.core}
	_, err = cluster.Retry(s.Context(), wf, func(wf *workflow.Workflow) (*workflow.Workflow, []string, error) {
		next, pods, err := clientedit.Retry(wf, clientedit.RetryOptions{Parameters: parameters}, time.Now())
		if err == nil {
			next.Spec.Suspend = new(true) // so that the step stays unstarted
		}
		return next, pods, err
	})
	must(s, err)
}

func newRunReplacesOld(s *site, browser *rod.Browser) {
	spec := func(wood string) string {
		return `
  arguments: {parameters: [{name: wood, value: ` + wood + `}]}
  templates:
  - {name: main, dag: {tasks: [{name: saw, template: saw, arguments: {parameters: [{name: wood, value: "{{workflow.parameters.wood}}"}]}}]}}
  - {name: saw, inputs: {parameters: [{name: wood}]}, ` + shell("echo sawing {{inputs.parameters.wood}}; exit 3") + `}`
	}
	s.submit("name: hull", spec("oak"))
	tab := openTab(s, browser, s.server.URL("hull"))
	tab.click(".card[data-state=failed]", "saw")
	showsOnly := func(wood, old string) {
		s.Helper()
		tab.sees(".panel", "exit code 3", "wood"+wood, "sawing "+wood)
		tab.lacks(".panel", old)
	}
	notStarted := func() {
		s.Helper()
		tab.sees(".panel .facts", "Not started")
		for _, old := range []string{"exit code", "Pod", "Inputs", "sawing"} {
			tab.lacks(".panel", old)
		}
		tab.lacks(".why", "failed")
	}
	resume := func() {
		_, err := s.workflows.Patch(s.Context(), "hull", []byte(`{"spec": {"suspend": null}}`))
		must(s, err)
	}
	showsOnly("oak", "pine")

	s.await("hull", workflow.Failed)
	s.retry("hull", map[string]string{"wood": "pine"})
	notStarted()
	resume()
	showsOnly("pine", "oak")

	must(s, s.workflows.Delete(s.Context(), "hull", metav1.DeleteOptions{}))
	tab.sees(".pill", "Deleted")
	s.submit("name: hull", "\n  suspend: true"+spec("elm"))
	notStarted()
	tab.lacks("#notice", "deleted")
	resume()
	showsOnly("elm", "pine")
}

func (t *tab) seesMeter(selector, width string) {
	t.Helper()
	t.until("for the width of", `(selector, width) => document.querySelector(selector + ' .meter span')?.style.width === width`, selector, width)
}

func barsCountAllWork(s *site, browser *rod.Browser) {
	s.submit("name: loop", `
  templates:
  - {name: main, parallelism: 8, steps: [[{name: each, template: item, withSequence: {count: 300}, arguments: {parameters: [{name: i, value: "{{item}}"}]}}]]}
  - {name: item, inputs: {parameters: [{name: i}]}, dag: {tasks: [{name: rest, template: rest, arguments: {parameters: [{name: i, value: "{{inputs.parameters.i}}"}]}}]}}
  - {name: rest, inputs: {parameters: [{name: i}]}, suspend: {duration: "{{=asInt(inputs.parameters.i) < 75 ? 0 : 3600}}"}}`)
	s.submit("name: retried", `
  templates: [{name: main, retryStrategy: {limit: 2}, `+shell("[ {{retries}} = 1 ]")+`}]`)
	tab := openTab(s, browser, s.server.URL(""))
	tab.sees("a[data-state=succeeded] .progress", "1/1")
	tab.seesMeter("a[data-state=succeeded]", "100%")
	tab.click("a[data-state=running]", "75/300")
	tab.sees(".figures", "75/300")
	tab.seesMeter(".summary", "25%")
	tab.sees(".box > .head", "75/300 · 8 running")
}

func listSaysWhy(s *site, browser *rod.Browser) {
	const locked = `
  templates:
  - {name: main, steps: [[{name: dock, template: dock}]]}
  - {name: dock, synchronization: {mutexes: [{name: berth}]}, suspend: {}}`
	s.submit("name: first", locked)
	tab := openTab(s, browser, s.server.URL(""))
	tab.sees("a[data-waits=approval]", "first", "Waiting", "step dock waits for approval")
	s.submit("name: second", locked)
	tab.sees("a[data-waits=lock]", "second", "step dock waits for", "berth")
	s.submit("name: sunk", `
  templates:
  - {name: main, dag: {tasks: [{name: outer, template: outer}]}}
  - {name: outer, steps: [[{name: bail, template: bail}]]}
  - {name: bail, `+shell("exit 4")+`}`)
	tab.sees("a[data-state=failed] .note", "step outer.bail failed", "exit code 4")
	tab.click(".tabs button", "Waiting2")
	tab.lacks("a.workflow-row", "sunk")

	must(s, tab.page.Navigate(s.server.URL("sunk")))
	tab.sees(".panel .message", "step outer.bail failed")
	tab.click(".box > .head", "outer")
	tab.sees(".panel h2", "outer")
	tab.sees(".panel .message", "step outer.bail failed")
}

// staysTheSame moves the browser's clock on by an hour, and checks that the page, once it has been drawn again, does not show that.
func (t *tab) staysTheSame() {
	t.Helper()
	const shown = `() => document.querySelector('#view').innerText`
	before := t.page.MustEval(shown).Str()
	t.page.MustEval(`() => new Promise(ticked => {
		const now = Date.now;
		Date.now = () => now() + 3600e3;
		setTimeout(ticked, 1100);
	})`)
	if after := t.page.MustEval(shown).Str(); after != before {
		t.Errorf("the page went on from\n%s\nto\n%s", before, after)
	}
}

func deletionStopsClocks(s *site, browser *rod.Browser) {
	const spec = `
  templates:
  - {name: main, steps: [[{name: row, template: row}]]}
  - {name: row, container: {image: busybox, command: [sh, -c, "echo rowing; exec sleep 600"]}}`
	s.submit("name: doomed", spec)
	tab := openTab(s, browser, s.server.URL("doomed"))
	tab.click(".card[data-state=running]", "row")
	tab.sees(".log pre", "rowing")
	must(s, s.workflows.Delete(s.Context(), "doomed", metav1.DeleteOptions{}))
	tab.sees(".summary[data-state=deleted] .pill", "Deleted")
	tab.sees(".card[data-state=unfinished]", "row")
	tab.sees(".panel", "Unfinished", "rowing")
	tab.lacks(".log small", "following")
	tab.lacks("#view", "Running")
	tab.staysTheSame()

	// What becomes of a workflow is not known either while the server is away.
	s.submit("name: adrift", waitingSpec)
	tab = openTab(s, browser, s.server.URL("adrift"))
	tab.sees(".why", "adrift")
	s.stop()
	tab.sees("#notice", "Disconnected")
	tab.staysTheSame()
}

func (s *site) awaitNoPods() {
	s.Helper()
	s.eventually(func() bool {
		pods, err := s.server.core.Pods(s.namespace).List(s.Context(), metav1.ListOptions{})
		return err == nil && len(pods.Items) == 0
	})
}

func logOutlastsPod(s *site, browser *rod.Browser) {
	gate := s.gate()
	s.submit("name: tidy", `
  podGC: {strategy: OnPodCompletion, deleteDelayDuration: 0s}
  templates:
  - {name: main, steps: [[{name: count, template: count}]]}
  - {name: count, `+shell("seq 500; "+gate.wait()+"; echo ashore; sleep 0.3")+`}`)
	tab := openTab(s, browser, s.server.URL("tidy"))
	tab.click(".card[data-state=running]", "count")
	tab.sees(".log pre", "\n500\n")
	tab.page.MustEval(`() => document.querySelector('.details').style.minHeight = '300px'`)
	tab.until("for the end of", `selector => (e => e.scrollHeight - e.scrollTop - e.clientHeight < 2)(document.querySelector(selector))`, ".log pre", "")
	tab.page.MustEval(`() => document.querySelector('.log pre').scrollTop = 1000`)
	kept := func() {
		s.Helper()
		tab.sees(".log pre", "1\n2\n3\n", "\n500\nashore\n")
		tab.until("for the position of", `selector => document.querySelector(selector).scrollTop === 1000`, ".log pre", "")
	}

	comeBack := tab.hide()
	gate.open(s)
	s.awaitNoPods()
	comeBack()
	tab.sees(".card[data-state=succeeded]", "count")
	kept()

	tab.click(".panel [aria-label^=Close]", "")
	tab.click(".card", "count")
	tab.sees(".remark", "The pod has gone")
	kept()
}

func logResumes(s *site, browser *rod.Browser) {
	gate := s.gate()
	s.submit("name: steady", "\n  templates: [{name: main, "+shell("echo pull; echo pull; "+gate.wait()+"; echo pull; echo rest")+"}]")
	tab := openTab(s, browser, s.server.URL("steady"))
	tab.click(".card", "steady")
	tab.sees(".log pre", "pull\npull\n")

	s.restart()
	tab.sees("#notice", "no valid token")
	gate.open(s)
	s.await("steady", workflow.Succeeded)
	openTab(s, browser, s.server.URL("")).sees(".panel h2", "steady")
	tab.sees("#link", "Live")
	tab.sees(".log pre", "rest")
	if log := tab.page.MustElement(".log pre").MustProperty("textContent").Str(); log != "pull\npull\npull\nrest\n" {
		s.Errorf("the log is %q", log)
	}
}

func logGoesOn(s *site, browser *rod.Browser) {
	gate := s.gate()
	s.submit("name: long", "\n  templates: [{name: main, "+shell("echo first; "+gate.wait()+"; seq 30000; exec sleep 600")+"}]")
	// The first log that has a line ends there, with no error.
	var cut atomic.Bool
	config := rest.CopyConfig(admin)
	config.Wrap(apicall.Intercept(func(next http.RoundTripper, request *http.Request) (*http.Response, error) {
		response, err := next.RoundTrip(request)
		if err == nil && response.StatusCode == http.StatusOK && strings.HasSuffix(request.URL.Path, "/log") && !cut.Swap(true) {
			response.Body = struct {
				io.Reader
				io.Closer
			}{io.LimitReader(response.Body, int64(len("first\n"))), response.Body}
		}
		return response, err
	}))
	s.serve(config)
	tab := openTab(s, browser, s.server.URL("long")+"&step=long")
	tab.sees(".log pre", "first")
	gate.open(s)
	tab.sees(".log pre", "25001\n25002\n", "\n30000\n")
	// The first line stays only if the new stream has begun after the last, and then the gap is marked.
	log := tab.page.MustElement(".log pre").MustProperty("textContent").Str()
	if lines := strings.Count(log, "\n"); lines > logTail+100 || strings.HasPrefix(log, "first") && !strings.HasPrefix(log, "first\n[Lines may be") {
		s.Errorf("the log has %d lines, and begins %.80q", lines, log)
	}
	must(s, s.workflows.Delete(s.Context(), "long", metav1.DeleteOptions{}))
}

func failuresAreToldApart(s *site, browser *rod.Browser) {
	const templates = `
  - {name: plank, steps: [[{name: saw, template: saw}]]}
  - {name: saw, container: {image: busybox, command: [sh, -c, "exit 1"]}}`
	s.submit("name: loop", `
  templates:
  - {name: main, steps: [[{name: each, template: plank, withItems: [oak, elm]}]]}`+templates)
	s.submit("name: retried", `
  templates:
  - {name: main, steps: [[{name: build, template: build}]]}
  - {name: build, retryStrategy: {limit: 1}, dag: {tasks: [{name: saw, template: saw}]}}`+templates)
	tab := openTab(s, browser, s.server.URL("loop"))
	tab.sees(".links strong", "each(0:oak) › saw", "each(1:elm) › saw")
	tab.click(".box > .head", "2 failed")
	tab.sees(".panel h2", "each")
	tab.sees(".links strong", "each(0:oak) › saw", "each(1:elm) › saw")

	s.await("retried", workflow.Failed)
	must(s, tab.page.Navigate(s.server.URL("retried")))
	tab.sees(".links strong", "build(1) › saw")
	tab.sees(".box > .head", "build(1)")
	tab.sees(".card", "build(0)")
	tab.click(".card", "saw")
	tab.sees(".panel header small", "build(1)")
	tab.press("t")
	tab.sees(".step-row[aria-expanded=false]", "build(0)")
	tab.sees(".step-row[aria-expanded=true]", "build(1)")
}

func initContainersShow(s *site, browser *rod.Browser) {
	gate := s.gate()
	initContainer := func(script string) string {
		return "initContainers: [{name: rig, image: busybox, command: [sh, -c, '" + script + "']}]"
	}
	s.submit("name: rigged", `
  templates:
  - {name: main, steps: [[{name: torn, template: torn}, {name: slow, template: slow}, {name: set, template: set}]]}
  - {name: torn, `+initContainer("echo a torn sail; exit 5")+`, `+shell("echo sailing")+`}
  - {name: slow, `+initContainer("echo hoisting; "+gate.wait())+`, `+shell("echo sailing")+`}
  - {name: set, `+initContainer("echo a lost rope; exit 6")+`, containerSet: {containers: [{name: member, image: busybox, command: ["true"]}]}}`)
	tab := openTab(s, browser, s.server.URL("rigged"))
	tab.click(".card[data-state=failed]", "torn")
	tab.sees(".log pre", "a torn sail")
	tab.sees(".log select:has(:checked:nth-child(n+2))", "rig")
	tab.page.MustElement(".log select").MustSelect("main")
	tab.sees(".remark", "the init container rig failed")

	tab.click(".card", "member")
	tab.sees(".log pre", "a lost rope")

	tab.click(".card", "slow")
	tab.sees(".log pre", "hoisting")
	gate.open(s)
	tab.sees(".log pre", "sailing")
}

func backAndLinks(s *site, browser *rod.Browser) {
	s.submit("name: fleet", `
  templates:
  - {name: main, steps: [[{name: argo, template: wait}, {name: skiff, template: wait}]]}
  - {name: wait, suspend: {}}`)
	tab := openTab(s, browser, s.server.URL(""))
	tab.click("a.workflow-row", "fleet")
	tab.click(".card[data-state=suspended]", "argo")
	tab.click(".card[data-state=suspended]", "skiff")
	tab.sees(".panel h2", "skiff")
	link := tab.page.MustEval(`() => location.href`).Str()
	if strings.Contains(link, s.server.token) {
		s.Errorf("the link %s has the token", link)
	}
	for _, move := range []struct {
		by    int
		title string
	}{{-1, "argo"}, {-1, "Overview"}, {1, "argo"}, {-2, "Workflows"}} {
		tab.page.MustEval(`by => history.go(by)`, move.by)
		tab.sees(".panel h2, .workflows h1", move.title)
	}

	fresh := openTab(s, browser.MustIncognito(), link)
	fresh.sees(".blank", "no valid token")
	fresh.lacks("#view", "skiff")
	must(s, fresh.page.Navigate(s.server.URL("")))
	fresh.sees(".panel h2", "skiff")

	// A colleague has a server of their own.
	s.serve(admin)
	place, err := ParseLink(link)
	must(s, err)
	must(s, fresh.page.Navigate("about:blank"))
	must(s, fresh.page.Navigate(s.server.URLOf(place)))
	fresh.sees(".panel h2", "skiff")
}

// manyTabs has more streams open than the six connections that a browser allows.
func manyTabs(s *site, browser *rod.Browser) {
	gate := s.gate()
	s.submit("name: busy", "\n  templates: [{name: main, "+shell("echo rowing; "+gate.wait()+"; echo resting")+"}]")
	var tabs []*tab
	for range 7 {
		tabs = append(tabs, openTab(s, browser, s.server.URL("busy")+"&step=busy"))
		tabs[len(tabs)-1].sees(".log pre", "rowing")
	}
	gate.open(s)
	for _, tab := range tabs {
		tab.sees(".log pre", "resting")
		tab.sees(".pill", "Succeeded")
	}
}
