// Package listing times pages of a large archive on PostgreSQL, through the route that the CLI calls.
// It owns the records, the filters, and the check that each page is the right one.
package listing

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/benchmarks/internal/report"
	"github.com/tiphys-io/tiphys/benchmarks/internal/rig"
	"github.com/tiphys-io/tiphys/internal/localcluster/controlplane"
	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	"github.com/tiphys-io/tiphys/internal/store/client"
	"github.com/tiphys-io/tiphys/internal/testing/dbserver"
	"github.com/tiphys-io/tiphys/manifests"
)

const setupLimit = time.Minute

// Spec describes a run.
type Spec struct {
	Tiphys        string
	Records, Runs int
	// Target is what the median of each filter must stay under.
	Target time.Duration
	// Keep leaves the database up afterwards, until the run is interrupted.
	Keep bool
}

type run struct {
	*Spec
	archive
	route *client.Client
	out   io.Writer
}

// Run fills an archive, and writes a line of a table for each filter.
func Run(ctx context.Context, spec *Spec, out io.Writer, progress func(string)) (err error) {
	server, err := dbserver.Start(ctx, dbserver.PostgreSQL)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, server.Stop()) }()
	dir, err := os.MkdirTemp("", "tiphys-benchmarks-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	plane, err := controlplane.Start(ctx, controlplane.Options{Dir: dir, DisableGC: true})
	if err != nil {
		return fmt.Errorf("start the embedded control plane: %w", err)
	}
	defer func() { err = errors.Join(err, plane.Close()) }()
	crds, err := manifests.CRDs()
	if err != nil {
		return err
	}
	cluster, err := rig.Cluster{Kubeconfig: plane.Kubeconfig()}.Connect(ctx, crds)
	if err != nil {
		return err
	}
	db, err := cluster.CreateDatabase(ctx, server)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	if err := cluster.PrepareNamespace(ctx, map[string]string{"persistence": db.Persistence()}); err != nil {
		return err
	}
	r := &run{Spec: spec, archive: archive{size: spec.Records, end: time.Now().UTC().Truncate(time.Second)}, out: out}
	controller, err := r.startController(plane.Kubeconfig(), cluster)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, controller.Close()) }()
	if err := r.prepare(ctx, db, progress); err != nil {
		return controller.WithLog(err)
	}
	err = r.timeAll(ctx)
	if spec.Keep {
		r.printf("\nUntil an interrupt: psql postgres://%[1]s:%[2]s@127.0.0.1:%[3]d/%[1]s\n", db.Name, db.Password, db.Port)
		<-ctx.Done()
	}
	return err
}

func (r *run) printf(format string, args ...any) { _, _ = fmt.Fprintf(r.out, format, args...) }

func (r *run) startController(kubeconfig string, cluster *rig.Client) (*rig.Controller, error) {
	address, _, err := rig.FreeAddresses()
	if err != nil {
		return nil, err
	}
	if r.route, err = client.New(client.Options{URL: "http://" + address, Token: client.Token(cluster.Config.BearerToken)}); err != nil {
		return nil, err
	}
	return rig.StartController(rig.Command{
		Program: r.Tiphys, Probed: true, Env: []string{"LEADER_ELECTION_DISABLE=true"},
		Args: []string{"--kubeconfig", kubeconfig, "-n", cluster.Namespace, "--serve-archive", "--store-address", address},
	})
}

// prepare fills the tables, once the controller has made them.
func (r *run) prepare(ctx context.Context, db *rig.Database, progress func(string)) error {
	setup, cancel := context.WithTimeout(ctx, setupLimit)
	defer cancel()
	var refusal error
	if rig.Await(setup, func() bool {
		_, refusal = r.route.ListWorkflows(ctx, "", query{})
		return refusal == nil
	}) != nil {
		return fmt.Errorf("the controller does not list its empty archive: %w", refusal)
	}
	start := time.Now()
	if err := r.fill(ctx, db, progress); err != nil {
		return err
	}
	var version, size string
	err := db.QueryRowContext(ctx, "select current_setting('server_version'), pg_size_pretty(pg_database_size(current_database()))").
		Scan(&version, &size)
	r.printf("\n%d records, %s on PostgreSQL %s, filled in %s\n\n", r.Records, size, version, time.Since(start).Round(time.Second))
	return err
}

func (r *run) timeAll(ctx context.Context) error {
	const line = "| %-45s | %7v | %9v | %9v |\n"
	r.printf(line, "Filter", "records", "median ms", "worst ms")
	r.printf(line, "---", "---:", "---:", "---:")
	var misses []error
	filters, met := r.filters(), 0
	for _, f := range filters {
		records, seconds, err := r.time(ctx, f)
		if err != nil {
			return fmt.Errorf("%s: %w", f.name, err)
		}
		median := report.Percentile(seconds, 50)
		if f.unindexed {
			f.name += " (no index)"
		}
		if median < r.Target.Seconds() {
			met++
		} else if !f.unindexed {
			misses = append(misses, fmt.Errorf("%s: the median is not under %s", f.name, r.Target))
		}
		r.printf(line, f.name, records, fmt.Sprintf("%.1f", median*1e3), fmt.Sprintf("%.1f", slices.Max(seconds)*1e3))
	}
	r.printf("\n%d of %d medians are under %s.\n", met, len(filters), r.Target)
	return errors.Join(misses...)
}

// time asks for a filter's page several times, with no warm-up, and checks each answer.
func (r *run) time(ctx context.Context, f filter) (records int, seconds []float64, err error) {
	q := f.query
	q.Limit = cmp.Or(q.Limit, storeapi.DefaultPageSize)
	var after *record
	if f.deep {
		if q.Continue, after, err = r.deepToken(ctx, f.namespace); err != nil {
			return 0, nil, err
		}
	}
	want, err := r.page(f.namespace, q, after)
	if err != nil {
		return 0, nil, err
	}
	for range r.Runs {
		start := time.Now()
		got, err := r.route.ListWorkflows(ctx, f.namespace, q)
		seconds = append(seconds, time.Since(start).Seconds())
		if err := cmp.Or(err, compare(got, want)); err != nil {
			return 0, nil, err
		}
	}
	return len(want), seconds, nil
}

// deepToken returns the token that follows a record in the archive's first tenth, and that record.
func (r *run) deepToken(ctx context.Context, namespace string) (string, *record, error) {
	q := query{FinishedBefore: r.startOf(r.size / 10), Limit: 1}
	want, err := r.page(namespace, q, nil)
	if err != nil {
		return "", nil, err
	}
	got, err := r.route.ListWorkflows(ctx, namespace, q)
	if err := cmp.Or(err, compare(got, want)); err != nil {
		return "", nil, err
	}
	if got.Continue == "" {
		return "", nil, errors.New("the page before gave no token")
	}
	return got.Continue, want[0], nil
}

func compare(got storeapi.WorkflowPage, want []*record) error {
	if len(got.Items) != len(want) {
		return fmt.Errorf("the page has %d records, and should have %d", len(got.Items), len(want))
	}
	for i, item := range got.Items {
		var wf metav1.PartialObjectMetadata
		if err := json.Unmarshal(item, &wf); err != nil {
			return err
		}
		if string(wf.UID) != want[i].uid || wf.Name != want[i].name {
			return fmt.Errorf("record %d of the page is %q, and should be %q", i, wf.Name, want[i].name)
		}
	}
	return nil
}
