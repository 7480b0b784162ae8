package ui

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/tiphys-io/tiphys/workflow"
)

// wideSpec is a DAG of 5,000 tasks in layers of 100, each of which follows two. All but the last are skipped.
func wideSpec() string {
	var spec strings.Builder
	spec.WriteString("\n  templates:\n  - {name: fail, container: {image: busybox, command: [sh, -c, 'echo a bad oar; exit 1']}}\n  - name: main\n    dag:\n      tasks:\n")
	for i := range 5000 {
		var after string
		if above := i/100*100 - 100; above >= 0 {
			after = fmt.Sprintf("t%d, t%d", above+i%100, above+(i+1)%100)
		}
		fmt.Fprintf(&spec, "      - {name: t%d, template: fail, when: '%t', dependencies: [%s]}\n", i, i == 4999, after)
	}
	return spec.String()
}

// BenchmarkPage times what a person does with a workflow of 5,000 nodes, each until the browser has painted the result.
func BenchmarkPage(b *testing.B) {
	browser := startChromium(b)
	for _, c := range []struct{ name, spec string }{{"loop", hugeSpec}, {"dag", wideSpec()}} {
		b.Run(c.name, func(b *testing.B) {
			s := newSite(b)
			s.submit("name: huge", c.spec)
			s.await("huge", workflow.Failed)
			tab, spent := openTab(b, browser, "about:blank"), map[string]time.Duration{}
			timed := func(action string, act func(), selector, text string) {
				began := time.Now()
				act()
				tab.sees(selector, text)
				tab.page.MustEval(`() => new Promise(painted => requestAnimationFrame(() => setTimeout(painted)))`)
				spent[action] += time.Since(began)
			}
			for b.Loop() {
				timed("open", func() { tab.page.MustNavigate(s.server.URL("huge")) }, ".card[data-state=failed]", "")
				timed("choose", func() { tab.press("f") }, ".panel[data-state=failed] .facts", "Started")
				timed("log", func() {}, ".log pre", "a bad oar")
				timed("timeline", func() { tab.press("t") }, ".step-row[aria-selected=true]", "")
				tab.press("/499")
				timed("find", func() { tab.press("8") }, ".toolbar > small", "1 found")
				tab.page.MustNavigate("about:blank").MustWaitLoad()
			}
			for action, total := range spent {
				b.ReportMetric(float64(total.Milliseconds())/float64(b.N), "ms/"+action)
			}
		})
	}
}
