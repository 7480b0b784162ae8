package display

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
)

const (
	maxDescriptionWidth = 60
	meterInterval       = 100 * time.Millisecond
)

// alignClean is align for cells that have not been through Clean.
func alignClean(rows [][]string) []string {
	for _, row := range rows {
		for i, cell := range row {
			row[i] = Clean(cell)
		}
	}
	return align(rows)
}

// Packages returns a table of versions.
func Packages(packages []storeapi.Package, now time.Time) []string {
	rows := [][]string{{"NAME", "VERSION", "SIZE", "AGE", "DESCRIPTION"}}
	for _, p := range packages {
		description := Clip(p.Description, maxDescriptionWidth)
		rows = append(rows, []string{p.Name, p.Version, storeapi.FormatSize(p.Size), age(p.Created, now), description})
	}
	return alignClean(rows)
}

// Package describes one version in full.
func Package(p storeapi.Package) []string {
	rows := [][]string{
		{"Package:", p.String()}, {"Description:", p.Description}, {"Contact:", p.Contact},
		{"Size:", fmt.Sprintf("%s (%d bytes)", storeapi.FormatSize(p.Size), p.Size)},
		{"SHA-256:", p.SHA256}, {"Format:", string(p.Format)},
		{"Uploader:", p.Uploader}, {"Created:", p.Created.Format(time.RFC3339)}, {"Updated:", p.Updated.Format(time.RFC3339)},
	}
	label := "Properties:"
	for _, name := range slices.Sorted(maps.Keys(p.Properties)) {
		rows = append(rows, []string{label, name + "=" + p.Properties[name]})
		label = ""
	}
	return alignClean(slices.DeleteFunc(rows, func(row []string) bool { return row[1] == "" }))
}

// Meter counts the bytes that are written to it, and on a terminal shows how far a transfer is. It is safe for concurrent use.
type Meter struct {
	mu           sync.Mutex
	console      *Console
	label        string
	now          func() time.Time
	began, shown time.Time
	done, total  int64
}

// NewMeter takes a total of zero as unknown.
func NewMeter(out io.Writer, label string, total int64, now func() time.Time) *Meter {
	console := NewConsole(out, func(error) {})
	return &Meter{console: console, label: Clean(label), total: total, now: now, began: now(), shown: now()}
}

func (m *Meter) Write(p []byte) (int, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.done += int64(len(p))
	if now := m.now(); now.Sub(m.shown) >= meterInterval {
		m.shown = now
		amount := storeapi.FormatSize(m.done)
		if m.total > 0 {
			amount = fmt.Sprintf("%d%%, %s of %s", m.done*100/m.total, amount, storeapi.FormatSize(m.total))
		}
		rate := int64(float64(m.done) / now.Sub(m.began).Seconds())
		m.console.SetStatus(fmt.Sprintf("%s: %s, %s/s", m.label, amount, storeapi.FormatSize(rate)))
	}
	return len(p), nil
}

// Bytes returns how many there have been.
func (m *Meter) Bytes() int64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.done
}

// Close removes the line.
func (m *Meter) Close() { m.console.Close() }
