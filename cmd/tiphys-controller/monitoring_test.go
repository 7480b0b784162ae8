package main

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/tiphys-io/tiphys/internal/localcluster/controlplane"
	"github.com/tiphys-io/tiphys/internal/testing/clienttest"
	"github.com/tiphys-io/tiphys/internal/testing/clustertest"
)

// query is PromQL, and the text that names labels of its result.
type query struct{ owner, expr, text string }

func readShipped[T any](t *testing.T, file string) (content T) {
	t.Helper()
	data, err := os.ReadFile("../../manifests/monitoring/" + file)
	must(t, err)
	must(t, yaml.Unmarshal(data, &content))
	return content
}

func alertQueries(t *testing.T) (queries []query) {
	type rule struct {
		Alert, Expr string
		Annotations struct{ Summary string }
	}
	for _, group := range readShipped[struct {
		Spec struct{ Groups []struct{ Rules []rule } }
	}](t, "alerts.yaml").Spec.Groups {
		for _, r := range group.Rules {
			queries = append(queries, query{r.Alert, r.Expr, r.Annotations.Summary})
		}
	}
	return queries
}

func panelQueries(t *testing.T) (queries []query) {
	type panel struct {
		Title   string
		Targets []struct{ Expr, LegendFormat string }
	}
	for _, p := range readShipped[struct{ Panels []panel }](t, "dashboard.json").Panels {
		for _, target := range p.Targets {
			queries = append(queries, query{p.Title, target.Expr, target.LegendFormat})
		}
	}
	return queries
}

// These know as much of PromQL and of the exposition format as the shipped queries use.
var (
	selector  = regexp.MustCompile(`(\w+)\{([^}]*)}`)
	matcher   = regexp.MustCompile(`(\w+)(?:=~|=|!=|!~)"([^"]*)"`)
	grouping  = regexp.MustCompile(`by \(([^)]*)\)`)
	window    = regexp.MustCompile(`\[[^]]*]`)
	bareName  = regexp.MustCompile(`\b[a-z]+_\w+\b(?:[^(]|$)`)
	reference = regexp.MustCompile(`\{\{ *(?:\$labels\.)?(\w+) *}}`)
	plain     = regexp.MustCompile(`^[\w|]+$`)
)

// mismatches returns what a query asks for that a page of metrics does not have.
func (q query) mismatches(page string) (faults []string) {
	has := func(metric, label string) bool {
		return regexp.MustCompile(`(?m)^` + metric + `\{(?:.*,)?` + label).MatchString(page)
	}
	var groups []string
	if by := grouping.FindStringSubmatch(q.expr); by != nil {
		groups = strings.Split(by[1], ", ")
	}
	for _, found := range selector.FindAllStringSubmatch(q.expr, -1) {
		metric, matchers := found[1], found[2]
		if !strings.Contains(page, "\n"+metric+"{") && !strings.Contains(page, "\n"+metric+" ") {
			faults = append(faults, "there is no metric "+metric)
		}
		matchers, ours := strings.CutPrefix(matchers, `job="tiphys-controller"`)
		if !ours {
			faults = append(faults, metric+" is not confined to our job")
		}
		var wanted []string
		for _, m := range matcher.FindAllStringSubmatch(matchers, -1) {
			if wanted = append(wanted, m[1]+"="); plain.MatchString(m[2]) {
				for value := range strings.SplitSeq(m[2], "|") {
					wanted = append(wanted, fmt.Sprintf("%s=%q", m[1], value))
				}
			}
		}
		for _, label := range groups {
			if label != "instance" { // Prometheus adds it
				wanted = append(wanted, label+"=")
			}
		}
		for _, label := range wanted {
			if !has(metric, label) {
				faults = append(faults, metric+" has no "+label)
			}
		}
	}
	rest := window.ReplaceAllString(grouping.ReplaceAllString(selector.ReplaceAllString(q.expr, ""), ""), "")
	if name := bareName.FindString(rest); name != "" {
		faults = append(faults, name+" is not confined to our job")
	}
	for _, label := range reference.FindAllStringSubmatch(q.text, -1) {
		if !slices.Contains(groups, label[1]) {
			faults = append(faults, "the result has no label "+label[1])
		}
	}
	return faults
}

func TestWhatOperatorsAreShownMatchesARunningController(t *testing.T) {
	plane := clustertest.Start(t, controlplane.Options{})
	namespace := clustertest.Namespace(t, plane.Config())
	workflows, err := clienttest.New(plane.Config(), namespace)
	must(t, err)
	for _, name := range []string{"holder", "waiter"} {
		_, err = workflows.Create(t.Context(), fmt.Appendf(nil, `{"apiVersion": "argoproj.io/v1alpha1", "kind": "Workflow", "metadata": {"name": %q},
			"spec": {"entrypoint": "main", "synchronization": {"mutexes": [{"name": "door"}]},
			"templates": [{"name": "main", "container": {"image": "busybox"}}]}}`, name))
		must(t, err)
	}
	metrics := listen(t)
	must(t, metrics.Close())
	command := exec.CommandContext(t.Context(), os.Args[0], "--kubeconfig", plane.Kubeconfig(), "-n", namespace,
		"--health-address", "", "--metrics-address", metrics.Addr().String(),
		"--packages-dir", t.TempDir(), "--store-address", "127.0.0.1:0", "--store-url", "https://127.0.0.1") // its history is a database
	command.Env = []string{asController + "=1"}
	must(t, command.Start())
	t.Cleanup(func() { _ = command.Wait() }) // the end of the test's context kills it

	var page string
	entered := func(phase string) bool {
		return strings.Contains(page, fmt.Sprintf("argo_workflows_total_count{namespace=%q,phase=%q}", namespace, phase))
	}
	for deadline := time.Now().Add(time.Minute); !entered("Running") || !entered("Pending"); time.Sleep(20 * time.Millisecond) {
		if page = awaitPage(t, "http://"+metrics.Addr().String()+"/metrics"); time.Now().After(deadline) {
			t.Fatalf("the workflows were never written:\n%s", page)
		}
	}

	t.Run("alerts and dashboard", func(t *testing.T) {
		alerts, panels := alertQueries(t), panelQueries(t)
		if len(alerts) == 0 || len(panels) == 0 {
			t.Fatalf("found %d alerts and %d queries of panels", len(alerts), len(panels))
		}
		for _, q := range slices.Concat(alerts, panels) {
			for _, fault := range q.mismatches(page) {
				t.Errorf("%s: %s", q.owner, fault)
			}
		}
	})
	t.Run("a misspelling is caught", func(t *testing.T) {
		for _, q := range []query{
			{expr: `tiphys_queue_deep{job="tiphys-controller"}`},
			{expr: `sum(tiphys_queue_depth)`},
			{expr: `tiphys_queue_depth{job="tiphys-controller", queue=~"workflow|cleanup"}`},
			{expr: `sum by (name) (tiphys_queue_depth{job="tiphys-controller"})`},
			{expr: `sum(tiphys_queue_depth{job="tiphys-controller"})`, text: "{{ $labels.queue }}"},
		} {
			if len(q.mismatches(page)) == 0 {
				t.Errorf("%+v passes", q)
			}
		}
	})
	t.Run("kubectl get wf", func(t *testing.T) {
		core, err := corev1client.NewForConfig(plane.Config())
		must(t, err)
		body, err := core.RESTClient().Get().AbsPath("/apis/argoproj.io/v1alpha1/namespaces", namespace, "workflows").
			SetHeader("Accept", "application/json;as=Table;g=meta.k8s.io;v=v1").DoRaw(t.Context())
		must(t, err)
		var table metav1.Table
		must(t, json.Unmarshal(body, &table))
		var text strings.Builder
		for _, row := range table.Rows {
			for i, column := range table.ColumnDefinitions {
				fmt.Fprintf(&text, "%s=%v ", column.Name, row.Cells[i])
			}
		}
		const want = `Name=holder Status=Running Progress=0/1 Age=\d+s .*` +
			`Name=waiter Status=Pending Progress=\S+ Age=\d+s Suspended=<nil> Spec.Suspend=<nil> Message=Waiting`
		if !regexp.MustCompile(want).MatchString(text.String()) {
			t.Errorf("the table is %s", &text)
		}
	})
}

func TestEachAlertIsInTheManual(t *testing.T) {
	manual, err := os.ReadFile("../../docs/operations.md")
	must(t, err)
	for _, alert := range alertQueries(t) {
		if !strings.Contains(string(manual), "| `"+alert.owner+"` |") {
			t.Errorf("docs/operations.md has no row for %s", alert.owner)
		}
	}
}
