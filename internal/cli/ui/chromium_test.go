package ui

import (
	"bufio"
	"bytes"
	"context"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-rod/rod"
	"github.com/go-rod/rod/lib/cdp"
	"github.com/go-rod/rod/lib/input"
	"github.com/go-rod/rod/lib/proto"
	"k8s.io/apimachinery/pkg/util/wait"
)

// requireChromium names the variable that turns a missing browser from a skip into a failure.
const requireChromium = "TIPHYS_REQUIRE_CHROMIUM"

func findChromium(t testing.TB) string {
	for _, name := range []string{"chromium", "chromium-browser", "google-chrome"} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	if os.Getenv(requireChromium) != "" {
		t.Fatalf("chromium is not installed, and %s is set", requireChromium)
	}
	t.Skip("chromium is not installed")
	return ""
}

// A pipe carries the DevTools protocol. Unlike rod's launcher it opens no port, downloads
// nothing, and takes the browser with it if the tests are killed.
type pipe struct {
	commands *os.File
	answers  *bufio.Reader
}

func (p pipe) Send(message []byte) error {
	_, err := p.commands.Write(append(message, 0))
	return err
}

func (p pipe) Read() ([]byte, error) {
	message, err := p.answers.ReadBytes(0)
	return bytes.TrimSuffix(message, []byte{0}), err
}

// startChromium runs a browser that can reach nothing but 127.0.0.1.
func startChromium(t testing.TB) *rod.Browser {
	cmd := exec.Command(findChromium(t), "--headless", "--remote-debugging-pipe", "--user-data-dir="+t.TempDir(),
		"--no-sandbox", "--disable-gpu", "--no-first-run", "--no-startup-window", "--disable-extensions", "--disable-breakpad",
		"--disable-background-networking", "--disable-component-update", "--disable-sync", "--password-store=basic",
		"--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
		"--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup,InitialWebUI", // Each window would load them as pages.
		"--force-prefers-reduced-motion")                                         // Without a GPU, a spinner takes a whole core.
	theirCommands, commands, err := os.Pipe()
	must(t, err)
	answers, theirAnswers, err := os.Pipe()
	must(t, err)
	var log bytes.Buffer
	cmd.ExtraFiles, cmd.Stderr, cmd.WaitDelay = []*os.File{theirCommands, theirAnswers}, &log, 10*time.Second
	cmd.Env = append(os.Environ(), "XDG_CONFIG_HOME="+t.TempDir())
	must(t, cmd.Start())
	must(t, theirCommands.Close())
	must(t, theirAnswers.Close())
	t.Cleanup(func() {
		must(t, commands.Close())
		defer time.AfterFunc(patience, func() { _ = cmd.Process.Kill() }).Stop()
		if err := cmd.Wait(); err != nil {
			t.Logf("chromium: %v\n%.4000s", err, &log)
		}
		must(t, answers.Close())
	})
	browser := rod.New().NoDefaultDevice().Client(cdp.New().Start(pipe{commands, bufio.NewReader(answers)}))
	must(t, browser.Connect())
	return browser
}

// A tab fails its test if a script throws, or if the page tries what its policy forbids.
type tab struct {
	testing.TB
	page *rod.Page
}

func openTab(t testing.TB, browser *rod.Browser, address string) *tab {
	t.Helper()
	page, err := browser.Page(proto.TargetCreateTarget{NewWindow: true}) // In one window, only the last would be visible.
	must(t, err)
	must(t, page.SetViewport(&proto.EmulationSetDeviceMetricsOverride{Width: 1280, Height: 800}))
	listen := page.Context(t.Context()).EachEvent(func(e *proto.RuntimeExceptionThrown) {
		t.Errorf("%s:%d: %s", e.ExceptionDetails.URL, e.ExceptionDetails.LineNumber+1, e.ExceptionDetails.Exception.Description)
	}, func(e *proto.LogEntryAdded) {
		if e.Entry.Source == proto.LogLogEntrySourceSecurity {
			t.Error(e.Entry.Text)
		}
	})
	var listening sync.WaitGroup
	listening.Go(listen)
	t.Cleanup(func() {
		listening.Wait()
		_, err := proto.TargetCloseTarget{TargetID: page.TargetID}.Call(browser)
		must(t, err)
	})
	must(t, page.Navigate(address))
	return &tab{t, page}
}

// until waits for a script to return true.
func (t *tab) until(what, script, selector, text string) {
	t.Helper()
	err := wait.PollUntilContextTimeout(t.Context(), 20*time.Millisecond, patience, true, func(ctx context.Context) (bool, error) {
		result, err := t.page.Context(ctx).Eval(script, selector, text)
		return err == nil && result.Value.Bool(), nil // It fails while the page loads.
	})
	if err != nil {
		t.Fatalf("waited in vain %s %s with %q. The page says:\n%.3000s", what, selector, text, t.page.MustEval(`() => document.body.innerText`).Str())
	}
}

const find = `[...document.querySelectorAll(selector)].find(e => e.checkVisibility() && e.textContent.includes(text))`

// sees waits for a visible element that holds each text.
func (t *tab) sees(selector string, texts ...string) {
	t.Helper()
	for _, text := range texts {
		t.until("for", `(selector, text) => Boolean(`+find+`)`, selector, text)
	}
}

func (t *tab) lacks(selector, text string) {
	t.Helper()
	t.until("to be rid of", `(selector, text) => !`+find, selector, text)
}

// click uses the mouse, so it cannot reach what is covered or out of sight.
// The page shifts as its parts arrive, so a click that misses is kept from the page, and made again.
func (t *tab) click(selector, text string) {
	t.Helper()
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); {
		t.sees(selector, text)
		middle := t.page.MustEval(aim, selector, text)
		if middle.Nil() {
			continue
		}
		must(t, t.page.Mouse.MoveTo(proto.Point{X: middle.Get("x").Num(), Y: middle.Get("y").Num()}))
		must(t, t.page.Mouse.Click(proto.InputMouseButtonLeft, 1))
		if !t.page.MustEval(`() => Boolean(window.aimedAt)`).Bool() {
			return
		}
	}
	t.Fatalf("no click reached %s with %q", selector, text)
}

// aim returns the middle of an element. Until a click has reached that, it stays in window.aimedAt and other clicks are dropped.
const aim = `(selector, text) => {
	const target = ` + find + `;
	if (!target) return null;
	window.aimedAt = target;
	window.dropMiss ??= event => {
		if (!window.aimedAt || window.aimedAt.contains(event.target)) return void (window.aimedAt = null);
		event.preventDefault();
		event.stopPropagation();
	};
	window.addEventListener('click', window.dropMiss, true);
	const {x, y, width, height} = target.getBoundingClientRect();
	return {x: x + width / 2, y: y + height / 2};
}`

// press takes "\r" for Enter.
func (t *tab) press(keys string) {
	t.Helper()
	for _, key := range strings.Split(keys, "") {
		must(t, t.page.Keyboard.Type(input.Key(key[0])))
	}
}

func (t *tab) count(selector string) int {
	return t.page.MustEval(`selector => document.querySelectorAll(selector).length`, selector).Int()
}

// hide minimizes the tab's window, until the function that it returns is called.
func (t *tab) hide() (show func()) {
	t.Helper()
	set := func(state proto.BrowserWindowState, visibility string) {
		must(t, t.page.SetWindow(&proto.BrowserBounds{WindowState: state}))
		t.until("for", `(_, state) => document.visibilityState === state`, "the visibility", visibility)
	}
	set(proto.BrowserWindowStateMinimized, "hidden")
	return func() { set(proto.BrowserWindowStateNormal, "visible") }
}
