package report

import (
	"encoding/xml"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

var many = Case{"many", 2000}

func released(who Contestant, values ...float64) []Trial {
	trials := make([]Trial, len(values))
	for i, v := range values {
		trials[i] = Trial{Case: many, Contestant: who, Figures: map[Figure]float64{Released: v}}
	}
	return trials
}

func wantInTable(t *testing.T, r *Report, wants ...string) {
	t.Helper()
	table := strings.Join(strings.Fields(r.Table()), " ")
	for _, want := range wants {
		if !strings.Contains(table, want) {
			t.Errorf("the table lacks %q:\n%s", want, r.Table())
		}
	}
}

func TestPercentileIsTheNearestRank(t *testing.T) {
	samples := []float64{10, 1, 9, 2, 8, 3, 7, 4, 6, 5}
	for p, want := range map[float64]float64{1: 1, 50: 5, 90: 9, 99: 10, 100: 10} {
		if got := Percentile(samples, p); got != want {
			t.Errorf("p%v = %v, want %v", p, got, want)
		}
	}
}

func TestTableGivesMediansRangesAndRatios(t *testing.T) {
	r := &Report{Trials: slices.Concat(released(Argo, 240), released(Tiphys, 30, 18, 20), released(Floor, 14, 18))}
	wantInTable(t, r,
		"| many=2000 | floor | tiphys | argo | tiphys/floor | argo/tiphys |",
		"| all pods released | 16.0 s (14.0–18.0 s) | 20.0 s (18.0–30.0 s) | 240 s | 1.25x | 12.0x |")
}

func TestTuningAndFailedTrialsStayOutOfMedians(t *testing.T) {
	r := &Report{Trials: released(Argo, 1, 2, 50)}
	r.Trials[0].Tuning, r.Trials[1].Error = true, "a step ran twice\nlog"
	wantInTable(t, r, "| all pods released | 50.0 s |", "argo: FAILED and left out: a step ran twice")
}

func TestLowerBoundsAreShownAsSuch(t *testing.T) {
	r := &Report{Trials: slices.Concat(released(Tiphys, 20), released(Argo, 600))}
	r.Trials[1].AtLeast = []Figure{Released}
	wantInTable(t, r, "| 20.0 s | > 600 s | > 30.0x |")
}

func TestTableComparesAcrossSizesAndRows(t *testing.T) {
	small, large := Case{"fanout", 2000}, Case{"fanout", 20000}
	wantInTable(t, &Report{Trials: []Trial{
		{Case: large, Contestant: Tiphys, Figures: map[Figure]float64{PerPod: 0.012}},
		{Case: small, Contestant: Tiphys, Figures: map[Figure]float64{PerPod: 0.010, Released: 20}},
		{Case: small, Contestant: Argo, Figures: map[Figure]float64{Complete: 70}},
	}}, "tiphys: time per pod is 1.20x that of fanout=2000", "argo until complete / tiphys until released: 3.50x")
}

func TestChartDrawsBarsToScale(t *testing.T) {
	r := &Report{Invocations: []Invocation{{Hardware: "<a & b>"}}, Trials: slices.Concat(released(Tiphys, 25), released(Argo, 100))}
	var svg struct {
		Rects []struct {
			Width int    `xml:"width,attr"`
			Fill  string `xml:"fill,attr"`
		} `xml:"rect"`
		Texts []string `xml:"text"`
	}
	if err := xml.Unmarshal([]byte(r.Chart()), &svg); err != nil {
		t.Fatal(err)
	}
	widths := map[string]int{}
	for _, rect := range svg.Rects {
		widths[rect.Fill] = rect.Width
	}
	if widths[colours[Argo]] != barWidth || widths[colours[Tiphys]] != barWidth/4 {
		t.Errorf("bar widths = %v, want Argo's full and Tiphys's a quarter", widths)
	}
	if !slices.Contains(svg.Texts, "25.0 s") || !slices.Contains(svg.Texts, "<a & b>") {
		t.Errorf("texts = %q, want the median and the hardware", svg.Texts)
	}
}

func TestLoadMergesReportsAndNamesABadFile(t *testing.T) {
	dir := t.TempDir()
	a, b, bad := filepath.Join(dir, "a.json"), filepath.Join(dir, "b.json"), filepath.Join(dir, "bad.json")
	for path, trials := range map[string][]Trial{a: released(Floor, 1, 2), b: released(Floor, 9)} {
		if err := (&Report{Trials: trials}).Save(path); err != nil {
			t.Fatal(err)
		}
	}
	merged, err := Load(a, b)
	if err != nil {
		t.Fatal(err)
	}
	wantInTable(t, merged, "2.00 s (1.00–9.00 s)")

	if err := os.WriteFile(bad, []byte("{"), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := Load(a, bad); err == nil || !strings.Contains(err.Error(), bad) {
		t.Errorf("error = %v, want one that names %s", err, bad)
	}
}
