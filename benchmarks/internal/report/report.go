// Package report owns the results of a benchmark: their JSON form, their
// statistics, the table and the chart. It measures nothing.
package report

import (
	"encoding/json"
	"fmt"
	"os"
	"time"
)

// Contestant is whatever turns workflows into pods in a trial.
type Contestant string

// The contestants.
const (
	Floor  Contestant = "floor"
	Ledger Contestant = "ledger"
	Tiphys Contestant = "tiphys"
	Argo   Contestant = "argo"
)

// Contestants lists them in the order in which they are run and shown.
var Contestants = []Contestant{Floor, Ledger, Tiphys, Argo}

// Case is a scenario at one size.
type Case struct {
	Scenario string `json:"scenario"`
	Size     int    `json:"size"`
}

func (c Case) String() string { return fmt.Sprintf("%s=%d", c.Scenario, c.Size) }

// Trial is one contestant's result in one case.
type Trial struct {
	Case
	Contestant Contestant `json:"contestant"`
	// RequeueTime is Argo's DEFAULT_REQUEUE_TIME.
	RequeueTime string `json:"requeueTime,omitempty"`
	// Tuning marks a trial that served to choose RequeueTime. No median includes it.
	Tuning     bool   `json:"tuning,omitempty"`
	Kubernetes string `json:"kubernetes,omitempty"`

	Figures map[Figure]float64 `json:"figures"`
	// AtLeast lists the figures that are only lower bounds.
	AtLeast []Figure `json:"atLeast,omitempty"`
	// Writes counts the contestant's writes by verb and resource.
	Writes      map[string]float64 `json:"writes,omitempty"`
	BytesSource string             `json:"bytesSource,omitempty"`
	Notes       []string           `json:"notes,omitempty"`

	TimedOut bool `json:"timedOut,omitempty"`
	// Error says why the trial does not count.
	Error string `json:"error,omitempty"`
}

// Invocation records where and how trials were run.
type Invocation struct {
	Command  string    `json:"command"`
	Hardware string    `json:"hardware"`
	Started  time.Time `json:"started"`
}

// Report is the result of one invocation of the harness, or of several merged.
type Report struct {
	Invocations []Invocation `json:"invocations"`
	Trials      []Trial      `json:"trials"`
}

// Load reads saved reports and merges them. Trials of the same case and
// contestant become samples of one median.
func Load(paths ...string) (*Report, error) {
	merged := &Report{}
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		var r Report
		if err := json.Unmarshal(data, &r); err != nil {
			return nil, fmt.Errorf("%s is not a benchmark report: %w", path, err)
		}
		if len(r.Trials) == 0 {
			return nil, fmt.Errorf("%s holds no trials", path)
		}
		merged.Invocations = append(merged.Invocations, r.Invocations...)
		merged.Trials = append(merged.Trials, r.Trials...)
	}
	return merged, nil
}

// Save writes the report through a rename, so an interrupt cannot cost the earlier trials.
func (r *Report) Save(path string) error {
	data, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return fmt.Errorf("encode report: %w", err)
	}
	if err := os.WriteFile(path+".tmp", append(data, '\n'), 0o644); err != nil {
		return err
	}
	return os.Rename(path+".tmp", path)
}
