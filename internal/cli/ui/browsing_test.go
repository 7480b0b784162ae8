package ui

import (
	"archive/zip"
	"bytes"
	"context"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/go-rod/rod/lib/proto"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	"github.com/tiphys-io/tiphys/workflow"
)

// archive waits until a workflow has ended in that phase, and has gone but for its record.
func (o *operator) archive(name string, phase workflow.Phase) {
	o.Helper()
	o.await(name, phase)
	must(o, o.workflows.Delete(o.Context(), name, metav1.DeleteOptions{}))
	must(o, wait.PollUntilContextTimeout(o.Context(), 20*time.Millisecond, patience, true, func(ctx context.Context) (bool, error) {
		_, err := o.workflows.Get(ctx, name)
		return apierrors.IsNotFound(err), nil
	}))
}

func archivedRuns(o *operator) {
	const spec = `
  arguments: {parameters: [{name: code, value: "%d"}]}
  templates: [{name: main, container: {image: busybox, command: [sh, -c, "echo ending with $0; exit $0", "{{workflow.parameters.code}}"]}}]`
	o.submit("name: nightly", fmt.Sprintf(spec, 3))
	o.archive("nightly", workflow.Failed)
	o.submit("name: nightly", fmt.Sprintf(spec, 0))
	o.archive("nightly", workflow.Succeeded)

	tab := o.open("nightly")
	tab.click(".blank a", "Look in the archive")
	tab.sees("a.workflow-row", "Succeeded", "Failed")
	tab.click(".tabs button", "Failed")
	tab.lacks("a.workflow-row", "Succeeded")
	tab.click("a.workflow-row", "Failed")
	tab.sees("#notice", "from the archive")
	tab.click(".card[data-state=failed]", "nightly")
	tab.sees(".panel", "exit code 3", "ending with 3")

	tab.ask("Retry")
	tab.fill("value-code", "0")
	tab.confirm()
	tab.sees(".summary[data-state=succeeded]", "nightly")
	o.await("nightly", workflow.Succeeded)

	for i := range archivePage {
		o.submit(fmt.Sprintf("name: later-%d", i), "\n  templates: [{name: main, suspend: {duration: '0'}}]")
	}
	must(o, wait.PollUntilContextTimeout(o.Context(), 100*time.Millisecond, patience, true, func(ctx context.Context) (bool, error) {
		found, _, err := o.server.workflows.In(o.namespace).ListArchived(ctx, storeapi.WorkflowQuery{Prefix: "later-", Limit: archivePage})
		return len(found) == archivePage, err
	}))
	must(o, tab.page.Navigate(o.server.URL("")+"&list=archive"))
	tab.sees("a.workflow-row", "later-")
	tab.until("to scroll to", `(selector, text) => {
		document.querySelector('.virtual').scrollTop = 1e6;
		return Boolean(`+find+`);
	}`, "a.workflow-row[data-state=failed]", "nightly")

	must(o, tab.page.Navigate(o.server.URL("nightly")+"&archived=00000000-0000-0000-0000-000000000000"))
	tab.sees(".blank", "This run is not in the archive")
	o.serve(o.local.Config()) // which names no store
	must(o, tab.page.Navigate(o.server.URL("")+"&list=archive"))
	tab.sees(".blank", "This cluster keeps no archive")
}

func downloads(o *operator) {
	dir := o.TempDir()
	o.submit("name: harvest", strings.ReplaceAll(`
  templates:
  - name: main
    steps: [[{name: reap, template: reap}]]
    outputs: {artifacts: [{name: summary, from: "{{steps.reap.outputs.artifacts.report}}"}]}
  - name: reap
    container:
      image: busybox
      command: [sh, -ec, "cd DIR; echo '<script>x</script>' > r.html; mkdir -p d/e; echo barley > d/e/f; ln -s /etc/hostname d/link"]
    outputs: {artifacts: [{name: report, path: DIR/r.html}, {name: sheaves, path: DIR/d}]}`, "DIR", dir))
	o.await("harvest", workflow.Succeeded)
	tab := o.open("harvest")
	download := func(artifact string) (*proto.PageDownloadWillBegin, []byte) {
		into := o.TempDir()
		done := o.browser.Timeout(patience).WaitDownload(into)
		tab.click(`button[aria-label="Download `+artifact+`"]`, "")
		began := done()
		data, err := os.ReadFile(filepath.Join(into, began.GUID))
		must(o, err)
		return began, data
	}
	if _, data := download("summary"); string(data) != "<script>x</script>\n" {
		o.Errorf("the workflow's output is %q", data)
	}
	tab.click(".card", "reap")
	began, data := download("report")
	if began.SuggestedFilename != "report.html" || string(data) != "<script>x</script>\n" {
		o.Errorf("%s holds %q", began.SuggestedFilename, data)
	}
	if status := tab.page.MustEval(`async address => (await fetch(address)).status`, began.URL).Int(); status != http.StatusNotFound {
		o.Errorf("a ticket's second use was answered with %d", status)
	}

	began, data = download("sheaves")
	packed, err := zip.NewReader(bytes.NewReader(data), int64(len(data)))
	must(o, err)
	for name, want := range map[string]string{"sheaves/e/f": "barley\n", "sheaves/link": "/etc/hostname"} {
		if got, err := fs.ReadFile(packed, name); string(got) != want || began.SuggestedFilename != "sheaves.zip" {
			o.Errorf("%s in %s is %q: %v", name, began.SuggestedFilename, got, err)
		}
	}

	o.becomeGuest()
	must(o, tab.page.Navigate(o.server.URL("harvest")))
	tab.click(`button[aria-label="Download summary"]`, "")
	tab.sees(".download .bad", "may not")
}

func crons(o *operator) {
	for name, schedule := range map[string]string{"yearly": "0 0 1 7 *", "broken": "61 * * * *"} {
		_, err := o.server.workflows.In(o.namespace).Crons().Submit(o.Context(), fmt.Appendf(nil, `{
			"apiVersion": "argoproj.io/v1alpha1", "kind": "CronWorkflow", "metadata": {"name": %q},
			"spec": {"schedules": [%q], "workflowSpec": {"entrypoint": "main", "templates": [{"name": "main", "suspend": {}}]}}}`, name, schedule), false)
		must(o, err)
	}
	tab := o.open("")
	tab.click(".sections a", "Crons")
	tab.sees(".cron-row[data-state=failed]", "broken", "Invalid", "spec.schedules[0]")
	tab.click(".tabs button", "Active")
	tab.lacks(".cron-row", "broken")
	tab.sees(".cron-row", "yearlyActive0 0 1 7 *in ")
	tab.ask("Suspend")
	tab.fill("note", "the <i>disk</i> is full")
	tab.confirm()
	tab.click(".tabs button", "Suspended")
	tab.sees(".cron-row[data-state=suspended]", "yearly", "the <i>disk</i> is full")
	tab.ask("Resume")
	tab.confirm()
	tab.sees(".blank", "No CronWorkflow matches")

	o.becomeGuest()
	must(o, tab.page.Navigate(o.server.URL("")+"&list=crons"))
	tab.sees(`.action[aria-disabled=true][title^="You may not patch cronworkflows"]`, "Suspend")
}
