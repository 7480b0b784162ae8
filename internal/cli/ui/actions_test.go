package ui

import (
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/clientedit"
)

const reviewSpec = `
  arguments: {parameters: [{name: version, value: "1.0"}, {name: notes, value: "first\r\nsecond"}]}
  templates:
  - {name: main, steps: [[{name: review, template: review}]]}
  - name: review
    suspend: {}
    inputs:
      parameters:
      - {name: version, value: "{{workflow.parameters.version}}"}
      - {name: target, default: staging, enum: [staging, production], description: <b>Where</b> it goes}
    outputs:
      parameters:
      - {name: target, valueFrom: {supplied: {}}}
      - {name: ticket, valueFrom: {supplied: {}}}
      - {name: speed, valueFrom: {supplied: {}, default: slow}}`

func nodeNamed(wf *workflow.Workflow, name string) *workflow.Node {
	node, _ := wf.Status.Nodes.Find(wf.Name, name)
	return node
}

func texts(parameters []workflow.Parameter) map[string]string {
	byName := map[string]string{}
	for _, p := range parameters {
		byName[p.Name] = string(ptr.Deref(p.Value, "(none)"))
	}
	return byName
}

func approvals(o *operator) {
	o.submit("name: release", reviewSpec)
	tab := o.open("release")
	tab.ask("Reject")
	tab.fill("note", "not on a <i>Friday</i>")
	tab.confirm()
	tab.sees(".summary[data-state=failed] .why", "not on a <i>Friday</i>")

	tab.ask("Retry")
	tab.fill("value-version", "1.1")
	tab.confirm()
	tab.click(".card[data-state=suspended]", "review")
	tab.click(".panel .action", "Approve")
	tab.sees(".confirm", "version1.1", "<b>Where</b> it goes")
	tab.click(".confirm .primary:enabled", "")
	tab.sees(".confirm textarea:invalid:focus", "")
	tab.fill("value-ticket", "OPS-7\n{{x}}")
	tab.page.MustElement(".confirm select").MustSelect("production")
	tab.confirm()
	o.await("release", workflow.Succeeded)
	tab.lacks(".action", "Approve")

	wf := o.get("release")
	got, want := texts(nodeNamed(wf, "release[0].review").Outputs.Parameters), map[string]string{"target": "production", "ticket": "OPS-7\n{{x}}", "speed": "slow"}
	if !maps.Equal(got, want) {
		o.Errorf("the outputs are %q", got)
	}
	if got := texts(wf.Spec.Arguments.Parameters); got["notes"] != "first\r\nsecond" {
		o.Errorf("a parameter that was not edited has changed: %q", got)
	}
	if decisions := clientedit.Decisions(wf); len(decisions) != 1 || decisions[0].User == "" {
		o.Errorf("the decisions are %v", decisions)
	}
}

func steering(o *operator) {
	o.submit("name: nap", "\n  templates: [{name: main, suspend: {duration: 1h}}]")
	nap := o.open("nap")
	nap.sees(".card[data-state=suspended]", "nap")
	if nap.count(".approval") > 0 {
		o.Error("a step that waits for a time asks for approval")
	}

	o.submit("name: voyage", reviewSpec+`
  - {name: farewell, suspend: {duration: "0"}}
  onExit: farewell`)
	tab := o.open("voyage")
	tab.ask("Stop")
	tab.press("\r") // The focus is on Cancel.
	tab.lacks(".confirm", "")

	tab.ask("Suspend")
	tab.fill("note", "off")
	tab.click(".confirm .primary", "")
	tab.sees(".confirm .message", `would be read as "not suspended"`)
	tab.fill("note", "low tide")
	tab.confirm()
	tab.sees(".summary[data-state=suspended]", "low tide")
	if wf := o.get("voyage"); wf.SuspendReason() != "low tide" || wf.Spec.Shutdown != "" {
		o.Errorf("the annotations are %v, and the shutdown %q", wf.Annotations, wf.Spec.Shutdown)
	}
	tab.ask("Resume")
	tab.confirm()
	tab.sees(".toolbar .action", "Suspend")

	tab.ask("Stop")
	tab.confirm()
	o.await("voyage", workflow.Failed)
	if exit := nodeNamed(o.get("voyage"), "voyage.onExit"); exit == nil || exit.Phase != workflow.Succeeded {
		o.Errorf("the exit handler is %+v", exit)
	}

	tab.ask("Resubmit")
	tab.fill("value-version", "2.0")
	tab.confirm()
	tab.sees(".summary h1", "voyage-")
	tab.sees(".fields", "version2.0", "resubmitted-from-workflowvoyage")
}

func staleOrders(o *operator) {
	o.submit("name: twin", waitingSpec)
	tab := o.open("twin")
	tab.ask("Stop")
	first := o.get("twin")
	must(o, o.workflows.Delete(o.Context(), "twin", metav1.DeleteOptions{}))
	tab.sees("#notice", "has been deleted")
	o.submit("name: twin", waitingSpec)
	tab.lacks("#notice", "has been deleted")
	tab.click(".confirm .primary", "")
	tab.sees(".confirm .message", "another has taken its name")

	o.await("twin", workflow.Running)
	second := o.get("twin")
	began := second.Status.Nodes["twin"].StartedAt.Unix()
	for what, seen := range map[string]order{"workflow": {UID: first.UID, Started: began}, "wait": {UID: second.UID, Started: began - 1}} {
		seen.Action, seen.Namespace, seen.Name, seen.Step = "approve", o.namespace, "twin", "twin"
		if answer := o.post(seen); !strings.Contains(answer, `"failure"`) {
			o.Errorf("an approval of an earlier %s was answered with %s", what, answer)
		}
	}
	if wf := o.get("twin"); wf.Spec.Shutdown != "" || wf.Status.Nodes["twin"].Phase != workflow.Running {
		o.Errorf("the second workflow was changed: %+v", wf.Status.Nodes["twin"])
	}
}

func restrictedRights(o *operator) {
	o.submit("name: theirs", waitingSpec)
	o.submit("name: ours", waitingSpec)
	o.becomeGuest(allow("argoproj.io", "workflows", "update", "ours"))
	tab := o.open("theirs")
	tab.sees(`.action[aria-disabled=true][title^="You may not update workflows"]`, "Approve", "Reject")
	tab.sees(`.action[aria-disabled=true][title^="You may not patch workflows"]`, "Suspend", "Stop")
	tab.sees(`.action[aria-disabled=true][title^="You may not create workflows"]`, "Resubmit")
	tab.click(".action", "Stop")
	if tab.count(".confirm") > 0 {
		o.Error("a refused action has opened its dialog")
	}
	wf := o.get("theirs")
	for _, action := range []string{"approve", "reject", "suspend", "resume", "stop", "resubmit"} {
		answer := o.post(order{Action: action, Namespace: o.namespace, Name: wf.Name, UID: wf.UID, Step: wf.Name, Started: wf.Status.Nodes[wf.Name].StartedAt.Unix()})
		if !strings.Contains(answer, `"failure":"Forbidden"`) {
			o.Errorf("%s: %s", action, answer)
		}
	}

	must(o, tab.page.Navigate(o.server.URL("ours")))
	tab.sees(".summary h1", "ours")
	tab.ask("Reject")
	tab.confirm()
	tab.sees(`.action[aria-disabled=true][title^="You may not list pods"]`, "Retry")
	if decisions := clientedit.Decisions(o.get("ours")); len(decisions) != 1 || !strings.Contains(decisions[0].User, ":guest-") {
		o.Errorf("the decisions are %v", decisions)
	}
	must(o, tab.page.Navigate(o.server.URL("")+"&list=archive"))
	tab.sees("a.workflow-row", "ours")

	server, err := Listen(o.local.Config(), o.namespace, 0)
	must(o, err)
	server.ReadOnly = true
	o.server = server
	served := make(chan error, 1)
	go func() { served <- server.Serve(o.Context()) }()
	o.Cleanup(func() { must(o, <-served) })
	must(o, tab.page.Navigate(o.server.URL("theirs")))
	tab.sees(`.action[aria-disabled=true][title$="--read-only"]`, "Approve", "Stop")
	if answer := o.post(order{Action: "stop", Namespace: o.namespace, Name: wf.Name, UID: wf.UID}); !strings.Contains(answer, "--read-only") {
		o.Errorf("a read-only page answers %s", answer)
	}
	if now := o.get("theirs"); now.ResourceVersion != wf.ResourceVersion {
		o.Errorf("the workflow has changed: %+v", now)
	}
}

// anotherSiteActs tries each kind of request that a page can make, and even knows the token.
func anotherSiteActs(o *operator) {
	o.submit("name: target", waitingSpec)
	o.open("target").sees(".action", "Approve")
	stop := order{Action: "stop", Namespace: o.namespace, Name: "target", UID: o.get("target").UID}
	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, "<p>another site") }))
	defer other.Close()
	page := o.browser.MustPage(other.URL).MustWaitLoad() // This is no tab, since the browser is meant to complain.
	defer page.MustClose()
	answered := page.MustWaitNavigation()
	page.MustEval(`async (address, token, order) => {
		const body = JSON.stringify(order), headers = {Authorization: 'Bearer ' + token};
		await Promise.allSettled(['cors', 'no-cors'].map(mode => fetch(address, {method: 'POST', mode, headers, body})));
		const form = Object.assign(document.createElement('form'), {action: address, method: 'POST', enctype: 'text/plain'});
		form.append(Object.assign(document.createElement('input'), {name: body.slice(0, -1) + ', "rest": "', value: '"}'}));
		document.body.append(form);
		setTimeout(() => form.submit());
	}`, "http://"+o.server.listener.Addr().String()+"/api/act", o.server.token, stop)
	answered()
	if text := page.MustWaitLoad().MustElement("body").MustText(); !strings.Contains(text, "does not answer other sites") {
		o.Errorf("the form was answered with %q", text)
	}
	if o.get("target").Spec.Shutdown != "" {
		o.Error("another site has stopped the workflow")
	}
	if answer := o.post(stop); o.get("target").Spec.Shutdown == "" {
		o.Errorf("the same order from the page did nothing: %s", answer)
	}
}
